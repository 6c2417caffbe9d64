"""Decides what a model keeps in RAM: its repacked weights, and how large a KV cache."""

from bisect import bisect_right
from dataclasses import dataclass

from parlour_engine.backend.batch import MAX_CHUNK_TOKENS
from parlour_engine.backend.kv_layout import PAGE_POSITIONS, BlockCounts, StateSizes, count_pages
from parlour_engine.cache.manager import MIN_SLOTS
from parlour_engine.errors import ContextTooLarge

MAX_DEFAULT_CONTEXT = 32_768
MIN_DEFAULT_CONTEXT = 2048
WORKING_BYTES = 256 << 20
SPARE_PAGES = 8
"""Beyond one full context: for a copy at a branching point, and so that a title does not evict its chat."""
MAX_CONTEXTS_RETAINED = 4


@dataclass(frozen=True)
class MemoryPlan:
    """Without `repack` the weights stay in the file's mapping, which the system can drop and read again."""

    repack: bool
    context_length: int
    capacity: BlockCounts
    spare_bytes: int = 0
    """What the weight types that grow when they are repacked may take beyond their size in the file."""


def count_context_blocks(sizes: StateSizes, context_length: int) -> BlockCounts:
    """What one full context takes. Windows are counted twice, since one is kept where the turn began."""
    pages = count_pages(context_length)
    windows = min(pages, 2 * (count_pages(sizes.window) + 1) + count_pages(MAX_CHUNK_TOKENS)) if sizes.window else 0
    return BlockCounts(pages, windows, MIN_SLOTS if sizes.is_recurrent else 0)


def choose_default_context(weight_bytes: int, sizes: StateSizes, longest: int, available: int) -> int:
    """The longest, up to `longest`, that takes no more than half of the memory that the weights leave."""
    fitting = _find_max_context(sizes, (available - WORKING_BYTES - weight_bytes) // 2, MAX_DEFAULT_CONTEXT)
    # Powers of two, so that a little more or less free memory does not move where a long chat is cut.
    return min(longest, 1 << max(fitting, MIN_DEFAULT_CONTEXT).bit_length() - 1)


def plan_memory(weight_bytes: int, sizes: StateSizes, context_length: int, available: int) -> MemoryPlan:
    """Fit the weights and the cache into `available` bytes. A context that cannot fit is an error."""
    free = available - WORKING_BYTES
    blocks = count_context_blocks(sizes, context_length)
    needed = sizes.bytes_of(blocks)
    if needed > available:
        fitting = _find_max_context(sizes, max(free - weight_bytes, free // 4), context_length)
        remedy = f"Use a context of {fitting:,} tokens or fewer" if fitting > 0 else "Use a smaller model"
        raise ContextTooLarge(
            f"A context of {context_length:,} tokens needs {needed >> 20:,} MiB, and "
            f"{max(available, 0) >> 20:,} MiB are free. {remedy}, or close other programs."
        )
    budget_bytes = free - weight_bytes
    capacity = plan_capacity(sizes, context_length, budget_bytes)
    return MemoryPlan(
        needed <= budget_bytes, context_length, capacity, max(budget_bytes - sizes.bytes_of(capacity), 0) // 2
    )


def plan_capacity(sizes: StateSizes, context_length: int, budget_bytes: int) -> BlockCounts:
    """One full context, and more for other chats and branches while that takes little of `budget_bytes`."""
    blocks = count_context_blocks(sizes, context_length)
    contexts = min(max(budget_bytes / 4 / max(sizes.bytes_of(blocks), 1), 1), MAX_CONTEXTS_RETAINED)
    spare = BlockCounts(SPARE_PAGES, SPARE_PAGES if sizes.window else 0, 1 if sizes.is_recurrent else 0)
    return BlockCounts(*(int(count * contexts) + extra for count, extra in zip(blocks, spare, strict=True)))


def _find_max_context(sizes: StateSizes, budget_bytes: int, maximum: int) -> int:
    lengths = range(PAGE_POSITIONS, maximum + 1, PAGE_POSITIONS)
    return PAGE_POSITIONS * bisect_right(
        lengths, budget_bytes, key=lambda length: sizes.bytes_of(count_context_blocks(sizes, length))
    )
