"""The other ranks, as rank 0 sees them while they hold one model."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from parlour_engine.errors import EngineError
from parlour_engine.parallel import commands
from parlour_engine.parallel.communicator import Communicator
from parlour_engine.parallel.lockstep import blame

INTERRUPTED = 130


class WorkerGroup:
    """Any thread may use it."""

    def __init__(self, link: Communicator) -> None:
        self.link = link
        self.is_engaged = True
        self._turn = threading.RLock()

    def collective_rpc(self, question: commands.Question, own: Callable[[], object]) -> list[Any]:
        """As `ask`, with one question for all."""
        return self.ask([question] * (self.link.size - 1), own)

    def ask(self, questions: Sequence[commands.Question], own: Callable[[], object]) -> list[Any]:
        """Every rank's answer. This one works out its own meanwhile."""
        with self.in_step():
            for rank, question in enumerate(questions, 1):
                self.link.send(question, rank)
            try:
                answer = own()
            finally:
                answers = self.link.receive_from_workers()
        for rank, other in enumerate(answers, 1):
            if isinstance(other, EngineError):
                raise blame(rank, other)
        return [answer, *answers]

    def dismiss(self) -> None:
        """Have them let go of the model."""
        with self._turn:
            if self.is_engaged:
                self.is_engaged = False
                self.link.send_to_workers(commands.Unload())

    @contextmanager
    def in_step(self) -> Iterator[None]:
        """An EngineError leaves the ranks in step. After any other, nobody knows where they are."""
        with self._turn:
            if not self.is_engaged:
                raise EngineError("The model is closed. Load it again.")
            try:
                yield
            except EngineError:
                raise
            except KeyboardInterrupt:
                self.link.abort("", INTERRUPTED)
            except BaseException as error:
                self.link.abort(f"Rank 0 failed: {error!r}")
