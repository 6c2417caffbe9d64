"""Where one sequence of a `Context` keeps its state. Sequences take turns in each store's numbering."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count

from parlour_engine.backend.kv_layout import CacheKind, StateSizes, count_pages

SLOTS = 4
"""For the two places that can be gone back to, and for a step's source and target."""


@dataclass(frozen=True)
class ContextBlocks:
    """The blocks of a sequence at one length, in its own numbering. Ordinary pages are simply numbered in order."""

    sizes: StateSizes
    length: int = 0
    windows: Mapping[int, int] = field(default_factory=dict)
    """By page number."""
    slot: int | None = None

    def grown(self, added: int, spared: Iterable["ContextBlocks"]) -> "ContextBlocks":
        """After `added` more tokens, with the windowed pages of that whole step, and in no block of the `spared`."""
        others = [self, *spared]
        taken = {index for other in others for index in other.windows.values()}
        unused = (index for index in count() if index not in taken)
        numbers = self.sizes.window_pages(self.length, added)
        windows = {number: self.windows[number] if number in self.windows else next(unused) for number in numbers}
        slot = min(set(range(SLOTS)) - {other.slot for other in others}) if self.sizes.is_recurrent else None
        return ContextBlocks(self.sizes, self.length + added, windows, slot)

    def cut(self, target_length: int) -> "ContextBlocks | None":
        """As it is if it is no longer than `target_length`, or cut back to that, or None if it cannot be."""
        if self.length <= target_length:
            return self
        if self.sizes.is_recurrent or not set(self.sizes.window_pages(target_length)) <= self.windows.keys():
            return None
        return replace(self, length=target_length)

    def blocks(self) -> Iterator[tuple[CacheKind, int]]:
        """All that it takes to go on from here, in the order of a saved state."""
        yield from ((CacheKind.PAGED, number) for number in range(count_pages(self.length)))
        yield from ((CacheKind.WINDOWED, self.windows[number]) for number in self.sizes.window_pages(self.length))
        if self.slot is not None:
            yield CacheKind.FIXED, self.slot

    @classmethod
    def restored(cls, sizes: StateSizes, length: int) -> "ContextBlocks":
        """The blocks that a saved state of that length is read into."""
        windows = {number: index for index, number in enumerate(sizes.window_pages(length))}
        return cls(sizes, length, windows, 0 if sizes.is_recurrent and length else None)
