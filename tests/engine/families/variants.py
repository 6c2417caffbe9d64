"""A tiny checkpoint of each family, with settings spelt as its makers spell them and shapes that expose mistakes.

The names and shapes of the tensors are transformers' own, as record_references.py noted them.
"""

import json
import zlib
from functools import cache
from pathlib import Path

import numpy as np

from parlour_engine.convert import import_checkpoint
from tests.engine.convert import tiny_checkpoint as tiny

REFERENCES = Path(__file__).with_name("references.npz")
TOKENS = np.random.default_rng(1).integers(0, 256, 150)
KEPT_POSITIONS = [1, 63, 149]
SHORT = 64
"""The original context. LongRoPE's short factors are judged on a prompt that fits it."""

ORIGINAL = {"original_max_position_embeddings": SHORT}
YARN = {"rope_type": "yarn", "factor": 4.0, **ORIGINAL}
ENDS = {"vocab_size": 288, "bos_token_id": 259, "eos_token_id": 260, "pad_token_id": 261}
LLAMA = tiny.CONFIG | ENDS | {"head_dim": 24}
EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
SQUARE = {key: value for key, value in LLAMA.items() if key != "head_dim"}
GPT2 = ENDS | {"n_embd": 96, "n_layer": 2, "n_head": 6, "n_positions": 256}
CLASSIC = ENDS | {"hidden_size": 96, "num_hidden_layers": 2, "num_attention_heads": 6, "max_position_embeddings": 256}
MPT = ENDS | {"model_type": "mpt", "d_model": 96, "n_layers": 2, "n_heads": 6, "max_seq_len": 256}
GEMMA = LLAMA | {"tie_word_embeddings": True, "sliding_window": 40, "query_pre_attn_scalar": 24}
GEMMA4 = GEMMA | {
    "model_type": "gemma4_text",
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "num_hidden_layers": 4,
    "global_head_dim": 32,
    "vocab_size_per_layer_input": 288,
    "final_logit_softcapping": 3.0,
}
QWEN35 = LLAMA | {
    "model_type": "qwen3_5_text",
    "num_hidden_layers": 4,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 500.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
    },
}
PHI3 = (
    SQUARE
    | ORIGINAL
    | {
        "model_type": "phi3",
        "partial_rotary_factor": 0.75,
        "rope_scaling": {
            "type": "longrope",
            "short_factor": [1, 1.1, 1.2, 1.5, 2, 3],
            "long_factor": [1, 2, 3, 5, 8, 9],
        },
    }
)
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL}

