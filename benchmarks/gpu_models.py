"""Writes Q4_K_M files of random weights with the shapes of three published models, in seconds and with no network."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from tests.random_model import Shape, add_metadata, has_more_bits, random_matrix

type TensorShapes = dict[str, tuple[int, ...]]

UNIQUE_BLOCK_COUNT = 100_003
"""Every matrix repeats this many random blocks. It is prime, so that no two neighbouring rows are equal."""
SIX_BIT_TENSORS = ("attn_v", "attn_qkv", "ffn_down", "ffn_down_exps")
FLOAT_TENSORS = ("ffn_gate_inp", "ssm_conv1d")
FULL_ATTENTION_INTERVAL = 4


@dataclass(frozen=True)
class ModelSpec:
    """`metadata` has the architecture's own keys, without its prefix."""

    architecture: str
    shape: Shape
    get_layer_shapes: Callable[["ModelSpec", int], TensorShapes]
    metadata: Mapping[str, int | list[int]] = field(default_factory=dict)

    def with_layer_count(self, layer_count: int) -> "ModelSpec":
        """Return the same model with another depth."""
        return replace(self, shape=replace(self.shape, layers=layer_count))


def _get_attention_shapes(shape: Shape, *, head_norms: bool, gated: bool = False) -> TensorShapes:
    query_size, key_size = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    norms = dict.fromkeys(("attn_q_norm", "attn_k_norm") if head_norms else (), (shape.head_size,))
    return norms | {
        "attn_q": ((1 + gated) * query_size, shape.width),
        "attn_k": (key_size, shape.width),
        "attn_v": (key_size, shape.width),
        "attn_output": (shape.width, query_size),
    }


def _get_feed_forward_shapes(shape: Shape, norm: str, suffix: str = "", stack: tuple[int, ...] = ()) -> TensorShapes:
    return {
        norm: (shape.width,),
        f"ffn_gate{suffix}": (*stack, shape.feed_forward, shape.width),
        f"ffn_up{suffix}": (*stack, shape.feed_forward, shape.width),
        f"ffn_down{suffix}": (*stack, shape.width, shape.feed_forward),
    }


def _get_dense_shapes(spec: ModelSpec, _layer: int) -> TensorShapes:
    return _get_attention_shapes(spec.shape, head_norms=False) | _get_feed_forward_shapes(spec.shape, "ffn_norm")


def _get_expert_shapes(spec: ModelSpec, _layer: int) -> TensorShapes:
    expert_count = spec.metadata["expert_count"]
    experts = _get_feed_forward_shapes(spec.shape, "ffn_norm", "_exps", (expert_count,))
    router = {"ffn_gate_inp": (expert_count, spec.shape.width)}
    return _get_attention_shapes(spec.shape, head_norms=True) | router | experts


