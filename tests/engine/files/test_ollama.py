"""Ollama's files open as ordinary ones, and ordinary ones as they are."""

import base64

import gguf
import numpy as np
import pytest

from parlour_engine.errors import EngineError
from parlour_engine.files.gguf_file import GgufFile
from parlour_engine.files.metadata import PackedTexts
from parlour_engine.files.ollama_templates import GEMMA3, GEMMA4, GPT_OSS, LLAMA3, MISTRAL3

PRE, TOKENS, EOS, MODEL = (f"tokenizer.ggml.{name}" for name in ("pre", "tokens", "eos_token_id", "model"))
CHARSMAP = "tokenizer.ggml.precompiled_charsmap"
LLAMA3_TOKENS = ["a"] * 128_009 + ["<|eot_id|>"]
TEMPLATE = "tokenizer.chat_template"
TEMPLATES = {"llama": LLAMA3, "gemma3": GEMMA3, "gemma4": GEMMA4, "gpt-oss": GPT_OSS, "mistral3": MISTRAL3}
EPSILON = 2.0**-20


def opened(path, architecture, keys, tensors):
    """Writes a file whose tensors have three rows. Keys that start with a dot follow the architecture."""
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in keys.items():
        writer.add_key_value(architecture + key if key[0] == "." else key, value, gguf.GGUFValueType.get_type(value))
    for index, name in enumerate(tensors):
        writer.add_tensor(name, np.full((3, 8), index, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    file = GgufFile.open(path)
    values = file.metadata.to_dict()
    architecture = values.pop("general.architecture")
    keys = {
        key.removeprefix(architecture): value.decode() if isinstance(value, PackedTexts) else np.asarray(value).tolist()
        for key, value in values.items()
    }
    assert [tensor.name for tensor in file.tensors.values()] == list(file.tensors)
    assert [file.read_tensor(name)[0, 0] for name in file.tensors] == list(range(len(file.tensors)))
    return architecture, keys, list(file.tensors)


GEMMA3_KEYS = {".attention.layer_norm_rms_epsilon": 1e-6, "tokenizer.ggml.add_space_prefix": False}
DIALECTS = {
    "llama 3": (
        ("llama", {TOKENS: LLAMA3_TOKENS, EOS: 128_001}, []),
        ("llama", {TOKENS: LLAMA3_TOKENS, EOS: 128_009, PRE: "llama-bpe"}, []),
    ),
    "gemma3 with vision": (
        (
            "gemma3",
            {".context_length": 131_072, TOKENS: ["a", "鰯", "c", "<image>"], "tokenizer.ggml.scores": [0.0] * 4},
            ["token_embd.weight", "v.blk.0.attn_q.weight", "mm.mm_input_projection.weight"],
        ),
        (
            "gemma3",
            GEMMA3_KEYS
            | {".context_length": 131_072, TOKENS: ["a", "鰯", "c"], "tokenizer.ggml.scores": [0.0] * 3}
            | {".rope.freq_base": 1e6, ".rope.freq_base_swa": 1e4}
            | {".rope.scaling.type": "linear", ".rope.scaling.factor": 8},
            ["token_embd.weight"],
        ),
    ),
    "gemma3 1B": (
        ("gemma3", {".context_length": 32_768, ".rope.global.freq_base": 5e5, ".rope.local.freq_base": 2e4}, []),
        ("gemma3", GEMMA3_KEYS | {".context_length": 32_768, ".rope.freq_base": 5e5, ".rope.freq_base_swa": 2e4}, []),
    ),
    "EmbeddingGemma": (
        ("gemma3", {".block_count": 1}, ["dense.0.weight", "dense.1.weight", "norm.weight"]),
        ("gemma-embedding", {".block_count": 1}, ["dense_2.weight", "dense_3.weight", "output_norm.weight"]),
    ),
    "gemma4": (
        (
            "gemma4",
            {MODEL: "llama", "tokenizer.ggml.merges": ["a b"]},
            ["blk.0.ffn_gate_inp.per_expert_scale", "a.conv.weight", "model.vision_tower.std_bias"],
        ),
        ("gemma4", {MODEL: "gemma4", "tokenizer.ggml.merges": ["a b"]}, ["blk.0.ffn_down_exps.scale"]),
    ),
    "gpt-oss": (
        (
            "gptoss",
            {".block_count": 1, PRE: "default"},
            ["blk.0.attn_out.bias", "blk.0.attn_sinks", "blk.0.ffn_norm.weight", "blk.0.ffn_gate_exps.weight"],
        ),
        (
            "gpt-oss",
            {".block_count": 1, PRE: "gpt-4o", ".rope.scaling.type": "yarn", ".expert_feed_forward_length": 3},
            [
                *("blk.0.attn_output.bias", "blk.0.attn_sinks.weight"),
                *("blk.0.post_attention_norm.weight", "blk.0.ffn_gate_exps.weight"),
            ],
        ),
    ),
    "qwen35moe": (
        (
            "qwen35moe",
            {".rope.dimension_sections": [11, 11, 10], ".attention.head_count_kv": [0, 0, 2, 0, 0, 2]}
            | {".ssm.v_head_reordered": False},
            ["blk.0.ssm_dt", "mtp.fc.weight"],
        ),
        (
            "qwen35moe",
            {".rope.dimension_sections": [11, 11, 10, 0], ".attention.head_count_kv": 2}
            | {".ssm.v_head_reordered": False, ".full_attention_interval": 3},
            ["blk.0.ssm_dt.bias"],
        ),
    ),
    "mistral3": (
        (
            "mistral3",
            {".rope.scaling.beta_fast": 32.0, ".rope.scaling.beta_slow": 2.0}
            | {".rope.scaling.mscale_all_dim": 1.0, ".rope.scaling_beta": 0.125},
            [],
        ),
        (
            "mistral3",
            {".rope.scaling.yarn_beta_fast": 32, ".rope.scaling.yarn_beta_slow": 2, PRE: "tekken"}
            | {".rope.scaling.yarn_log_multiplier": 1, ".attention.temperature_scale": 0.125},
            [],
        ),
    ),
    "lfm2": (
        ("lfm2", {".feed_forward_length": 12, PRE: "default"}, ["output_norm.weight", "blk.0.ffn_gate.weight"]),
        ("lfm2", {".feed_forward_length": 3, PRE: "lfm2"}, ["token_embd_norm.weight", "blk.0.ffn_gate.weight"]),
    ),
    "bert": (
        ("bert", {MODEL: "t5", CHARSMAP: list(base64.b64encode(b"\0\xff\7\1").decode())}, []),
        ("bert", {MODEL: "t5", CHARSMAP: [0, 255, 7, 1]}, []),
    ),
}

ORDINARY = [
    ("llama", {TOKENS: LLAMA3_TOKENS, EOS: 128_001, PRE: "llama-bpe"}, []),
    ("llama", {TOKENS: ["a", "b"], PRE: "default"}, []),
    ("gemma3", {".context_length": 131_072, ".attention.layer_norm_rms_epsilon": EPSILON}, ["token_embd.weight"]),
    ("gemma4", {MODEL: "gemma4"}, ["blk.0.ffn_gate_inp.scale", "blk.0.ffn_down_exps.scale"]),
    ("gpt-oss", {PRE: "gpt-2"}, ["blk.0.attn_sinks.weight"]),
    ("qwen35", {".attention.head_count_kv": [0, 2]}, ["blk.0.ssm_dt.bias"]),
    ("mistral3", {PRE: "default"}, []),
    ("lfm2", {".feed_forward_length": 12}, ["token_embd_norm.weight", "blk.0.ffn_gate.weight"]),
    ("bert", {MODEL: "t5", CHARSMAP: [0, 255]}, []),
    ("clip", {}, ["v.blk.0.attn_q.weight", "mm.0.weight"]),
]


@pytest.mark.parametrize(("blob", "ordinary"), DIALECTS.values(), ids=DIALECTS)
def test_a_blob_opens_as_an_ordinary_file(tmp_path, blob, ordinary):
    architecture, keys, tensors = opened(tmp_path / "sha256-0a1b", *blob)
    assert keys.pop(TEMPLATE, None) == TEMPLATES.get(architecture)
    assert (architecture, keys, tensors) == ordinary


def test_a_blob_keeps_a_template_of_its_own(tmp_path):
    assert opened(tmp_path / "sha256-0a1b", "gptoss", {TEMPLATE: "own"}, [])[1][TEMPLATE] == "own"


@pytest.mark.parametrize("ordinary", ORDINARY, ids=[architecture for architecture, _, _ in ORDINARY])
def test_an_ordinary_file_is_not_changed(tmp_path, ordinary):
    assert opened(tmp_path / "model.gguf", *ordinary) == ordinary


@pytest.mark.parametrize(
    ("blob", "cause"),
    [
        (("qwen35", {}, ["blk.0.ssm_dt", "blk.0.ssm_dt.bias"]), "ssm_dt.bias appears under two names"),
        (("bert", {MODEL: "t5", CHARSMAP: ["é"]}, []), "precompiled_charsmap must be"),
    ],
)
def test_a_blob_beyond_repair_is_refused(tmp_path, blob, cause):
    with pytest.raises(EngineError, match=cause):
        opened(tmp_path / "sha256-0a1b", *blob)
