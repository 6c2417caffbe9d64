"""The KV pages in memory, as a tree in which sequences with the same beginning share pages."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from weakref import WeakSet

from parlour_engine import _native
from parlour_engine.backend.batch import SequenceInput, StateCheckpoint
from parlour_engine.backend.kv_layout import PAGE_POSITIONS, BlockCounts, CacheKind, StateSizes, count_pages
from parlour_engine.cache.checkpoints import Slot


@dataclass(eq=False)
class Page:
    """The keys and values of `tokens`, which follow those of the parent. Positions once written never change."""

    index: int
    parent: "Page | None" = None
    tokens: list[int] = field(default_factory=list)
    owners: set[str | None] = field(default_factory=set)
    children: "list[Page]" = field(default_factory=list)
    ref_count: int = 0
    last_used: int = 0
    reader: Future[None] | None = None
    """A background job that reads the page's memory."""
    window: int | None = None
    """Its index among the windowed pages, until that part is given up."""
    window_kept: int = 0
    """When a sequence last asked for that part to stay, or 0."""

    @property
    def blocks(self) -> list[tuple[CacheKind, int]]:
        """Where its memory is."""
        return [(CacheKind.PAGED, self.index), *([] if self.window is None else [(CacheKind.WINDOWED, self.window)])]


@dataclass(eq=False)
class SequenceBlocks:
    """One sequence's path through the tree. Its last page may hold more than `length`, or nothing yet."""

    owner: str | None
    scope: str
    pages: list[Page] = field(default_factory=list)
    length: int = 0
    checkpoint_positions: set[int] = field(default_factory=set)
    """The lengths that a later branch is likely to take up from."""
    slot: Slot | None = None
    """The recurrent state at `length`."""
    saves: dict[int, Slot] = field(default_factory=dict)
    """Where the next step puts the recurrent state, by how many tokens it has read."""
    unsaved: list[tuple[Slot, list[int]]] = field(default_factory=list)
    """The checkpoints of the latest step, with their tokens, for the disk cache."""

    def tokens(self, length: int) -> list[int]:
        """Its first tokens."""
        return list(itertools.chain.from_iterable(page.tokens for page in self.pages))[:length]

    @property
    def page_table(self) -> list[int]:
        """Where the kernels find its pages."""
        return [page.index for page in self.pages]

    def locate(self, run: SequenceInput) -> SequenceInput:
        """Tell a run, for which room is reserved, where the windows and the recurrent state are."""
        if self.pages[-1].window is not None:
            run.window_pages = [-1 if page.window is None else page.window for page in self.pages]
        run.slot = self.slot.index if self.slot else None
        run.saves = [StateCheckpoint(count, slot.index) for count, slot in self.saves.items()]
        return run


def get_common_prefix_length(first: Sequence[int], second: Sequence[int]) -> int:
    """How many tokens two sequences start with alike."""
    if first == second:
        return len(first)
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (left, right) in pairs if left != right), min(len(first), len(second)))


