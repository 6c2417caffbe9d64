"""Keeps the ranks' steps together, also when one of them wants to stop.

Each rank must take part in the same all-reduces. One that is cancelled or has failed puts a NaN at the start of the
next. Every rank sees it in that sum, so all stop at the same place, at no cost to the steps that go well.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from parlour_engine.backend.batch import NOT_FINITE, SequenceInput
from parlour_engine.errors import Cancelled, EngineError
from parlour_engine.parallel.communicator import Communicator
from parlour_engine.program.ops import AllReduce, Floats, Program, SelectRows


class _Stopped(Exception):
    """A sum began with NaN."""


class Lockstep:
    """`reduce` is the backend's reduction."""

    def __init__(self, link: Communicator, program: Program) -> None:
        self._link = link
        cut = next(index for index, op in enumerate(program.ops) if isinstance(op, SelectRows))
        self._sums = [
            (op.input.width, index > cut) for index, op in enumerate(program.ops) if isinstance(op, AllReduce)
        ]
        """The width of each, and whether it has only the wanted rows."""
        self._runs: Sequence[SequenceInput] = ()
        self._done = 0

    def reduce(self, floats: Floats) -> None:
        """Sum over the ranks, or stop the step on all of them."""
        if self._is_cancelled():
            floats[0] = math.nan
        self._link.sum(floats)
        self._done += 1
        if math.isnan(floats[0]):
            raise _Stopped

    def step[Result](self, runs: Sequence[SequenceInput], compute: Callable[[], Result]) -> Result:
        """`compute` must not itself heed the runs' cancel flags. At rank 0 this raises what stopped any rank."""
        self._runs, self._done = runs, 0
        try:
            return compute()
        except _Stopped:
            raise self._settle(None) from None
        except EngineError as error:
            if not (floats := self._next_floats()):
                raise
            self._link.sum(np.full(floats, math.nan, np.float32))
            raise self._settle(error) from None
        finally:
            self._runs = ()

    def _settle(self, own: EngineError | None) -> EngineError:
        if self._link.rank:
            self._link.send(own)
            return own or Cancelled("Another rank stopped the step.")
        others = [blame(rank, error) for rank, error in enumerate(self._link.receive_from_workers(), 1) if error]
        if own or others:
            return own or others[0]
        return Cancelled("The step was cancelled.") if self._is_cancelled() else EngineError(NOT_FINITE)

    def _is_cancelled(self) -> bool:
        return any(run.cancel and run.cancel.is_set() for run in self._runs)

    def _next_floats(self) -> int:
        if self._done == len(self._sums):
            return 0
        width, is_selected = self._sums[self._done]
        return width * sum(run.outputs if is_selected else len(run.tokens) for run in self._runs)


def blame(rank: int, error: EngineError) -> EngineError:
    """Another rank's error, as rank 0 reports it."""
    return EngineError(f"Rank {rank}: {error}")
