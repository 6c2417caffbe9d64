"""Arrays whose items are encoded blocks, so that rows can be sliced and reordered without decoding them."""

from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType
from numpy.typing import NDArray


def block_dtype(tensor_type: GGMLQuantizationType) -> np.dtype[np.void]:
    """The item that holds one block."""
    return np.dtype((np.void, GGML_QUANT_SIZES[tensor_type][1]))


def holds_blocks(values: NDArray[Any]) -> bool:
    """Whether the items are blocks and not numbers."""
    return values.dtype.type is np.void


def split_nibbles(packed: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Each byte's low half and then its high half, along the last axis."""
    return np.stack([packed & 15, packed >> 4], axis=-1).reshape(*packed.shape[:-1], -1)


def join_nibbles(codes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """GGUF's packing of a last axis of 32 codes: byte j holds code j in its low half and code j + 16 above it."""
    return codes[..., :16] | codes[..., 16:] * np.uint8(16)
