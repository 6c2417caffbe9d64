"""Copies one model's pages and checkpoints between memory and the disk cache."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import accumulate

import xxhash

from parlour_engine.backend.cpu import Backend
from parlour_engine.backend.kv_layout import PAGE_POSITIONS, CacheKind
from parlour_engine.cache.disk_cache import DiskCache
from parlour_engine.cache.manager import KVCacheManager
from parlour_engine.cache.page_files import PageBytes, PageFiles, compute_page_key
from parlour_engine.cache.prefix_tree import Page, SequenceBlocks, get_common_prefix_length
from parlour_engine.errors import GpuError
from parlour_engine.files.fingerprint import Fingerprint

NUMERICS_VERSION = 3
"""Raise this with any change to the kernels that changes a bit of their results."""
CHECKPOINT = -1
"""A checkpoint is filed as a child of the last full page, with the tokens after that between two of these."""
READ_TIMEOUT_SECONDS = 0.1  # Stop cannot interrupt a wait for the index


class DiskCacheConnector:
    """Pages are keyed by everything that decides their bits, so one that is found equals one computed afresh."""

    def __init__(self, cache: DiskCache, sequences: KVCacheManager, backend: Backend, fingerprint: Fingerprint) -> None:
        self._cache = cache
        self._sequences = sequences
        self._max_pages = cache.size_limit_bytes // max(backend.sizes.page_bytes, 1)
        program = backend.program
        settings = (NUMERICS_VERSION, backend.numerics_id, backend.kv_type, program.states, program.ops)
        self._computation = xxhash.xxh3_128_hexdigest(
            b"".join([repr(settings).encode(), *map(bytes, program.constants)])
        )
        self._fingerprint = fingerprint
        self._digest = cache.try_run(lambda files: files.digest_of(fingerprint.stamp))
        # A file that is new here has to be read whole, and the first reply need not wait for that.
        if not self._digest:
            cache.submit_task(self._identify)

    def extend(self, branch: SequenceBlocks, tokens: list[int], is_cancelled: Callable[[], bool]) -> None:
        """Add to a newly opened branch as much more of `tokens` as the disk has."""
        if self._digest and branch.length < len(tokens):
            with suppress(GpuError):  # the next step reports it
                self._cache.try_run(lambda files: self._read(files, branch, tokens, is_cancelled), READ_TIMEOUT_SECONDS)
            self._sequences.rewind(branch, branch.length)

    def save(self, branch: SequenceBlocks, first: int, *, with_tail: bool = False) -> None:
        """Have the branch's full pages from number `first` on written, and perhaps its unfinished one."""
        with suppress(GpuError):  # a cache may lack a page, and a reply must be able to end
            self._save(branch, first, with_tail)

    def _save(self, branch: SequenceBlocks, first: int, with_tail: bool) -> None:
        pool = self._sequences.pool
        count, held = divmod(branch.length, PAGE_POSITIONS)
        pages = branch.pages[: min(count, self._max_pages)]
        texts = [page.tokens for page in pages]
        # Each is the number of pages before it, its tokens and its memory.
        written = [(number, page.tokens, self._memory(page)) for number, page in enumerate(pages[first:], first)]
        if with_tail and held and count < self._max_pages and len((tail := branch.pages[count]).tokens) == held:
            for store, index in tail.blocks:
                pool.trim(store, index, held)
            written.append((count, list(tail.tokens), [part.copy() for part in self._memory(tail)]))  # it may yet grow
        slots = []
        for slot, tokens in branch.unsaved:
            number = len(tokens) // PAGE_POSITIONS
            # It may have made room for another since, or the branch may have been cut back.
            if slot.tokens == tokens and len(tokens) <= branch.length and number < self._max_pages:
                slots.append(slot)
                name = [CHECKPOINT, *tokens[number * PAGE_POSITIONS :], CHECKPOINT]
                written.append((number, name, [pool.block(CacheKind.FIXED, slot.index)]))

        def write(files: PageFiles) -> None:
            self._identify(files)  # the first try is dropped if the cache is busy or broken
            keys = self._keys(branch, texts)
            try:
                for number, tokens, data in written:
                    files.store(keys[number], tokens, data, branch.owner)
            finally:
                files.shrink(self._cache.size_limit_bytes)

        if written:
            job = self._cache.submit_task(write)
            for page in pages[first:]:
                page.reader = job
            for slot in slots:
                slot.reader = job

    def forget(self, owner: str) -> None:
        """Delete the pages that only this chat used."""
        self._cache.forget(owner)

    def flush(self) -> None:
        """Wait for everything that was asked for so far."""
        self._cache.flush()

    def _identify(self, files: PageFiles) -> None:
        if not self._digest:
            self._digest = files.digest_of(self._fingerprint.stamp) or self._fingerprint.digest()
            files.remember_digest(self._fingerprint.stamp, self._digest)

    def _memory(self, page: Page) -> list[PageBytes]:
        """Nothing if part of the page has been given up."""
        if self._sequences.sizes.window and page.window is None:
            return []
        return [self._sequences.pool.block(*block) for block in page.blocks]

    def _keys(self, branch: SequenceBlocks, pages: list[list[int]]) -> list[str]:
        """The key before each page, and after the last."""
        return list(accumulate(pages, compute_page_key, initial=f"{self._digest} {self._computation}{branch.scope}"))

    def _read(
        self, files: PageFiles, branch: SequenceBlocks, tokens: list[int], is_cancelled: Callable[[], bool]
    ) -> None:
        known = branch.length
        offered = dict(self._read_pages(files, branch, tokens, is_cancelled))
        checkpoints = self._sequences.checkpoints
        length = max((length for length in offered if known < length <= branch.length), default=0)
        if length and (slot := checkpoints.allocate()):
            try:
                if files.read(offered[length], [self._sequences.pool.block(CacheKind.FIXED, slot.index)]):
                    checkpoints.keep(slot, tokens[:length], branch.owner, branch.scope)
            finally:
                checkpoints.release(slot)

    def _read_pages(
        self, files: PageFiles, branch: SequenceBlocks, tokens: list[int], is_cancelled: Callable[[], bool]
    ) -> Iterator[tuple[int, str]]:
        """Yields the lengths and keys of the checkpoints on the way."""
        tree = self._sequences.tree
        start = branch.length - branch.length % PAGE_POSITIONS
        key = self._keys(branch, [page.tokens for page in branch.pages[: start // PAGE_POSITIONS]])[-1]
        while not is_cancelled():
            page_tokens = tokens[start : start + PAGE_POSITIONS]
            children = files.children(key)
            for child in children:
                if child.tokens == [CHECKPOINT, *page_tokens[: len(child.tokens) - 2], CHECKPOINT]:
                    yield start + len(child.tokens) - 2, child.key
            shared, key = max(
                ((get_common_prefix_length(child.tokens, page_tokens), child.key) for child in children),
                default=(0, ""),
            )
            if start + shared <= branch.length:
                return
            tree.cut(branch, start)
            if not tree.reserve(branch, shared) or not files.read(key, self._memory(page := branch.pages[-1])):
                return
            if shared < PAGE_POSITIONS:
                for store, index in page.blocks:
                    self._sequences.pool.trim(store, index, shared)
            tree.commit(branch, page_tokens[:shared])
            if shared < PAGE_POSITIONS:
                return
            start += PAGE_POSITIONS
