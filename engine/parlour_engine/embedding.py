"""Turns texts into vectors, many in one step and none padded."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from parlour_engine import _native
from parlour_engine.backend.batch import NOT_FINITE, OutputOptions, SequenceInput, StateCheckpoint
from parlour_engine.backend.cpu import Backend
from parlour_engine.backend.kv_layout import BlockCounts, count_pages
from parlour_engine.errors import ContextOverflow, EngineError
from parlour_engine.families.config import Config, Pooling
from parlour_engine.program.ops import Floats
from parlour_engine.text.tokenizer import Tokenizer

BATCH_TOKENS = 256
"""A step takes texts until it has this many tokens. More gains no speed, and the buffers grow with it."""
MAX_RECURRENT_TEXTS = 4


class Embedder:
    """A text is read in one step, so it is limited by that as well as by the context."""

    def __init__(self, backend: Backend, tokenizer: Tokenizer, config: Config, context_length: int) -> None:
        self._backend = backend
        self._tokenizer = tokenizer
        self._pooling = config.pooling or Pooling.LAST  # in a decoder, only the last token has seen the whole text
        self._output_options = OutputOptions(hidden=config.pooling is None)
        self._max_length = min(context_length, _native.MAX_STEP_TOKENS)

    def embed(self, texts: Sequence[str], pooling: str | None, truncate: bool) -> list[Floats]:
        """For each text, its pooled row of unit length, or all its rows as they are."""
        if pooling not in (None, *Pooling):
            raise EngineError(f"pooling must be one of {', '.join(Pooling)}, not {pooling!r}.")
        if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
            raise EngineError("texts must be a list of strings.")
        chosen = Pooling(pooling or self._pooling)
        batches = list(self._batches([self._tokens(text, truncate) for text in texts]))
        pages = max((sum(count_pages(len(tokens)) for tokens in batch) for batch in batches), default=0)
        pool = self._backend.new_pool(BlockCounts(pages, pages, MAX_RECURRENT_TEXTS))
        results = []
        for batch in batches:
            runs = list(self._runs(batch, chosen))
            rows = self._backend.forward(pool, runs, self._output_options)
            if not np.isfinite(rows).all():
                raise EngineError(NOT_FINITE)
            for run, end in zip(runs, accumulate(run.outputs for run in runs), strict=True):
                results.append(_pooled(rows[end - run.outputs : end], chosen))
        return results

    def _tokens(self, text: str, truncate: bool) -> list[int]:
        tokens = self._tokenizer.encode(text, add_special=True)
        if not tokens:
            raise EngineError("This model cannot embed an empty text.")
        if len(tokens) <= self._max_length:
            return tokens
        if not truncate:
            raise ContextOverflow(len(tokens), self._max_length)
        ending = [token for token in self._tokenizer.encode("", add_special=True)[-1:] if token == tokens[-1]]
        return tokens[: self._max_length - len(ending)] + ending

    def _batches(self, texts: list[list[int]]) -> Iterator[list[list[int]]]:
        max_texts = MAX_RECURRENT_TEXTS if self._backend.sizes.is_recurrent else BATCH_TOKENS
        batch: list[list[int]] = []
        size = 0
        for tokens in texts:
            if batch and (
                size >= BATCH_TOKENS or len(batch) == max_texts or size + len(tokens) > _native.MAX_STEP_TOKENS
            ):
                yield batch
                batch, size = [], 0
            batch.append(tokens)
            size += len(tokens)
        if batch:
            yield batch

    def _runs(self, batch: list[list[int]], pooling: Pooling) -> Iterator[SequenceInput]:
        first = 0
        for slot, tokens in enumerate(batch):
            pages = range(first, first := first + count_pages(len(tokens)))
            outputs = 1 if pooling is Pooling.LAST else len(tokens)
            yield SequenceInput(
                tokens, 0, pages, outputs, window_pages=pages, saves=[StateCheckpoint(len(tokens), slot)]
            )


def _pooled(rows: Floats, pooling: Pooling) -> Floats:
    if pooling is Pooling.NONE:
        return rows
    # In doubles, since the square of a large float is infinite, which would leave a vector of zeros.
    vector = (rows if pooling is Pooling.MEAN else rows[:1]).sum(axis=0, dtype=np.float64)
    unit: Floats = (vector / (np.sqrt((vector * vector).sum()) or 1)).astype(np.float32)
    return unit
