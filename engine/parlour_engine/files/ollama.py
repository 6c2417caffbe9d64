"""Rewrites the keys and tensor names of Ollama's model files as those of an ordinary GGUF.

Each repair waits for a mark that only Ollama's converter leaves, so an ordinary file is never changed.
"""

import base64
import re
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from parlour_engine.errors import EngineError
from parlour_engine.files import ollama_templates
from parlour_engine.files.gguf_header import TensorInfo
from parlour_engine.files.header_cursor import damaged
from parlour_engine.files.metadata import Metadata, PackedTexts, Value

_ARCHITECTURE = "general.architecture"
_TOKENS = "tokenizer.ggml.tokens"
_TOKENIZER = "tokenizer.ggml.model"
_PRE_TOKENIZER = "tokenizer.ggml.pre"
_TEMPLATE = "tokenizer.chat_template"
_EOS = "tokenizer.ggml.eos_token_id"

# Vision, audio and drafting, which ordinary downloads keep in files of their own.
_OTHER_MODELS = ("v.", "a.", "mm.", "mtp.", "model.vision_tower.")

_LLAMA3_END_OF_TEXT = 128_001
_LLAMA3_END_OF_TURN = 128_009
_GEMMA3_SCALED_CONTEXT = 131_072
_YARN_BETAS = {f"rope.scaling.beta_{speed}": f"rope.scaling.yarn_beta_{speed}" for speed in ("fast", "slow")}


def normalize_ollama_header(
    metadata: Metadata, tensors: Mapping[str, TensorInfo]
) -> tuple[Metadata, Mapping[str, TensorInfo]]:
    """The metadata and tensors as llama.cpp's converter would have written them."""
    architecture = metadata.text(_ARCHITECTURE, "")
    if architecture not in _REPAIRS:
        return metadata, tensors
    model = _Model(metadata, tensors)
    _REPAIRS[architecture](model)
    return model.metadata, model.tensors


class _Model:
    """A header under repair, with the text model's tensors only. Methods name keys without the architecture."""

    def __init__(self, metadata: Metadata, tensors: Mapping[str, TensorInfo]) -> None:
        self.values = metadata.to_dict()
        self.metadata = Metadata(self.values, metadata.source)
        self.tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith(_OTHER_MODELS)}
        self.had_other_models = len(self.tensors) < len(tensors)

    def key(self, name: str) -> str:
        return f"{self.values[_ARCHITECTURE]}.{name}"

    def has_any(self, *names: str) -> bool:
        return any(self.key(name) in self.values for name in names)

    def fill(self, defaults: Mapping[str, Value]) -> None:
        for name, value in defaults.items():
            self.values.setdefault(self.key(name), value)

    def move_keys(self, new_names: Mapping[str, str]) -> None:
        for old, new in new_names.items():
            if self.has_any(old):
                self.fill({new: self.values.pop(self.key(old))})

    def change_architecture(self, new: str) -> None:
        old = self.key("")
        self.values[_ARCHITECTURE] = new
        self.fill({key.removeprefix(old): self.values.pop(key) for key in list(self.values) if key.startswith(old)})

    def fill_pre_tokenizer(self, name: str) -> None:
        if self.lacks_pre_tokenizer():
            self.values[_PRE_TOKENIZER] = name

    def fill_expert_width(self) -> None:
        if rows := self.rows("blk.0.ffn_gate_exps.weight"):
            self.fill({"expert_feed_forward_length": rows})

    def lacks_pre_tokenizer(self) -> bool:
        return self.metadata.text(_PRE_TOKENIZER, "") in ("", "default")

    def rename_tensors(self, pattern: str, replacement: str) -> bool:
        """Returns whether any name matched."""
        renamed: dict[str, TensorInfo] = {}
        for tensor in self.tensors.values():
            name = re.sub(pattern, replacement, tensor.name)
            if name in renamed:
                raise damaged(tensor.path, f"the tensor {name} appears under two names")
            renamed[name] = tensor if name == tensor.name else replace(tensor, name=name)
        any_matched = renamed.keys() != self.tensors.keys()
        self.tensors = renamed
        return any_matched

    def rows(self, name: str) -> int | None:
        shape = self.tensors[name].shape if name in self.tensors else ()
        return shape[-2] if len(shape) > 1 else None


def _llama(model: _Model) -> None:
    tokens = model.values.get(_TOKENS)
    if not isinstance(tokens, PackedTexts) or not model.lacks_pre_tokenizer():
        return
    if tokens.part(_LLAMA3_END_OF_TURN, _LLAMA3_END_OF_TURN + 1).decode() == ["<|eot_id|>"]:
        model.fill_pre_tokenizer("llama-bpe")
        model.values.setdefault(_TEMPLATE, ollama_templates.LLAMA3)
        if model.metadata.integer(_EOS, _LLAMA3_END_OF_TEXT) == _LLAMA3_END_OF_TEXT:
            model.values[_EOS] = _LLAMA3_END_OF_TURN


