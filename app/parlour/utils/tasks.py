"""Background work: threads, cancellation, and coroutines that resume on their owner's thread.

Work that may block for ever, such as a read from a dead network drive, runs in `run_in_daemon_thread` or a
`BackgroundTask`. Work that enters Qt or the native module, or that must run in order, goes to a `SerialWorker`.
"""

import threading
import types
from collections.abc import Callable, Coroutine, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

from parlour.utils.errors import format_error
from parlour.utils.progress import Progress
from parlour_engine import Cancelled

_POLL_SECONDS = 0.05

type Dispatch = Callable[[Callable[[], None]], None]
"""Queues a call for the owner's thread. It may be called from any thread."""


class RequestHandle:
    """Cancels a request, from any thread and at any time."""

    def __init__(self) -> None:
        self.cancel_event = threading.Event()
        self._callbacks: list[Callable[[], object]] = []

    @property
    def is_cancelled(self) -> bool:
        """Whether `cancel` was called."""
        return self.cancel_event.is_set()

    def cancel(self) -> None:
        """Set `cancel_event`, and run the callbacks."""
        self.cancel_event.set()
        for callback in self._callbacks.copy():
            callback()

    def add_cancel_callback(self, callback: Callable[[], object]) -> None:
        """Run `callback` on cancellation, or now if that has happened. It may run more than once."""
        # Both this and `cancel` write before they read, so a concurrent cancellation is not lost.
        self._callbacks.append(callback)
        if self.is_cancelled:
            callback()


class SerialWorker(ThreadPoolExecutor):
    """One thread that runs calls in order, and that Python joins at exit.

    A daemon thread that returns from native code during interpreter shutdown aborts the process.
    """

    def __init__(self, name: str) -> None:
        super().__init__(1, name)


class BackgroundTask:
    """Runs work on a daemon thread, and delivers its results through `dispatch`. A new run cancels the previous one."""

    def __init__(self, dispatch: Dispatch, on_error: Callable[[str], None], name: str = "parlour-task") -> None:
        self._dispatch = dispatch
        self._on_error = on_error
        self._name = name
        self._cancel = threading.Event()
        self._threads: list[threading.Thread] = []

    def run[Result](self, work: Callable[[threading.Event], Result], on_result: Callable[[Result], None]) -> None:
        """Run `work`, whose argument is set on cancellation."""
        self.stream(lambda cancel: [work(cancel)], on_result)

    def run_with_progress[Result](
        self,
        work: Callable[[Callable[[Progress], None], threading.Event], Result],
        on_progress: Callable[[Progress], None],
        on_result: Callable[[Result], None],
    ) -> None:
        """Like `run`, for work whose first argument is a progress callback."""
        self.run(lambda cancel: work(partial(self._deliver, cancel, on_progress), cancel), on_result)

    def stream[Result](
        self, work: Callable[[threading.Event], Iterable[Result]], on_result: Callable[[Result], None]
    ) -> None:
        """Like `run`, for work that yields several results."""
        self.cancel()
        self._cancel = cancel = threading.Event()

        def run() -> None:
            try:
                for result in work(cancel):
                    self._deliver(cancel, on_result, result)
            except Cancelled:
                pass
            except Exception as error:
                self._deliver(cancel, self._on_error, format_error(error))

        self._threads = [*filter(threading.Thread.is_alive, self._threads), start_daemon_thread(run, self._name)]

    def cancel(self, cleanup: Callable[[], None] | None = None) -> None:
        """Cancel the work, and drop its undelivered results. `cleanup` runs in the background once it has stopped."""
        self._cancel.set()
        if cleanup:
            threads = self._threads

            def clean_up() -> None:
                _join(threads)
                cleanup()

            self._threads = [start_daemon_thread(clean_up, self._name)]

    def close(self) -> None:
        """Cancel the work, and wait until it has stopped."""
        self.cancel()
        _join(self._threads)

    def _deliver[Result](self, cancel: threading.Event, callback: Callable[[Result], None], result: Result) -> None:
        self._dispatch(lambda: None if cancel.is_set() else callback(result))


def raise_if_cancelled(cancel: threading.Event | None) -> None:
    """Raise `Cancelled` if `cancel` is set."""
    if cancel is not None and cancel.is_set():
        raise Cancelled("The operation was cancelled.")


def start_daemon_thread(work: Callable[[], object], name: str) -> threading.Thread:
    """Start `work` on a thread that does not keep the process alive."""
    thread = threading.Thread(target=work, name=name, daemon=True)
    thread.start()
    return thread


def run_in_daemon_thread[Result](work: Callable[[], Result], name: str) -> Future[Result]:
    """Like `start_daemon_thread`, for work that has a result."""
    future: Future[Result] = Future()
    start_daemon_thread(partial(resolve_future, future, work), name)
    return future


def resolve_future[Result](future: Future[Result], work: Callable[[], Result]) -> None:
    """Give `future` the result or the exception of `work`, which does not run if `future` was cancelled."""
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)


def wait_for_result[Result](
    future: Future[Result], cancel: threading.Event | None = None, on_poll: Callable[[], None] = lambda: None
) -> Result:
    """Block until `future` is done. Raises `Cancelled` if it is cancelled, or soon after `cancel` is set.

    Unlike `Future.result`, it can be interrupted with Ctrl-C on Windows.
    """
    try:
        while not future.done():
            raise_if_cancelled(cancel)
            if not wait([future], _POLL_SECONDS).done:
                on_poll()
    finally:
        future.cancel()
    if future.cancelled():
        raise Cancelled("The operation was cancelled.")
    return future.result()


@types.coroutine
def await_future[Result](future: Future[Result]) -> Generator[Future[Result], None, Result]:
    """Suspend a coroutine of `run_coroutine` until `future` is done."""
    yield future
    return future.result()


def run_coroutine(coroutine: Coroutine[Future[Any], None, None], dispatch: Dispatch, handle: RequestHandle) -> None:
    """Run `coroutine` up to its first `await_future`, and resume it through `dispatch` unless `handle` is cancelled."""
    if handle.is_cancelled:
        coroutine.close()
        return
    try:
        future = coroutine.send(None)
    except StopIteration:
        return
    handle.add_cancel_callback(future.cancel)
    future.add_done_callback(lambda _: dispatch(partial(run_coroutine, coroutine, dispatch, handle)))


def _join(threads: Iterable[threading.Thread]) -> None:
    for thread in threads:
        thread.join()
