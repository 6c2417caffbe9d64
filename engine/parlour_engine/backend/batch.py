"""The inputs of one step, and the choice of its outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from parlour_engine import _native
from parlour_engine.options import Sampling
from parlour_engine.program.ops import Floats

MAX_CHUNK_TOKENS = 512
"""In one step of any backend."""
NOT_FINITE = "The model's output is not a finite number, so its file is probably damaged. Download or import it again."


@dataclass(frozen=True, slots=True)
class StateCheckpoint:
    """The slot that gets the recurrent state after `count` of a run's tokens."""

    count: int
    slot: int


@dataclass(slots=True)
class SequenceInput:
    """One sequence's part of a batch. csrc/core/run.h explains the fields."""

    tokens: Sequence[int]
    start: int
    pages: Sequence[int]
    outputs: int
    positions: Sequence[int] | None = None
    sampling: Sampling | None = None
    history: Sequence[int] = ()
    cancel: _native.CancelFlag | None = None
    bias: Sequence[tuple[int, float]] = ()
    allowed: NDArray[np.int32] | None = None
    logits: Floats | None = None
    window_pages: Sequence[int] = ()
    slot: int | None = None
    saves: Sequence[StateCheckpoint] = ()
    features: Floats | None = None
    source_pages: Sequence[int] = ()
    source_length: int = 0


@dataclass(frozen=True, slots=True)
class OutputOptions:
    """What a step gives: the input of the output matrix if `hidden`, or only some `rows` of its output, or all."""

    hidden: bool = False
    rows: Sequence[int] | None = None
    seconds: NDArray[np.float64] | None = None
    """Has the time of each op added to it."""


ALL_LOGITS = OutputOptions()