def _gemma3(model: _Model) -> None:
    if "dense.0.weight" in model.tensors:
        model.change_architecture("gemma-embedding")
        model.rename_tensors(r"^dense\.0\.", "dense_2.")
        model.rename_tensors(r"^dense\.1\.", "dense_3.")
        model.rename_tensors(r"^norm\.", "output_norm.")
        return
    if not (
        model.had_other_models
        or model.has_any("mm.tokens_per_image", "rope.global.freq_base", "rope.local.freq_base")
        or "tokenizer.ggml.add_padding_token" in model.values
        or not model.has_any("attention.layer_norm_rms_epsilon")
    ):
        return
    model.move_keys({"rope.global.freq_base": "rope.freq_base", "rope.local.freq_base": "rope.freq_base_swa"})
    model.move_keys(_YARN_BETAS)
    model.fill({"attention.layer_norm_rms_epsilon": 1e-6, "rope.freq_base": 1e6, "rope.freq_base_swa": 1e4})
    if model.metadata.integer(model.key("context_length"), 0) >= _GEMMA3_SCALED_CONTEXT:
        model.fill({"rope.scaling.type": "linear", "rope.scaling.factor": 8.0})
    model.values.setdefault("tokenizer.ggml.add_space_prefix", False)
    model.values.setdefault(_TEMPLATE, ollama_templates.GEMMA3)
    if rows := model.rows("token_embd.weight"):  # the list goes on with tokens for images
        for key in (_TOKENS, "tokenizer.ggml.scores", "tokenizer.ggml.token_type"):
            if isinstance(entries := model.values.get(key), PackedTexts | np.ndarray):
                model.values[key] = entries.part(0, rows) if isinstance(entries, PackedTexts) else entries[:rows]


def _gemma4(model: _Model) -> None:
    is_mislabelled = model.metadata.text(_TOKENIZER, "") == "llama" and "tokenizer.ggml.merges" in model.values
    if is_mislabelled:
        model.values[_TOKENIZER] = "gemma4"
    if is_mislabelled or model.had_other_models:
        model.values.setdefault(_TEMPLATE, ollama_templates.GEMMA4)
    model.rename_tensors(r"\.ffn_gate_inp\.per_expert_scale$", ".ffn_down_exps.scale")


def _gpt_oss(model: _Model) -> None:
    if "blk.0.ffn_gate_up_exps.weight" in model.tensors:  # its rows alternate, where an ordinary file has two halves
        raise EngineError(
            f"{model.metadata.source} is in Ollama's first layout for gpt-oss, which Parlour cannot run. "
            "Pull it again with Ollama, or download a GGUF file of it."
        )
    model.change_architecture("gpt-oss")
    model.fill({"rope.scaling.type": "yarn"})
    model.fill_expert_width()
    model.values[_PRE_TOKENIZER] = "gpt-4o"
    model.values.setdefault(_TEMPLATE, ollama_templates.GPT_OSS)
    model.rename_tensors(r"\.attn_out\.", ".attn_output.")
    model.rename_tensors(r"\.attn_sinks$", ".attn_sinks.weight")
    model.rename_tensors(r"\.ffn_norm\.", ".post_attention_norm.")


def _qwen3_moe(model: _Model) -> None:
    if model.has_any("norm_top_k_prob"):
        model.move_keys({"norm_top_k_prob": "expert_weights_norm"})
        model.fill_expert_width()


def _qwen35(model: _Model) -> None:
    """`ssm.v_head_reordered` stays. Where it is false, value heads are in Hugging Face's order."""
    lacked_suffix = model.rename_tensors(r"\.ssm_dt$", ".ssm_dt.bias")
    if not (lacked_suffix or model.had_other_models or model.has_any("rope.mrope_interleaved", "image_token_id")):
        return
    sections = model.metadata.integers(model.key("rope.dimension_sections"), None)
    if sections is not None and len(sections) == 3:
        model.values[model.key("rope.dimension_sections")] = np.array([*sections, 0])
    key = model.key("attention.head_count_kv")
    if model.metadata.is_list(key) and any(counts := model.metadata.integers(key)):
        heads = max(counts)
        interval = counts.index(heads) + 1
        # One number says the same only if the layers with attention come at regular steps.
        if counts == [0 if (layer + 1) % interval else heads for layer in range(len(counts))]:
            model.values[key] = heads
            model.values[model.key("full_attention_interval")] = interval


def _mistral3(model: _Model) -> None:
    new_names = {
        **_YARN_BETAS,
        "rope.scaling.mscale_all_dim": "rope.scaling.yarn_log_multiplier",
        "rope.scaling_beta": "attention.temperature_scale",
    }
    # The checkpoint's word for no scaling is copied as it is.
    if is_unscaled := model.metadata.text(model.key("rope.scaling.type"), None) in ("", "default"):
        model.values[model.key("rope.scaling.type")] = "none"
    if is_unscaled or model.had_other_models or model.has_any(*new_names):
        model.move_keys(new_names)
        model.fill_pre_tokenizer("tekken")
        model.values.setdefault(_TEMPLATE, ollama_templates.MISTRAL3)


def _lfm2(model: _Model) -> None:
    if "token_embd_norm.weight" not in model.tensors and model.rename_tensors(r"^output_norm\.", "token_embd_norm."):
        model.values[_PRE_TOKENIZER] = "lfm2"
        if rows := model.rows("blk.0.ffn_gate.weight"):
            model.values[model.key("feed_forward_length")] = rows


def _bert(model: _Model) -> None:
    key = "tokenizer.ggml.precompiled_charsmap"
    if model.metadata.text(_TOKENIZER, "") == "t5" and isinstance(model.values.get(key), PackedTexts):
        try:
            table = base64.b64decode("".join(model.metadata.texts(key)), validate=True)
        except ValueError:
            raise model.metadata.invalid(key, "bytes, or their base64") from None
        model.values[key] = np.frombuffer(table, np.uint8)


_REPAIRS: dict[str, Callable[[_Model], None]] = {
    "llama": _llama,
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "gptoss": _gpt_oss,
    "qwen3moe": _qwen3_moe,
    "qwen35": _qwen35,
    "qwen35moe": _qwen35,
    "mistral3": _mistral3,
    "lfm2": _lfm2,
    "bert": _bert,
}
