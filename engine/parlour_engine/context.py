"""Tokens in, logits out, with state that lasts between calls."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

from parlour_engine import _native
from parlour_engine.backend.batch import NOT_FINITE, OutputOptions, SequenceInput, StateCheckpoint
from parlour_engine.backend.cpu import Backend
from parlour_engine.backend.kv_layout import KV_ELEMENT_BYTES, PAGE_POSITIONS, BlockCounts, CacheKind, count_pages
from parlour_engine.cache.context_state import SLOTS, ContextBlocks
from parlour_engine.cache.page_files import PageBytes
from parlour_engine.cache.state_file import StateHeader, read_state, write_state
from parlour_engine.errors import ContextOverflow, EngineError, check_range
from parlour_engine.files.fingerprint import Fingerprint
from parlour_engine.program.ops import Floats

MAX_SEQUENCES = 1024
MAX_POSITION = 2**31 - 1


@dataclass(frozen=True)
class OpTime:
    """The time that one op of the planned program has taken."""

    index: int
    kind: str
    seconds: float


class Context:
    """Sequences of equal length, each with its own state. A call that raises changes nothing.

    `variant` names what else, beside the file, decides the model's keys.
    """

    def __init__(
        self,
        backend: Backend,
        fingerprint: Fingerprint,
        variant: str,
        context_length: int,
        sequences: int,
        profile: bool,
    ) -> None:
        check_range("sequences", sequences, 1, MAX_SEQUENCES)
        self.sequences = sequences
        self.context_length = context_length
        self._backend = backend
        self._fingerprint = fingerprint
        self._variant = variant
        self._seconds = np.zeros(len(backend.program.ops)) if profile else None
        self.reset()

    @property
    def length(self) -> int:
        """How many tokens each sequence holds."""
        return self._held[0].length

    def reset(self) -> None:
        """Empty the sequences, and give back their memory."""
        self._pool = self._new_pool()
        self._held = self._earlier = self._empty()

    def profile(self) -> list[OpTime]:
        """The time in each op so far, if the context was made with `profile=True`."""
        if self._seconds is None:
            raise EngineError("This context keeps no profile. Make it with profile=True.")
        timed = enumerate(zip(self._backend.program.ops, self._seconds.tolist(), strict=True))
        return [OpTime(index, type(op).__name__, seconds) for index, (op, seconds) in timed]

    def forward(
        self,
        input_ids: ArrayLike,
        position_ids: ArrayLike | None = None,
        last_only: bool = False,
        vocabulary: ArrayLike | None = None,
        bias: ArrayLike | None = None,
    ) -> Floats:
        """Append integers [B, T] and return float32 logits [B, T, V].

        `position_ids` [B, T] are the rotary positions, which otherwise count on from `length`. `last_only` gives
        [B, 1, V], and `vocabulary` computes only the logits of those ids. `bias` is added to each row.
        """
        size = self._backend.program.output.width
        tokens = _integers("input_ids", input_ids, 2, size - 1)
        if len(tokens) != self.sequences:
            raise EngineError(f"input_ids must have a row for each of {self.sequences} sequences, not {len(tokens)}.")
        positions = None if position_ids is None else _integers("position_ids", position_ids, 2, MAX_POSITION)
        if positions is not None and positions.shape != tokens.shape:
            raise EngineError(f"position_ids must have the shape {tokens.shape}, not {positions.shape}.")
        chosen = None if vocabulary is None else _integers("vocabulary", vocabulary, 1, size - 1)
        width = size if chosen is None else len(chosen)
        added = None if bias is None else _bias(bias, width)
        count = tokens.shape[1]
        if self.length + count > self.context_length:
            raise ContextOverflow(self.length + count, self.context_length)

        wanted = 1 if last_only else count
        logits = np.empty((self.sequences * wanted, width), np.float32)
        asked = OutputOptions(rows=None if chosen is None else chosen.tolist(), seconds=self._seconds)
        held = list(self._held)
        filled = 0
        for runs in self._steps(tokens, positions, count - wanted, held):
            rows = self._backend.forward(self._pool, runs, asked)
            if not np.isfinite(rows).all():
                raise EngineError(NOT_FINITE)
            logits[filled : filled + len(rows)] = rows if added is None else rows + added
            filled += len(rows)
        self._earlier, self._held = self._held, held
        return logits.reshape(self.sequences, wanted, -1)

    def rewind(self, length: int) -> int:
        """Cut every sequence back to `length` tokens, and return the length reached.

        A model with windows or recurrent layers may get only to where the last `forward` began, or else to 0.
        """
        check_range("length", length, 0, MAX_POSITION)
        if length < self.length:
            choices = ([cut for each in held if (cut := each.cut(length))] for held in (self._held, self._earlier))
            self._held = self._earlier = next((cut for cut in choices if len(cut) == self.sequences), self._empty())
        return self.length

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state to a file."""
        last, kept = divmod(self.length, PAGE_POSITIONS)
        for sequence, held in enumerate(self._held if kept else ()):
            self._pool.trim(CacheKind.PAGED, self._index(last, sequence), kept)
            if held.windows:
                self._pool.trim(CacheKind.WINDOWED, self._index(held.windows[last], sequence), kept)
        write_state(Path(path), self._header(), self._blocks(self._pool, self._held))

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Replace the state with one that `save` wrote for the same model file, KV type and number of sequences."""
        pool = self._new_pool()
        own = self._header()

        def targets(saved: StateHeader) -> list[PageBytes]:
            if saved.model_digest != own.model_digest:
                raise EngineError(
                    f"{path} was saved with another model or quantisation, or other position scaling. "
                    "Load that one to restore it."
                )
            if (saved.element_bytes, saved.page_bytes) != (own.element_bytes, own.page_bytes):
                raise EngineError(f"{path} was saved with another kv_type. Load the model with that one.")
            if saved.sequences != self.sequences:
                raise EngineError(f"{path} holds {saved.sequences} sequences, and this context has {self.sequences}.")
            if saved.length > self.context_length:
                raise ContextOverflow(saved.length, self.context_length)
            return self._blocks(pool, [ContextBlocks.restored(self._backend.sizes, saved.length)] * self.sequences)

        length = read_state(Path(path), targets).length
        self._held = self._earlier = [ContextBlocks.restored(self._backend.sizes, length)] * self.sequences
        self._pool = pool

    def _empty(self) -> list[ContextBlocks]:
        return [ContextBlocks(self._backend.sizes)] * self.sequences

    def _new_pool(self) -> _native.PagePool:
        pages = self.sequences * count_pages(self.context_length)
        return self._backend.new_pool(BlockCounts(pages, SLOTS * pages, SLOTS * self.sequences))

    def _header(self) -> StateHeader:
        backend = self._backend
        digest = bytes.fromhex(self._fingerprint.digest())
        if self._variant:
            digest = xxhash.xxh3_128_digest(digest + self._variant.encode())
        return StateHeader(
            digest, KV_ELEMENT_BYTES[backend.kv_type], backend.sizes.page_bytes, self.sequences, self.length
        )

    def _index(self, own: int, sequence: int) -> int:
        return own * self.sequences + sequence

    def _blocks(self, pool: _native.PagePool, held: list[ContextBlocks]) -> list[PageBytes]:
        """Each block for all sequences in turn."""
        return [
            pool.block(store, self._index(own, sequence))
            for blocks in zip(*(each.blocks() for each in held), strict=True)
            for sequence, (store, own) in enumerate(blocks)
        ]

    def _steps(
        self,
        tokens: NDArray[np.integer],
        positions: NDArray[np.integer] | None,
        first_needed: int,
        held: list[ContextBlocks],
    ) -> Iterator[list[SequenceInput]]:
        """Cut the rows, one after another, into steps of at most a chunk. `held` follows along."""
        count = tokens.shape[1]
        for offset in range(0, tokens.size, self._backend.chunk_tokens):
            stop = min(offset + self._backend.chunk_tokens, tokens.size)
            runs = []
            for row in range(offset // count, (stop - 1) // count + 1):
                first, end = max(offset - row * count, 0), min(stop - row * count, count)
                before = held[row]
                after = held[row] = before.grown(end - first, (self._held[row], self._earlier[row]))
                pages = range(count_pages(after.length))
                windows = {number: self._index(own, row) for number, own in after.windows.items()}
                runs.append(
                    SequenceInput(
                        tokens=tokens[row, first:end].tolist(),
                        start=before.length,
                        pages=range(row, len(pages) * self.sequences, self.sequences),
                        outputs=max(end - max(first, first_needed), 0),
                        positions=None if positions is None else positions[row, first:end].tolist(),
                        window_pages=[windows.get(number, -1) for number in pages] if windows else (),
                        slot=None if before.slot is None else self._index(before.slot, row),
                        saves=()
                        if after.slot is None
                        else [StateCheckpoint(end - first, self._index(after.slot, row))],
                    )
                )
            yield runs


def _bias(values: ArrayLike, width: int) -> Floats:
    with suppress(TypeError, ValueError):
        bias = np.asarray(values, np.float32)
        if bias.shape == (width,) and not np.isnan(bias).any():
            return bias
    raise EngineError(f"bias must be {width:,} numbers, one for each logit.")


def _integers(name: str, values: ArrayLike, dimensions: int, largest: int) -> NDArray[np.integer]:
    wanted = f"{name} must be integers of the shape {'[B, T]' if dimensions == 2 else '[N]'}"
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise EngineError(f"{wanted}, with rows of equal length.") from error
    if array.ndim != dimensions or array.size == 0 or array.dtype.kind not in "iu":
        raise EngineError(f"{wanted}, not {array.dtype} of the shape {list(array.shape)}.")
    if array.min() < 0 or array.max() > largest:
        raise EngineError(f"{name} must lie between 0 and {largest:,}.")
    return array