DECODERS = {
    "llama": LLAMA,
    "llama-tied-biases": LLAMA | {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True},
    "llama-linear": LLAMA | {"rope_scaling": {"rope_type": "linear", "factor": 4.0}},
    "llama-yarn": LLAMA | {"rope_theta": 100.0, "rope_scaling": YARN},
    "llama3": LLAMA | {"rope_theta": 500.0, "rope_scaling": LLAMA3},
    "mistral": LLAMA | {"model_type": "mistral", "sliding_window": 40},
    "mixtral": LLAMA | {"model_type": "mixtral", "num_local_experts": 5, "num_experts_per_tok": 2, "rope_theta": 1e6},
    "mistral3": LLAMA
    | {
        "model_type": "ministral3",
        "rope_parameters": YARN
        | {"rope_theta": 100.0, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.5},
    },
    "smollm3": SQUARE | {"model_type": "smollm3", "num_hidden_layers": 4},
    "granite": SQUARE
    | {
        "model_type": "granite",
        "embedding_multiplier": 12.0,
        "attention_multiplier": 0.1,
        "residual_multiplier": 0.6,
        "logits_scaling": 0.5,
    },
    "qwen2": SQUARE | {"model_type": "qwen2", "sliding_window": 40, "use_sliding_window": False},
    "qwen3": LLAMA | {"model_type": "qwen3", "rope_theta": 100.0, "rope_scaling": YARN},
    "qwen3moe": LLAMA | EXPERTS | {"model_type": "qwen3_moe", "norm_topk_prob": True},
    "qwen3moe-unnormalised": LLAMA | EXPERTS | {"model_type": "qwen3_moe", "mlp_only_layers": [0]},
    "phi3-short": PHI3,
    "phi3-long": PHI3,
    "phi3-window": SQUARE | {"model_type": "phi3", "sliding_window": 40},
    "gemma2": GEMMA | {"model_type": "gemma2", "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3": GEMMA
    | {
        "model_type": "gemma3_text",
        "num_hidden_layers": 6,
        "rope_theta": 500.0,
        "rope_local_base_freq": 100.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
    "gemma3-scale": GEMMA | {"model_type": "gemma3_text", "query_pre_attn_scalar": 9, "sliding_window_pattern": 2},
    "gemma4-shared": GEMMA4
    | {"hidden_size_per_layer_input": 32, "num_kv_shared_layers": 2, "use_double_wide_mlp": True},
    "gemma4-experts": GEMMA4
    | EXPERTS
    | {
        "hidden_size_per_layer_input": 0,
        "enable_moe_block": True,
        "top_k_experts": 2,
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
    },
    "gemma4-unified": GEMMA4
    | {"model_type": "gemma4_unified_text", "attention_k_eq_v": True, "num_global_key_value_heads": 1},
    "gpt-oss": LLAMA
    | {
        "model_type": "gpt_oss",
        "sliding_window": 40,
        "num_local_experts": 5,
        "num_experts_per_tok": 2,
        "rope_theta": 100.0,
        "rope_scaling": YARN | {"truncate": False},
    },
    "gpt-oss-unscaled": LLAMA
    | {
        "model_type": "gpt_oss",
        "sliding_window": 40,
        "num_local_experts": 5,
        "num_experts_per_tok": 2,
        "rope_parameters": {"rope_type": "default", "rope_theta": 100.0},
    },
    "lfm2": SQUARE
    | {
        "model_type": "lfm2",
        "num_hidden_layers": 3,
        "full_attn_idxs": [1],
        "block_ff_dim": 120,
        "block_multiple_of": 32,
        "tie_word_embeddings": True,
    },
    "qwen35": QWEN35,
    "qwen35moe": QWEN35 | EXPERTS | {"model_type": "qwen3_5_moe_text", "shared_expert_intermediate_size": 64},
    "gpt2": GPT2 | {"model_type": "gpt2"},
    "gptj": GPT2 | {"model_type": "gptj", "rotary_dim": 8},
    "gptneox": CLASSIC | {"model_type": "gpt_neox", "intermediate_size": 128, "rotary_pct": 0.5},
    "gptneox-serial": CLASSIC
    | {
        "model_type": "gpt_neox",
        "intermediate_size": 128,
        "use_parallel_residual": False,
        "hidden_act": "gelu_fast",
    },
    "falcon-7b": CLASSIC | {"model_type": "falcon"},
    "falcon-40b": CLASSIC | {"model_type": "falcon", "new_decoder_architecture": True, "num_kv_heads": 2},
    # transformers rounds Falcon's slopes to bfloat16, which leaves those of eight heads exact.
    "falcon-rw": CLASSIC
    | {
        "model_type": "falcon",
        "num_attention_heads": 8,
        "alibi": True,
        "bias": True,
        "multi_query": False,
        "parallel_attn": False,
    },
    "mpt": MPT,
    "mpt-clamped": MPT | {"attn_config": {"clip_qkv": 0.8}},
    "bloom": ENDS | {"model_type": "bloom", "n_embed": 96, "n_layer": 2, "n_head": 6},
}
ENCODERS = {
    "bert": CLASSIC | {"model_type": "bert", "intermediate_size": 128},
    "nomic-bert": CLASSIC | {"model_type": "nomic_bert", "intermediate_size": 128, "rotary_emb_base": 1000},
}
VARIANTS = DECODERS | ENCODERS


@cache
def references():
    with np.load(REFERENCES) as stored:
        return dict(stored)


def prompt_for(name):
    """The tokens, and the context length to load the model with."""
    return (TOKENS[:SHORT], SHORT) if name == "phi3-short" else (TOKENS, 256)


def random_tensor(name, shape, seed, norm_centre):
    """Values that keep a row's size about as it is, with norms that are not 1."""
    values = np.random.default_rng([seed, zlib.crc32(name.encode())]).standard_normal(shape, np.float32)
    if len(shape) == 1 or name.endswith("bias"):
        centre = 0 if name.endswith(("bias", "A_log")) else norm_centre
        return 0.2 * values + np.float32(centre)
    if name.endswith("experts.gate_up_proj"):
        return values * np.float32(4 * shape[-1] ** -0.5)  # large enough to meet gpt-oss's clamps
    return values * np.float32(shape[-1] ** -0.5)


def write_variant(folder, config, shapes, seed=0):
    centre = 0 if config["model_type"] in ("gemma2", "gemma3_text") else 1  # those add 1 to every norm
    weights = {name: random_tensor(name, shape, seed, centre) for name, shape in shapes.items()}
    tiny.write_checkpoint(folder, weights=weights)
    tiny.write_json(folder / "config.json", config)
    return folder


def import_variant(folder, name, quant="F32", **changes):
    """The path of the variant as a GGUF file."""
    recorded = json.loads(references()["checkpoints"].tobytes())[name]
    import_checkpoint(
        write_variant(folder / name, VARIANTS[name] | changes, **recorded), folder / name / "tiny.gguf", quant
    )
    return folder / name / "tiny.gguf"
