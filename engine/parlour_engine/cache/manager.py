"""The state of every sequence in memory: pages, windows and checkpoints, moved forward and back together."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from parlour_engine.backend.cpu import Backend
from parlour_engine.backend.kv_layout import PAGE_POSITIONS, BlockCounts, CacheKind
from parlour_engine.cache.checkpoints import Checkpoints, Slot
from parlour_engine.cache.prefix_tree import PrefixTree, SequenceBlocks
from parlour_engine.errors import GpuError

MIN_SLOTS = 5
"""A step reads one, and may write one at each of two marks, one before a draft and one at its end."""


class KVCacheManager:
    """Windows and recurrent state can be taken up again only where they were kept. A branch's marks say where."""

    def __init__(self, backend: Backend, capacity: BlockCounts) -> None:
        self.sizes = backend.sizes
        self.pool = backend.new_pool(capacity)
        self.tree = PrefixTree(self.pool, self.sizes, capacity)
        self.checkpoints = Checkpoints(capacity.slots)

    def open(
        self, tokens: list[int], owner: str | None, checkpoint_position: int = 0, scope: str = ""
    ) -> SequenceBlocks:
        """Start a sequence from the longest cached prefix of `tokens`, with a checkpoint at `checkpoint_position`."""
        branch = self.tree.open(tokens, owner, scope)
        known = branch.length
        # Where two prompts have parted, as after a system prompt, a third is likely to.
        branch.checkpoint_positions = (
            {checkpoint_position, known}
            if self.rewind(branch, known) <= known - PAGE_POSITIONS
            else {checkpoint_position}
        )
        return branch

    def rewind(self, branch: SequenceBlocks, target_length: int) -> int:
        """Cut the branch back to the last resumable position up to `target_length`, and return that position."""
        target_length = min(target_length, branch.length)
        slots = self.checkpoints.along(branch.tokens(target_length), branch.scope) if self.sizes.is_recurrent else {}
        places: Iterable[int] = [target_length, *reversed(range(0, target_length, PAGE_POSITIONS))]
        if self.sizes.is_recurrent:
            places = sorted([0, *slots], reverse=True)
        reached = next(length for length in places if self.tree.has_window(branch, length))
        self.tree.cut(branch, reached)
        if slot := slots.get(reached):
            slot.ref_count += 1
        self._take_slot(branch, slot)
        self.keep(branch)
        return reached

    def reserve(self, branch: SequenceBlocks, count: int, drafted: int = 0) -> bool:
        """Make room for `count` more positions and then a draft. False if all the room is in use."""
        self._drop_saves(branch)
        if not self.tree.reserve(branch, count + drafted):
            return False
        if self.sizes.is_recurrent:
            marked = {
                checkpoint_position - branch.length
                for checkpoint_position in branch.checkpoint_positions
                if 0 < checkpoint_position - branch.length < count
            }
            for stop in sorted({*marked, count, count + drafted}):
                if (slot := self.checkpoints.allocate()) is None:
                    self._drop_saves(branch)
                    return False
                branch.saves[stop] = slot
        return True

    def commit(self, branch: SequenceBlocks, tokens: Sequence[int]) -> None:
        """Record that the reserved positions hold `tokens`. Recurrent state goes only as far as it was saved."""
        start = branch.length
        stops = (
            branch.saves.keys()
            if self.sizes.is_recurrent
            else {*(checkpoint_position - start for checkpoint_position in branch.checkpoint_positions), len(tokens)}
        )
        for stop in sorted(stop for stop in stops if 0 < stop <= len(tokens)):
            self.tree.commit(branch, tokens[branch.length - start : stop])
            self._take_slot(branch, branch.saves.pop(stop, None))
            if branch.length in branch.checkpoint_positions:
                self.keep(branch)
        self._drop_saves(branch)

    def keep(self, branch: SequenceBlocks) -> None:
        """Let a later branch take up from where this one is now."""
        self.tree.keep_window(branch)
        if branch.slot:
            tokens = branch.tokens(branch.length)
            branch.unsaved.append((self.checkpoints.keep(branch.slot, tokens, branch.owner, branch.scope), tokens))

    def close(self, branch: SequenceBlocks, *, should_retain: bool = True) -> None:
        """Let go of a branch. What is not `should_retain` is the first to make room."""
        self._drop_saves(branch)
        self._take_slot(branch, None)
        self.tree.cut(branch, 0, should_retain=should_retain)

    def forget(self, owner: str) -> None:
        """Drop what only this owner used, and zero its memory. It must have no open branch."""
        self.tree.forget(owner)
        self.checkpoints.forget(owner)
        slots = [(CacheKind.FIXED, index, 0) for index in self.checkpoints.list_stale_blocks()]
        with suppress(GpuError):  # the next step reports it, and the pages on disk must still go
            for store, index, kept in self.tree.list_stale_blocks() + slots:
                self.pool.trim(store, index, kept)

    def _take_slot(self, branch: SequenceBlocks, slot: Slot | None) -> None:
        if branch.slot:
            self.checkpoints.release(branch.slot)
        branch.slot = slot

    def _drop_saves(self, branch: SequenceBlocks) -> None:
        while branch.saves:
            self.checkpoints.release(branch.saves.popitem()[1])