def _get_hybrid_shapes(spec: ModelSpec, layer: int) -> TensorShapes:
    shape, metadata = spec.shape, spec.metadata
    feed_forward = _get_feed_forward_shapes(shape, "post_attention_norm")
    if (layer + 1) % FULL_ATTENTION_INTERVAL == 0:
        return _get_attention_shapes(shape, head_norms=True, gated=True) | feed_forward
    head_count, value_size = metadata["ssm.time_step_rank"], metadata["ssm.inner_size"]
    channel_count = 2 * metadata["ssm.group_count"] * metadata["ssm.state_size"] + value_size
    return feed_forward | {
        "attn_qkv": (channel_count, shape.width),
        "attn_gate": (value_size, shape.width),
        "ssm_conv1d": (channel_count, metadata["ssm.conv_kernel"]),
        "ssm_dt.bias": (head_count,),
        "ssm_a": (head_count,),
        "ssm_beta": (head_count, shape.width),
        "ssm_alpha": (head_count, shape.width),
        "ssm_norm": (value_size // head_count,),
        "ssm_out": (shape.width, value_size),
    }


MODELS = {
    "Llama-3-8B": ModelSpec("llama", Shape(4096, 14336, 32, 32, 8, 128, 128_256, 8192), _get_dense_shapes),
    "Qwen3.5-9B": ModelSpec(
        "qwen35",
        Shape(4096, 12288, 32, 16, 4, 256, 248_320, 8192),
        _get_hybrid_shapes,
        {
            "full_attention_interval": FULL_ATTENTION_INTERVAL,
            "rope.dimension_count": 64,
            "rope.dimension_sections": [11, 11, 10, 0],
            "ssm.conv_kernel": 4,
            "ssm.group_count": 16,
            "ssm.state_size": 128,
            "ssm.time_step_rank": 32,
            "ssm.inner_size": 4096,
        },
    ),
    "Qwen3-30B-A3B": ModelSpec(
        "qwen3moe",
        Shape(2048, 768, 48, 32, 4, 128, 151_936, 8192),
        _get_expert_shapes,
        {"expert_count": 128, "expert_used_count": 8, "expert_feed_forward_length": 768},
    ),
}


def _list_tensors(spec: ModelSpec) -> Iterator[tuple[str, tuple[int, ...], Type]]:
    shape = spec.shape
    yield "token_embd.weight", (shape.vocabulary, shape.width), Type.Q4_K
    for layer in range(shape.layers):
        for name, dimensions in ({"attn_norm": (shape.width,)} | spec.get_layer_shapes(spec, layer)).items():
            weight_type = Type.Q6_K if name in SIX_BIT_TENSORS and has_more_bits(layer, shape.layers) else Type.Q4_K
            is_float = len(dimensions) == 1 or name in FLOAT_TENSORS
            suffix = "" if name in ("ssm_a", "ssm_dt.bias") else ".weight"
            yield f"blk.{layer}.{name}{suffix}", dimensions, Type.F32 if is_float else weight_type
    yield "output_norm.weight", (shape.width,), Type.F32
    yield "output.weight", (shape.vocabulary, shape.width), Type.Q6_K


def write_model(path: Path, spec: ModelSpec) -> None:
    """Write the file. Its matrices are views of a few arrays, so it takes little memory."""
    rng = np.random.default_rng(0)

    @cache
    def create_blocks(weight_type: Type, row_count: int, column_count: int) -> np.ndarray:
        block_size, block_bytes = gguf.GGML_QUANT_SIZES[weight_type]
        row_blocks = column_count // block_size
        unique = random_matrix(rng, weight_type, UNIQUE_BLOCK_COUNT // row_blocks + 1, column_count)
        unique = unique.reshape(-1, block_bytes)[:UNIQUE_BLOCK_COUNT]
        return np.resize(unique, (row_count * row_blocks + UNIQUE_BLOCK_COUNT, block_bytes))

    writer = gguf.GGUFWriter(path, spec.architecture)
    add_metadata(writer, spec.shape)
    for key, value in spec.metadata.items():
        (writer.add_array if isinstance(value, list) else writer.add_uint32)(f"{spec.architecture}.{key}", value)
    for name, dimensions, weight_type in _list_tensors(spec):
        if len(dimensions) == 1:
            data = rng.uniform(0.8, 1.2, dimensions).astype(np.float32) * (-0.1 if name.endswith("ssm_a") else 1)
        elif weight_type is Type.F32:
            data = random_matrix(rng, weight_type, *dimensions)
        else:
            blocks = create_blocks(weight_type, math.prod(dimensions[:-1]), dimensions[-1])
            first = rng.integers(UNIQUE_BLOCK_COUNT)
            data = blocks[first : first + len(blocks) - UNIQUE_BLOCK_COUNT].reshape(*dimensions[:-1], -1)
        writer.add_tensor(name, data, raw_dtype=weight_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def get_model_path(directory: Path, name: str, spec: ModelSpec) -> Path:
    """Return the model's path in `directory`, and write the file if it is missing."""
    path = directory / f"{name}-{spec.shape.layers}-layers-Q4_K_M.gguf"
    if not path.exists():
        write_model(partial := path.with_suffix(".partial"), spec)
        partial.rename(path)
    return path
