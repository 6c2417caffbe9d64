"""Presents gpt-oss's MXFP4 experts as GGUF's MXFP4 tensors, which hold the same numbers in another order."""

from functools import partial
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType
from numpy.typing import NDArray

from parlour_engine.errors import EngineError
from parlour_engine.files.blocks import block_dtype, join_nibbles, split_nibbles
from parlour_engine.files.shards import Entry, StoredTensor, take_companion

_BLOCK = 32
_NOT_A_NUMBER = 255


def take_mxfp4_tensors(entries: dict[str, Entry]) -> list[StoredTensor]:
    """Remove each X_blocks and X_scales from `entries`, and return X, of shape [experts, outputs, inputs]."""
    tensors = []
    for name in [name.removesuffix("_blocks") for name in entries if name.endswith("_blocks")]:
        codes = entries.pop(f"{name}_blocks")
        scales = take_companion(entries, f"{name}_scales", codes)
        experts, outputs, blocks = (*codes.shape, 0, 0, 0)[:3]
        codes.require(("U8",), (experts, outputs, blocks, _BLOCK // 2), "MXFP4")
        scales.require(("U8",), (experts, outputs, blocks), "MXFP4")
        shape = (experts, outputs, blocks * _BLOCK)
        tensors.append(
            StoredTensor(codes.shard, name, shape, partial(_read, codes, scales), GGMLQuantizationType.MXFP4)
        )
    return tensors


def _read(codes: Entry, scales: Entry) -> NDArray[Any]:
    blocks = np.empty((*scales.shape, 1 + _BLOCK // 2), np.uint8)
    blocks[..., 0] = exponents = scales.read()
    if exponents.max() == _NOT_A_NUMBER:
        raise EngineError(f"The tensor {scales.name} in {scales.shard} holds values that are not numbers.")
    for expert, target in enumerate(blocks):
        target[..., 1:] = join_nibbles(split_nibbles(codes.read(expert)))
    return blocks.view(block_dtype(GGMLQuantizationType.MXFP4))[..., 0]
