"""The job's messages and sums, over MPI.

MPI's blocking calls spin for as long as they wait, and wait for ever. These spin briefly, then doze, and give up on
a rank that has fallen silent in the middle of a step.
"""

import faulthandler
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from parlour_engine.errors import EngineError
from parlour_engine.program.ops import Floats

RANK_TIMEOUT_SECONDS = 120.0
_SPIN_SECONDS = 0.005
"""Longer than the pause between two steps of a reply."""
_SLEEP_FRACTION = 0.02
"""Of the time waited so far, so a wait is made at most this much longer."""
_MAX_SLEEP_SECONDS = 0.02

_give_way: Callable[[], None] = getattr(os, "sched_yield", partial(time.sleep, 0))


@contextmanager
def _deadline(seconds: float) -> Iterator[None]:
    """Exit with status 1 if the block outlasts it.

    Starting MPI waits for a rank that has already left, and holds the GIL meanwhile. Only this timer runs without it.
    """
    with Path(os.devnull).open("w") as nowhere:
        faulthandler.dump_traceback_later(seconds, exit=True, file=nowhere)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()


class Communicator:
    """One thread at a time may use it. `sums` and `summed_bytes` count this rank's all-reduces."""

    def __init__(self) -> None:
        try:
            with _deadline(RANK_TIMEOUT_SECONDS):
                from mpi4py import MPI
        except (ImportError, RuntimeError) as error:  # the second is mpi4py without an MPI library
            raise EngineError(
                "Tensor parallelism needs mpi4py and an MPI library, which the extra parlour[mpi] brings. "
                "Run `pip install '.[mpi]'` in Parlour's source folder."
            ) from error
        self._world = MPI.COMM_WORLD
        self._in_place = MPI.IN_PLACE
        self.rank = self._world.Get_rank()
        self.size = self._world.Get_size()
        self.host = MPI.Get_processor_name()
        self.sums = 0
        self.summed_bytes = 0

    def sum(self, floats: Floats) -> None:
        """Replace an array with its sum over all ranks."""
        self._wait(self._world.Iallreduce(self._in_place, floats).Test, RANK_TIMEOUT_SECONDS)
        self.sums += 1
        self.summed_bytes += floats.nbytes

    def introduce[Result](self, own: Result) -> list[Result]:
        """What each rank says of itself."""
        return self._world.allgather(own)

    def send_to_workers(self, message: object) -> None:
        """Send from rank 0 to each of the others."""
        for rank in range(1, self.size):
            self.send(message, rank)

    def receive_from_workers(self) -> list[Any]:
        """At rank 0, one message from each of the others."""
        return [self.receive(rank) for rank in range(1, self.size)]

    def send(self, message: object, rank: int = 0) -> None:
        """Send to one rank."""
        self._wait(self._world.isend(message, rank).Test, RANK_TIMEOUT_SECONDS)

    def receive(self, rank: int = 0) -> Any:
        """The next message from one rank, however long it takes."""
        return self._wait(partial(self._world.improbe, rank), float("inf")).recv()

    def abort(self, reason: str, status: int = 1) -> NoReturn:
        """End every rank. This is for when they can no longer be kept in step."""
        print(reason, file=sys.stderr, flush=True)
        self._world.Abort(status)
        os._exit(status)  # MPICH's Abort can return before the launcher has acted

    def _wait[Result](self, poll: Callable[[], Result | None], timeout_seconds: float) -> Result:
        began = time.monotonic()
        while not (result := poll()):
            waited = time.monotonic() - began
            if waited < _SPIN_SECONDS:
                _give_way()
            elif waited < timeout_seconds:
                time.sleep(min(waited * _SLEEP_FRACTION, _MAX_SLEEP_SECONDS))
            else:
                self.abort(
                    f"Rank {self.rank} has received nothing for {timeout_seconds:.0f} s. A rank or the network is down."
                )
        return result
