"""Delivers the results of background work to the GUI thread."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache

from PySide6.QtCore import QCoreApplication, QObject, Qt, Signal
from shiboken6 import isValid

from parlour.utils.tasks import BackgroundTask, Dispatch


class _MainThreadDispatcher(QObject):
    """A queued signal. The application owns it, so a thread can emit it after the widget it worked for is deleted."""

    dispatched = Signal(object)

    def __init__(self) -> None:
        super().__init__(QCoreApplication.instance())
        self.dispatched.connect(self._run, Qt.ConnectionType.QueuedConnection)

    def _run(self, call: Callable[[], None]) -> None:
        call()


_get_dispatcher = cache(_MainThreadDispatcher)


def create_dispatcher(owner: QObject) -> Dispatch:
    """Return a function that queues a call for the GUI thread. The call is dropped if `owner` is deleted first."""
    dispatcher = _get_dispatcher()

    def dispatch(call: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # The application has been deleted.
            dispatcher.dispatched.emit(lambda: call() if isValid(owner) else None)

    return dispatch


def create_task(owner: QObject, on_error: Callable[[str], None]) -> BackgroundTask:
    """Return a task whose results and errors are delivered on the GUI thread while `owner` exists."""
    return BackgroundTask(create_dispatcher(owner), on_error)