class PrefixTree:
    """Hands out the pages of a pool. Pages that no branch uses stay findable until their room is needed."""

    def __init__(self, pool: _native.PagePool, sizes: StateSizes, capacity: BlockCounts) -> None:
        self._pool = pool
        self._sizes = sizes
        self._branches: WeakSet[SequenceBlocks] = WeakSet()
        self._windowed: set[Page] = set()
        self._free_windows = list(reversed(range(capacity.window_pages)))
        self._roots: defaultdict[str, Page] = defaultdict(lambda: Page(-1))  # by scope
        self._pages: set[Page] = set()
        self._free = list(reversed(range(capacity.pages)))  # taken from the end, so freed memory is used before new
        self._written: set[tuple[CacheKind, int]] = set()  # the blocks that were ever handed out
        self._clock = itertools.count(1)

    def open(self, tokens: list[int], owner: str | None, scope: str = "") -> SequenceBlocks:
        """A branch that holds as much of the start of `tokens` as the tree has."""
        branch = SequenceBlocks(owner, scope)
        self._branches.add(branch)
        parent = self._roots[scope]
        while parent.children and branch.length % PAGE_POSITIONS == 0:
            page_tokens = tokens[branch.length : branch.length + PAGE_POSITIONS]
            # Among equal matches, the one that ends there can be extended without a copy.
            page = max(
                parent.children,
                key=lambda child: (
                    get_common_prefix_length(child.tokens, page_tokens),
                    child.window is not None,
                    -len(child.tokens),
                ),
            )
            shared = get_common_prefix_length(page.tokens, page_tokens)
            if shared == 0:
                break
            if shared == PAGE_POSITIONS:
                page.owners.add(owner)
            page.ref_count += 1
            branch.pages.append(page)
            branch.length += shared
            parent = page
        return branch

    def reserve(self, branch: SequenceBlocks, count: int) -> bool:
        """Give the branch pages of its own for `count` more positions. False if all pages are in use."""
        self.cut(branch, branch.length)  # gives back pages that were reserved for a draft and never used
        held = branch.length % PAGE_POSITIONS
        if held:
            tail = branch.pages[-1]
            # Growing another chat's page would leave this chat's text in it after this chat is deleted.
            if tail.ref_count > 1 or len(tail.tokens) != held or tail.owners != {branch.owner}:
                copy = self._allocate(tail.parent or self._roots[branch.scope], branch.owner)
                if copy is None:
                    return False
                for (store, target), (_, source) in zip(copy.blocks, tail.blocks, strict=True):
                    self._pool.copy(store, source, target, held)
                copy.tokens, copy.window_kept = tail.tokens[:held], tail.window_kept
                branch.pages[-1] = copy
                self._let_go(tail)
        while len(branch.pages) < count_pages(branch.length + count):
            page = self._allocate(branch.pages[-1] if branch.pages else self._roots[branch.scope], branch.owner)
            if page is None:
                return False
            branch.pages.append(page)
        return True

    def commit(self, branch: SequenceBlocks, tokens: Sequence[int]) -> None:
        """Record that the reserved positions now hold `tokens`."""
        for token in tokens:
            number = branch.length // PAGE_POSITIONS
            branch.pages[number].tokens.append(token)
            branch.length += 1
            if branch.length % PAGE_POSITIONS == 0:
                self._merge_with_duplicate(branch, number)

    def has_window(self, branch: SequenceBlocks, length: int) -> bool:
        """Whether the branch's layers with a window could go on from `length`."""
        return all(branch.pages[number].window is not None for number in self._sizes.window_pages(length))

    def keep_window(self, branch: SequenceBlocks) -> None:
        """Spare the branch's present window when it has moved on, for as long as there is room."""
        now = next(self._clock)
        for number in self._sizes.window_pages(branch.length):
            branch.pages[number].window_kept = now

    def cut(self, branch: SequenceBlocks, target_length: int, *, should_retain: bool = True) -> None:
        """Cut the branch's pages back. At 0 it holds none.

        What was cut off stays findable. If it is not `should_retain`, it is the first to make room.
        """
        branch.length = min(branch.length, target_length)
        while len(branch.pages) > count_pages(branch.length):
            self._let_go(branch.pages.pop(), should_retain)

    def forget(self, owner: str) -> None:
        """Drop the pages that only this owner used. It must have no open branch."""
        for page in list(self._pages):
            page.owners.discard(owner)
            if not page.owners and not page.ref_count:
                self._remove(page)

    def list_stale_blocks(self) -> list[tuple[CacheKind, int, int]]:
        """The blocks that may hold something of an earlier page, each with the number of positions now in use."""
        held = {block: len(page.tokens) for page in self._pages for block in page.blocks}
        return [(*block, kept) for block in self._written if (kept := held.get(block, 0)) < PAGE_POSITIONS]

    def _allocate(self, parent: Page, owner: str | None) -> Page | None:
        if not self._free:
            leaves = [page for page in self._pages if not page.ref_count and not page.children]
            if not leaves:
                return None
            self._remove(min(leaves, key=lambda page: page.last_used))
        if self._sizes.window and not self._free_a_window():
            return None
        page = Page(self._free.pop(), parent, owners={owner}, ref_count=1)
        if self._sizes.window:
            page.window = self._free_windows.pop()
            self._windowed.add(page)
        parent.children.append(page)
        self._pages.add(page)
        self._written.update(page.blocks)
        return page

    def _free_a_window(self) -> bool:
        """One that every window has passed is used again before new memory is, unless it was kept."""
        needed = {
            page for branch in self._branches for page in branch.pages[self._sizes.window_pages(branch.length).start :]
        }
        spare = min(self._windowed - needed, key=lambda page: (page.window_kept, page.index), default=None)
        if spare and not (spare.window_kept and self._free_windows):
            self._drop_window(spare)
        return bool(self._free_windows)

    def _drop_window(self, page: Page) -> None:
        if page.reader:
            page.reader.result()
        if page.window is not None:
            self._free_windows.append(page.window)
            self._windowed.remove(page)
            page.window, page.window_kept = None, 0

    def _remove(self, page: Page) -> None:
        self._drop_window(page)
        if page.parent:
            page.parent.children.remove(page)
        self._pages.remove(page)
        self._free.append(page.index)

    def _let_go(self, page: Page, should_retain: bool = True) -> None:
        page.ref_count -= 1
        if should_retain:
            page.last_used = next(self._clock)
        siblings = page.parent.children if page.parent else []
        is_redundant = not page.tokens or any(
            other is not page
            and other.tokens[: len(page.tokens)] == page.tokens
            and page.owners <= other.owners
            and other.window_kept >= page.window_kept
            for other in siblings
        )
        if not page.ref_count and not page.children and (is_redundant or not page.owners):
            self._remove(page)

    def _merge_with_duplicate(self, branch: SequenceBlocks, number: int) -> None:
        """Equal tokens give equal bits, so a full page that the tree already has need not be kept twice."""
        page = branch.pages[number]
        siblings = page.parent.children if page.parent else []
        duplicate = next((other for other in siblings if other is not page and other.tokens == page.tokens), None)
        if duplicate is None or page.ref_count > 1:
            return
        if duplicate.window is None and page.window is not None:
            duplicate.window, page.window = page.window, None
            self._windowed ^= {duplicate, page}
        duplicate.window_kept = max(duplicate.window_kept, page.window_kept)
        duplicate.ref_count += 1
        duplicate.owners |= page.owners
        for child in page.children:
            child.parent = duplicate
        duplicate.children += page.children
        branch.pages[number] = duplicate
        self._remove(page)
