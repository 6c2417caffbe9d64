"""Rank 0's backend. To the scheduler it is like any other, and all that it does is mirrored on the other ranks."""

import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import NoReturn, cast

from parlour_engine import _native
from parlour_engine.backend.batch import ALL_LOGITS, OutputOptions, SequenceInput
from parlour_engine.backend.cpu import Backend
from parlour_engine.backend.kv_layout import BlockCounts
from parlour_engine.errors import EngineError
from parlour_engine.loader.load import LoadedBackend
from parlour_engine.parallel import commands
from parlour_engine.parallel.lockstep import Lockstep
from parlour_engine.parallel.worker_group import WorkerGroup
from parlour_engine.program.ops import Floats


class _MirroredPool:
    """Stands for a pool, and notes its changes for the next step to carry."""

    def __init__(self, own: _native.PagePool, number: int, changes: deque[commands.PoolChange]) -> None:
        self.own = own
        self.number = number
        self._changes = changes
        weakref.finalize(self, changes.append, commands.DropPool(number))

    def copy(self, store: int, source: int, target: int, kept: int, /) -> None:
        self.own.copy(store, source, target, kept)
        self._changes.append(commands.Copy(self.number, (store, source, target, kept)))

    def trim(self, store: int, index: int, kept: int, /) -> None:
        self.own.trim(store, index, kept)
        self._changes.append(commands.Trim(self.number, (store, index, kept)))

    def block(self, store: int, index: int, /) -> NoReturn:
        raise EngineError("The state of a model that is shared among ranks cannot be saved or restored.")


class DriverBackend(Backend):
    """Wraps rank 0's own backend, which may be on a GPU, so `program` and `sizes` are those of its share.

    `capacity` is what every rank has room for.
    """

    def __init__(self, crew: WorkerGroup, loaded: LoadedBackend, capacity: BlockCounts) -> None:
        own = self._own = loaded.backend
        self.program, self.sizes, self.kv_type, self.threads = own.program, own.sizes, own.kv_type, own.threads
        self.instruction_set, self.device, self.numerics_id = own.instruction_set, own.device, own.numerics_id
        self._crew = crew
        self._capacity = capacity
        self._own_capacity = loaded.memory.capacity
        self._changes: deque[commands.PoolChange] = deque()
        self._pool_numbers = count()
        self._lockstep = Lockstep(crew.link, own.program)
        own.set_reduction(self._lockstep.reduce)

    @property
    def gpu_bytes(self) -> int:
        """On rank 0."""
        return self._own.gpu_bytes

    def lock_weights(self) -> None:
        """Every rank locks its share."""
        self._crew.collective_rpc(commands.Lock(), self._own.lock_weights)

    def new_pool(self, capacity: BlockCounts) -> _native.PagePool:
        """Every rank gets room for its share of that many blocks, or takes the room that it planned for."""
        is_planned = capacity == self._capacity
        own = self._own.new_pool(self._own_capacity if is_planned else capacity)
        pool = _MirroredPool(own, next(self._pool_numbers), self._changes)
        self._changes.append(commands.NewPool(pool.number, None if is_planned else capacity))
        return cast(_native.PagePool, pool)

    def forward(
        self, pool: _native.PagePool, runs: Sequence[SequenceInput], output_options: OutputOptions = ALL_LOGITS
    ) -> Floats:
        """As `Backend.forward`. All logits are computed, even if only some are wanted."""
        if output_options.hidden:
            raise EngineError("A chat model that is shared among ranks cannot embed. Use an embedding model.")
        logits = self._step(pool, runs, partial(self._own.forward, output_options=replace(output_options, rows=None)))
        return logits if output_options.rows is None else logits[:, output_options.rows]

    def sample(self, pool: _native.PagePool, runs: Sequence[SequenceInput]) -> list[list[int]]:
        """As `Backend.sample`. Only this rank samples."""
        return self._step(pool, runs, self._own.sample)

    def close(self) -> None:
        """Every rank gives back its share."""
        self._crew.dismiss()
        self._own.close()

    def _step[Result](
        self,
        pool: object,
        runs: Sequence[SequenceInput],
        compute: Callable[[_native.PagePool, Sequence[SequenceInput]], Result],
    ) -> Result:
        assert isinstance(pool, _MirroredPool)
        bare = [
            replace(run, sampling=None, history=(), cancel=None, bias=(), allowed=None, logits=None) for run in runs
        ]
        with self._crew.in_step():
            changes = [self._changes.popleft() for _ in range(len(self._changes))]
            self._crew.link.send_to_workers(commands.Step(changes, pool.number, bare))
            return self._lockstep.step(runs, partial(compute, pool.own, [replace(run, cancel=None) for run in runs]))
