"""The layouts that llama.cpp's converter and Ollama's write give the logits of the file that we write."""

import re
from functools import reduce

import gguf
import numpy as np
import pytest

from parlour_engine import EngineError, Model
from parlour_engine.convert import import_checkpoint
from parlour_engine.families.registry import build_program
from parlour_engine.files.gguf_file import GgufFile
from parlour_engine.files.metadata import PackedTexts
from tests.chatting import finish, get_generated_tokens
from tests.engine.convert.tiny_checkpoint import random_weights, write_checkpoint, write_json
from tests.engine.families.variants import TOKENS, import_variant
from tests.engine.files.test_quantised_checkpoints import awq_module
from tests.interpreter import relative_error

ARCHITECTURE, PRE = "general.architecture", "tokenizer.ggml.pre"
VISION = {"v.blk.0.attn_q.weight": np.ones((2, 32), np.float32)}


def rewritten(path, *, keys=None, fused=None, renamed=None, added=None):
    """A copy. Keys that start with a dot follow the architecture. Whatever is set to None is left out."""
    file = GgufFile.open(path)
    values = file.metadata.to_dict()
    own = values[ARCHITECTURE]
    values = {re.sub(rf"^{own}\.", ".", key): value for key, value in values.items()} | (keys or {})
    architecture = values.pop(ARCHITECTURE)
    writer = gguf.GGUFWriter(path.with_name("other.gguf"), architecture)
    for key, value in values.items():
        if value is not None:
            plain = value.decode() if isinstance(value, PackedTexts) else np.asarray(value).tolist()
            writer.add_key_value(re.sub(r"^\.", f"{architecture}.", key), plain, gguf.GGUFValueType.get_type(plain))
    tensors = {name: file.read_tensor(name) for name in file.tensors} | (added or {})
    for layer in range(values[".block_count"]):
        for whole, parts in (fused or {}).items():
            for suffix in ("weight", "bias"):
                names = [f"blk.{layer}.{part}.{suffix}" for part in parts]
                if all(name in tensors for name in names):
                    axis = -2 if suffix == "weight" else -1
                    tensors[f"blk.{layer}.{whole}.{suffix}"] = np.concatenate(list(map(tensors.pop, names)), axis)
    for name, data in tensors.items():
        if data is not None:
            writer.add_tensor(reduce(lambda text, change: text.replace(*change), (renamed or {}).items(), name), data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path.with_name("other.gguf")


def logits(path):
    with Model.load(path, threads=1, context_length=256) as model:
        return model.context().forward([TOKENS])[0]


QKV = {"attn_qkv": ("attn_q", "attn_k", "attn_v")}
MERGED = {"attn_qkv_gate": ("attn_qkv", "attn_gate"), "ssm_beta_alpha": ("ssm_beta", "ssm_alpha")}
OLLAMA_QWEN35 = {
    "keys": {".attention.head_count_kv": [0, 0, 0, 2], ".rope.dimension_sections": [11, 11, 10]},
    "renamed": {"ssm_dt.bias": "ssm_dt"},
    "added": VISION | {"mtp.fc.weight": np.ones((2, 32), np.float32)},
}
LAYOUTS = {
    "qwen2 fused": ("qwen2", {}, {"fused": QKV}),
    "qwen35 merged": ("qwen35", {}, {"fused": MERGED}),
    "qwen35moe fused": ("qwen35moe", {}, {"fused": MERGED | QKV}),
    "gemma4 fused": ("gemma4-shared", {}, {"fused": QKV}),
    "gemma4 with experts fused": ("gemma4-experts", {}, {"fused": QKV}),
    "YaRN's ramp not rounded": (
        "llama-yarn",
        {
            "rope_scaling": {
                "rope_type": "yarn",
                "factor": 4.0,
                "original_max_position_embeddings": 64,
                "truncate": False,
            }
        },
        {
            "keys": {".rope.scaling.type": "yarn", ".rope.scaling.factor": 4.0, ".rope.scaling.attn_factor": None}
            | {".rope.scaling.yarn_truncate": False},
            "added": {"rope_freqs.weight": None},
        },
    ),
    "Ollama's gemma3": (
        "gemma3",
        {"max_position_embeddings": 131_072, "rms_norm_eps": 1e-6},
        {
            "keys": dict.fromkeys([".attention.layer_norm_rms_epsilon", ".attention.scale", ".vocab_size"])
            | dict.fromkeys([".rope.freq_base", ".rope.freq_base_swa", ".rope.scaling.type", ".rope.scaling.factor"])
            | {".rope.global.freq_base": 500.0, ".rope.local.freq_base": 100.0}
            | {"tokenizer.ggml.token_type": [1] * 290},
            "added": VISION,
        },
    ),
    "Ollama's gemma4": (
        "gemma4-experts",
        {},
        {"renamed": {"ffn_down_exps.scale": "ffn_gate_inp.per_expert_scale"}, "added": VISION},
    ),
    "Ollama's gpt-oss": (
        "gpt-oss",
        {},
        {
            "keys": {ARCHITECTURE: "gptoss", PRE: "default", ".rope.scaling.type": None}
            | {".expert_feed_forward_length": None, ".attention.sliding_window_pattern": None},
            "renamed": {"attn_output": "attn_out", "sinks.weight": "sinks", "post_attention_norm": "ffn_norm"},
            "fused": QKV,
        },
    ),
    "Ollama's qwen3moe": (
        "qwen3moe",
        {"norm_topk_prob": False},
        {"keys": {".expert_feed_forward_length": None, ".expert_weights_norm": None, ".norm_top_k_prob": False}},
    ),
    "Ollama's qwen35": ("qwen35", {}, OLLAMA_QWEN35),
    "Ollama's qwen35moe": ("qwen35moe", {}, OLLAMA_QWEN35),
    "Ollama's mistral3": (
        "mistral3",
        {},
        {
            "keys": {".rope.scaling.attn_factor": None, ".attention.temperature_scale": None, PRE: None}
            | {".rope.scaling.mscale_all_dim": 1.0, ".rope.scaling_beta": 0.5, ".rope.scaling.beta_fast": 32.0},
        },
    ),
    "Ollama's mistral3 without scaling": (
        "mistral3",
        {"rope_parameters": {"rope_theta": 100.0}},
        {"keys": {".rope.scaling.type": "", ".rope.scaling.factor": 0.0}},
    ),
    "Ollama's lfm2": (
        "lfm2",
        {},
        {"keys": {".feed_forward_length": 120, PRE: "default"}, "renamed": {"token_embd_norm": "output_norm"}},
    ),
}


@pytest.mark.parametrize(("variant", "changes", "layout"), LAYOUTS.values(), ids=LAYOUTS)
def test_another_layout_gives_the_same_logits(tmp_path, variant, changes, layout):
    path = import_variant(tmp_path, variant, **changes)

    assert relative_error(logits(rewritten(path, **layout)), logits(path)) < 1e-3


def test_an_early_gemma_2_file_has_the_usual_window(tmp_path):
    path = rewritten(import_variant(tmp_path, "gemma2"), keys={".attention.sliding_window": None})

    assert [state.window for state in build_program(GgufFile.open(path))[1].states] == [4096, 0]


@pytest.mark.parametrize(
    ("variant", "layout", "cause"),
    [
        ("qwen3", {"keys": {".attention.causal": False, ".pooling_type": 1}}, "attends both ways"),
        ("qwen35", {"keys": {"prism.hadamard.version": 1}}, "rotated weights"),
        (
            "gpt-oss",
            {"keys": {ARCHITECTURE: "gptoss"}, "fused": {"ffn_gate_up_exps": ("ffn_gate_exps", "ffn_up_exps")}},
            "first layout",
        ),
    ],
)
def test_a_file_that_would_run_wrongly_is_refused(tmp_path, variant, layout, cause):
    with pytest.raises(EngineError, match=cause):
        Model.load(rewritten(import_variant(tmp_path, variant), **layout))


def test_tokens_that_the_checkpoint_suppresses_are_never_written(tmp_path):
    folder, path = write_checkpoint(tmp_path / "checkpoint"), tmp_path / "model.gguf"

    def tokens():
        import_checkpoint(folder, path, "F32")
        with Model.load(path, threads=1) as model:
            return get_generated_tokens(finish(model, "Hello"))

    usual = tokens()
    write_json(folder / "generation_config.json", {"suppress_tokens": usual})

    assert set(usual).isdisjoint(tokens())


def test_an_awq_qwen2_runs_as_its_unpacked_twin(tmp_path):
    plain = {
        name: array for name, array in random_weights(biases=True).items() if not re.search("(o|mlp.*)_proj.b", name)
    }
    packed = dict(plain)
    for name in [name for name in plain if name.endswith("_proj.weight")]:
        arrays, weight = awq_module("GEMM", 32, packed.pop(name).shape)
        packed |= {name.removesuffix("weight") + key[2:]: np.ascontiguousarray(array) for key, array in arrays.items()}
        plain[name] = weight.astype(np.float32)
    awq = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm", "zero_point": True}
    for name, weights, more in (("packed", packed, {"quantization_config": awq}), ("plain", plain, {})):
        folder = write_checkpoint(tmp_path / name, weights=weights, model_type="qwen2", **more)
        import_checkpoint(folder, tmp_path / f"{name}.gguf", "F32")

    # Quantised weights meet activations of eight bits.
    assert relative_error(logits(tmp_path / "packed.gguf"), logits(tmp_path / "plain.gguf")) < 0.05
