"""Encodes weights in GGUF's tensor types. Those whose scales are found by search are in csrc/convert.

The rest are bit for bit as llama.cpp writes them. Their block formats work on arrays of [32, blocks]: NumPy pays for
every pass over a short last axis, so this is several times as fast as the natural [blocks, 32].
"""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from gguf import GGMLQuantizationType
from numpy.typing import NDArray

from parlour_engine import _quantize
from parlour_engine.files.blocks import block_dtype, holds_blocks

SEARCHED_TYPES = frozenset(map(GGMLQuantizationType, _quantize.tensor_types()))
"""Encoded without the interpreter's lock, so every core helps."""

_BLOCK = 32
# Adding this and truncating rounds halves away from zero; adding 0.5 would also carry 0.49999997 up to 1.
_ALMOST_HALF = np.nextafter(np.float32(0.5), np.float32(0))
_SIGN_BIT = np.uint32(1 << 31)


def encode(values: NDArray[Any], tensor_type: GGMLQuantizationType) -> NDArray[np.uint8]:
    """Encode a flat run of whole blocks, or pass on an array whose items are such blocks already.

    Raises `FloatingPointError` if a value is not finite, and that or `OverflowError` if one does not fit.
    """
    if holds_blocks(values):
        if values.dtype != block_dtype(tensor_type):
            raise ValueError(f"These blocks are not {tensor_type.name}.")
        return np.ascontiguousarray(values).view(np.uint8)
    floats = np.ascontiguousarray(values, np.float32)
    if not np.isfinite(floats).all():
        raise FloatingPointError
    if tensor_type in SEARCHED_TYPES:
        return _quantize.encode(floats, tensor_type)
    with np.errstate(over="raise"):
        return _ENCODERS[tensor_type](floats).view(np.uint8)


def _q8_0(values: NDArray[np.float32]) -> NDArray[np.uint8]:
    blocks = values.reshape(-1, _BLOCK).T.copy()
    scales = np.maximum(blocks.max(axis=0), -blocks.min(axis=0))
    scales = np.abs(scales) / np.float32(127)
    blocks *= _reciprocal(scales)
    signed_halves = blocks.view(np.uint32) & _SIGN_BIT
    signed_halves |= _ALMOST_HALF.view(np.uint32)
    blocks += signed_halves.view(np.float32)
    return _pack(scales, blocks.astype(np.int8).view(np.uint8))


def _q4_0(values: NDArray[np.float32]) -> NDArray[np.uint8]:
    blocks = values.reshape(-1, _BLOCK).T.copy()
    highest = blocks.max(axis=0)
    lowest = blocks.min(axis=0)
    extremes = np.where(highest > -lowest, highest, lowest)
    # Where both signs reach the same magnitude, the earlier value decides.
    ties = np.flatnonzero(highest == -lowest)
    extremes[ties] = blocks[np.abs(blocks[:, ties]).argmax(axis=0), ties]
    scales = extremes / np.float32(-8)
    blocks *= _reciprocal(scales)
    blocks += np.float32(8.5)
    codes = blocks.astype(np.uint8)
    codes -= codes == 16
    return _pack(scales, codes[: _BLOCK // 2] + codes[_BLOCK // 2 :] * np.uint8(16))


def _reciprocal(scales: NDArray[np.float32]) -> NDArray[np.float32]:
    inverses = np.zeros_like(scales)
    np.divide(1, scales, out=inverses, where=np.abs(scales) >= np.finfo(np.float32).tiny)
    return inverses


def _pack(scales: NDArray[np.float32], codes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Lay out each block as its float16 scale and then its column of `codes`."""
    packed = np.empty((len(scales), 2 + len(codes)), np.uint8)
    packed.view(np.float16)[:, 0] = scales
    packed[:, 2:] = codes.T
    return packed.reshape(-1)


_ENCODERS: dict[GGMLQuantizationType, Callable[[NDArray[np.float32]], NDArray[Any]]] = {
    GGMLQuantizationType.F32: lambda values: values,
    GGMLQuantizationType.F16: lambda values: values.astype(np.float16),
    GGMLQuantizationType.BF16: lambda values: values.astype(ml_dtypes.bfloat16),
    GGMLQuantizationType.Q8_0: _q8_0,
    GGMLQuantizationType.Q4_0: _q4_0,
}
