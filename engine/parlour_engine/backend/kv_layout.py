"""The three stores that a model's state lives in, and how much of each a sequence needs."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from parlour_engine import _native
from parlour_engine.errors import EngineError
from parlour_engine.program.ops import Program

PAGE_POSITIONS = _native.PAGE_POSITIONS
KV_ELEMENT_BYTES = {"q16": 2, "q8": 1}


class CacheKind(IntEnum):
    """Pages of the layers that see every position, pages of those with a window, and slots of recurrent state."""

    PAGED = 0
    WINDOWED = 1
    FIXED = 2


class BlockCounts(NamedTuple):
    """A number for each store."""

    pages: int
    window_pages: int = 0
    slots: int = 0


def count_pages(positions: int) -> int:
    """How many pages hold that many positions."""
    return -(-positions // PAGE_POSITIONS)


@dataclass(frozen=True)
class StateSizes:
    """`block_bytes` is 0 for a store that the model does not use."""

    block_bytes: BlockCounts
    window: int = 0

    @classmethod
    def of(cls, program: Program, kv_type: str) -> "StateSizes":
        """The sizes for a program."""
        if kv_type not in KV_ELEMENT_BYTES:
            raise EngineError(f"kv_type must be {' or '.join(KV_ELEMENT_BYTES)}, not {kv_type!r}.")
        sizes = _native.block_bytes(program.states, program.fixed_floats, KV_ELEMENT_BYTES[kv_type])
        return cls(BlockCounts(*sizes), program.window)

    @property
    def page_bytes(self) -> int:
        """Of 64 positions in every layer."""
        return self.block_bytes.pages + self.block_bytes.window_pages

    @property
    def is_recurrent(self) -> bool:
        """Whether part of the state cannot be cut back."""
        return self.block_bytes.slots > 0

    def window_pages(self, length: int, added: int = 0) -> range:
        """The numbers of the windowed pages that a sequence of `length` needs in order to read `added` more tokens."""
        if not self.window:
            return range(0)
        return range(max(length - self.window + 1, 0) // PAGE_POSITIONS, count_pages(length + added))

    def bytes_of(self, counts: BlockCounts) -> int:
        """The memory that so many blocks take."""
        return sum(count * size for count, size in zip(counts, self.block_bytes, strict=True))
