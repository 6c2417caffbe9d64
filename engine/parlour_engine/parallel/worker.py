"""Every rank but the first: holds a share of the model, and does as rank 0 says."""

from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from parlour_engine import _native
from parlour_engine.backend.cpu import Backend
from parlour_engine.backend.kv_layout import BlockCounts
from parlour_engine.errors import EngineError
from parlour_engine.files.fingerprint import Fingerprint
from parlour_engine.files.gguf_file import GgufFile
from parlour_engine.loader.load import load_backend
from parlour_engine.parallel import commands
from parlour_engine.parallel.communicator import Communicator
from parlour_engine.parallel.lockstep import Lockstep
from parlour_engine.parallel.rank_info import LocalRankInfo


class Worker:
    """`locate` turns the path that rank 0 loads into this rank's own."""

    _file: GgufFile
    _fingerprint: Fingerprint
    _backend: Backend
    _capacity: BlockCounts
    _lockstep: Lockstep

    def __init__(self, link: Communicator, seat: LocalRankInfo, locate: Callable[[Path], Path]) -> None:
        self._link = link
        self._seat = seat
        self._locate = locate
        self._pools: dict[int, _native.PagePool] = {}
        self._held = ExitStack()

    def run(self) -> None:
        """Follow orders until rank 0 sends None."""
        with self._held:
            while (order := self._link.receive()) is not None:
                if isinstance(order, commands.Step):
                    self._step(order)
                elif isinstance(order, commands.Unload):
                    self._pools.clear()
                    self._held.close()
                else:
                    try:
                        answer = self._answer(order)
                    except (EngineError, OSError) as error:
                        answer = EngineError(str(error))
                    self._link.send(answer)

    def _answer(self, order: commands.Question) -> object:
        match order:
            case commands.Open(path):
                self._file = GgufFile.open(self._locate(path))
                self._fingerprint = self._held.enter_context(closing(Fingerprint(*self._file.parts)))
                return self._seat.report(self._file, self._fingerprint)
            case commands.Digest():
                return self._fingerprint.digest()
            case commands.Load(load_plan):
                loaded = load_backend(load_plan, self._file, self._fingerprint, lambda _: None)
                self._backend = self._held.enter_context(closing(loaded.backend))
                self._capacity = loaded.memory.capacity
                self._lockstep = Lockstep(self._link, load_plan.program)
                self._backend.set_reduction(self._lockstep.reduce)
                return loaded.memory, loaded.notices
            case commands.Lock():
                self._backend.lock_weights()
        return None

    def _step(self, step: commands.Step) -> None:
        for change in step.changes:
            match change:
                case commands.NewPool(pool, capacity):
                    self._pools[pool] = self._backend.new_pool(capacity or self._capacity)
                case commands.Copy(pool, arguments):
                    self._pools[pool].copy(*arguments)
                case commands.Trim(pool, arguments):
                    self._pools[pool].trim(*arguments)
                case commands.DropPool(pool):
                    del self._pools[pool]
        with suppress(EngineError):  # rank 0 has been told
            self._lockstep.step(step.runs, partial(self._backend.forward, self._pools[step.pool], step.runs))
