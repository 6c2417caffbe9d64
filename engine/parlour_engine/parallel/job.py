"""A process's place in an MPI job that shares one model."""

import os
import signal
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Self

from parlour_engine.errors import EngineError
from parlour_engine.model import Model
from parlour_engine.parallel.communicator import Communicator
from parlour_engine.parallel.rank_info import LocalRankInfo
from parlour_engine.parallel.sharded_load import load_sharded
from parlour_engine.parallel.worker import Worker
from parlour_engine.parallel.worker_group import WorkerGroup


class Job:
    """Every rank makes one. Rank 0 then calls `load` and uses the model as usual, while the others `follow`."""

    def __init__(self) -> None:
        self.link = Communicator()
        self.rank = self.link.rank
        if self.link.size == 1:
            raise EngineError(
                "Tensor parallelism needs two ranks or more. Start it with `mpiexec -n 2`, "
                "and with the mpiexec of the MPI library that mpi4py uses."
            )
        self._seat = LocalRankInfo.take(self.link)
        self._crew: WorkerGroup | None = None
        self._has_followers = self.rank == 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def load(self, path: str | os.PathLike[str], **options: Any) -> Model:
        """As `Model.load`, on all ranks. `threads` and `gpu_layers` count for each of them."""
        if not self._has_followers:
            raise EngineError("Only rank 0 of an open job can load a model.")
        if self._crew and self._crew.is_engaged:
            raise EngineError("A job holds one model at a time. Close the other first.")
        if options.get("disk_cache"):
            raise EngineError("A model that is shared among ranks cannot use the disk cache.")
        self._crew = crew = WorkerGroup(self.link)
        try:
            return Model.load(path, placer=partial(load_sharded, crew, self._seat), **options)
        except BaseException:
            crew.dismiss()
            raise

    def follow(self, locate: Callable[[Path], Path] = Path) -> None:
        """Work for rank 0 until it closes its job. `locate` turns the path that it loads into this rank's own.

        Call it on the main thread. Ctrl-C is left to rank 0, which then ends the job.
        """
        if self.rank == 0:
            raise EngineError("Rank 0 leads, and cannot follow.")
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            Worker(self.link, self._seat, locate).run()
        except BaseException as error:
            self.link.abort(f"Rank {self.rank} failed: {error if isinstance(error, EngineError) else repr(error)}")
        signal.signal(signal.SIGINT, handler)

    def close(self) -> None:
        """At rank 0, let the others return from `follow`."""
        if self._crew:
            self._crew.dismiss()
        if self._has_followers:
            self._has_followers = False
            self.link.send_to_workers(None)
