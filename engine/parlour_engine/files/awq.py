"""Presents AutoAWQ's 4-bit modules as Q4_1 tensors with the same codes.

AWQ's weight is scale * (code - zero), and Q4_1's is step * code + offset. So the step is the scale and the offset is
-scale * zero, whose rounding to float16 is the only loss.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType
from numpy.typing import NDArray

from parlour_engine.errors import EngineError
from parlour_engine.files.blocks import block_dtype, join_nibbles, split_nibbles
from parlour_engine.files.checkpoint_settings import Settings
from parlour_engine.files.shards import FLOAT_TYPES, Entry, StoredTensor, take_companion

_BLOCK = 32
_CODES_PER_WORD = 8
# GEMM's words hold outputs 0, 2, 4, 6, 1, 3, 5, 7 from the low end. This is the nibble of each output in turn.
_GEMM_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]
_Q4_1 = np.dtype([("step", "<f2"), ("offset", "<f2"), ("codes", np.uint8, _BLOCK // 2)])


@dataclass(frozen=True)
class AwqPacking:
    """GEMM stores [inputs, outputs / 8] words. GEMV stores [outputs, inputs / 8], and pads its rows of groups."""

    is_gemm: bool
    group_size: int | None
    """How many inputs share a scale; None is all of them."""

    @classmethod
    def read(cls, settings: Settings) -> "AwqPacking":
        """Check a quantization_config."""
        version = settings.text("version", settings.text("format", "gemm")).lower()
        bits = settings.count("bits", 4)
        group_size = None if settings.values.get("group_size") == -1 else settings.count("group_size", 128)
        for is_refused, kind in (
            (version not in ("gemm", "gemv"), f'the packing "{version}"'),
            (settings.text("backend", "") == "llm-awq", 'the packing of "llm-awq"'),
            (bits != 4, f"{bits} bits"),
            (not settings.flag("zero_point", True), "no zero points"),
            ((group_size or 0) % _BLOCK, f"groups of {group_size}"),
        ):
            if is_refused:
                raise EngineError(
                    f"This AWQ checkpoint has {kind}. Parlour imports 4 bits with zero points, packed as GEMM or "
                    f"GEMV, in groups that are a multiple of {_BLOCK}. Use the unquantised model, or a GGUF of it."
                )
        return cls(version == "gemm", group_size)

    def take_tensors(self, entries: dict[str, Entry]) -> list[StoredTensor]:
        """Remove each module's qweight, qzeros and scales from `entries`, and return its weight."""
        tensors = []
        for module in [name.removesuffix(".qweight") for name in entries if name.endswith(".qweight")]:
            codes = entries.pop(f"{module}.qweight")
            zeros, scales = (take_companion(entries, f"{module}.{part}", codes) for part in ("qzeros", "scales"))
            shape = self._checked_shape(codes, zeros, scales)
            read = partial(self._read, codes, zeros, scales)
            tensors.append(StoredTensor(codes.shard, f"{module}.weight", shape, read, GGMLQuantizationType.Q4_1))
        return tensors

    def _checked_shape(self, codes: Entry, zeros: Entry, scales: Entry) -> tuple[int, int]:
        rows, words = (*codes.shape, 0, 0)[:2]
        outputs, inputs = (words * _CODES_PER_WORD, rows) if self.is_gemm else (rows, words * _CODES_PER_WORD)
        group_size = self.group_size or max(inputs - inputs % _BLOCK, _BLOCK)
        groups, left_over = divmod(inputs, group_size)
        packing = f"AWQ's {'GEMM' if self.is_gemm else 'GEMV'} packing in groups of {group_size}"
        codes.require(("I32",), (0 if left_over else rows, words), packing)
        if self.is_gemm:
            zero_rows, zero_words = groups, words
        else:
            zero_rows, zero_words = outputs, max((*zeros.shape[-1:], -(-groups // _CODES_PER_WORD)))
        zeros.require(("I32",), (zero_rows, zero_words), packing)
        scales.require(FLOAT_TYPES, (zero_rows, zero_words * _CODES_PER_WORD), packing)
        return outputs, inputs

    def _read(self, codes: Entry, zeros: Entry, scales: Entry) -> NDArray[Any]:
        unpacked = self._unpack(codes)
        outputs, inputs = unpacked.shape
        group_of_block = np.arange(0, inputs, _BLOCK) // (self.group_size or inputs)
        steps = (scales.read().T if self.is_gemm else scales.read())[:, group_of_block].astype(np.float32)
        blocks = np.empty((outputs, inputs // _BLOCK), _Q4_1)
        blocks["codes"] = join_nibbles(unpacked.reshape(outputs, -1, _BLOCK))
        with np.errstate(over="ignore", invalid="ignore"):
            blocks["step"] = steps
            blocks["offset"] = -steps * self._unpack(zeros)[:, group_of_block]
        if not (np.isfinite(blocks["step"]).all() and np.isfinite(blocks["offset"]).all()):
            raise EngineError(f"The tensor {scales.name} in {scales.shard} holds values that are not usable scales.")
        return blocks.view(block_dtype(GGMLQuantizationType.Q4_1))

    def _unpack(self, words: Entry) -> NDArray[np.uint8]:
        """The 4-bit numbers, one row for each output."""
        nibbles = split_nibbles(words.read().view(np.uint8))
        if not self.is_gemm:
            return nibbles
        return nibbles.reshape(len(nibbles), -1, _CODES_PER_WORD)[:, :, _GEMM_NIBBLES].reshape(nibbles.shape).T
