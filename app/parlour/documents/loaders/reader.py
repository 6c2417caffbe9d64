"""Reads files in a child process, so that a crash or a hang in a library ends only that process."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Self

import psutil

from parlour.documents.loaders.formats import read_document
from parlour.documents.records import Document, DocumentFailure, UnreadableDocumentError
from parlour.utils.tasks import raise_if_cancelled, start_daemon_thread

READ_TIMEOUT_SECONDS = 300.0
MAX_MEMORY_BYTES = 2 * 2**30

_POLL_SECONDS = 0.05
_NICENESS = 5


class DocumentReader:
    """The process starts at the first file and is reused. Reads from several threads are serialised."""

    def __init__(
        self,
        read: Callable[[Path], Document] = read_document,
        timeout_seconds: float = READ_TIMEOUT_SECONDS,
        max_memory_bytes: int = MAX_MEMORY_BYTES,
    ) -> None:
        self._read = read
        self._timeout_seconds = timeout_seconds
        self._max_memory_bytes = max_memory_bytes
        self._lock = threading.RLock()
        self._worker: tuple[BaseProcess, Connection] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def read(self, path: Path, cancel: threading.Event | None = None) -> Document | DocumentFailure:
        """Wait for a file's text, or the reason that it has none. Raises `Cancelled` soon after `cancel` is set."""
        with self._lock:
            process, pipe = self._ensure_worker()
            try:
                pipe.send(path.absolute())
                self._wait_for_output(process, pipe, cancel)
                result: Document | DocumentFailure = pipe.recv()
                return result
            except UnreadableDocumentError as error:
                reason = str(error)
            except EOFError, OSError, psutil.Error:
                reason = "It is damaged: the library that reads it crashed."
            except BaseException:
                self.close()
                raise
            self.close()
            return DocumentFailure(path.absolute(), reason)

    def close(self) -> None:
        """End the process. A later read starts another."""
        with self._lock:
            if self._worker:
                process, pipe = self._worker
                self._worker = None
                process.kill()
                process.join()
                process.close()
                pipe.close()

    def _ensure_worker(self) -> tuple[BaseProcess, Connection]:
        if self._worker is None or not self._worker[0].is_alive():
            self.close()
            # A fork would copy the window's threads' locks, and the model.
            context = multiprocessing.get_context("spawn")
            parent_end, child_end = context.Pipe()
            process = context.Process(
                target=_run_worker, args=(child_end, self._read), name="document reader", daemon=True
            )
            with child_end:
                process.start()
            self._worker = process, parent_end
        return self._worker

    def _wait_for_output(self, process: BaseProcess, pipe: Connection, cancel: threading.Event | None) -> None:
        deadline = time.monotonic() + self._timeout_seconds
        while not pipe.poll(_POLL_SECONDS):
            raise_if_cancelled(cancel)
            if time.monotonic() > deadline:
                raise UnreadableDocumentError(
                    f"Reading it took longer than the limit of {self._timeout_seconds:g} seconds."
                )
            if psutil.Process(process.pid).memory_info().rss > self._max_memory_bytes:
                raise UnreadableDocumentError(
                    f"Reading it took more than the limit of {self._max_memory_bytes // 2**20:,} MiB."
                )


def _run_worker(pipe: Connection, read: Callable[[Path], Document]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    start_daemon_thread(_exit_with_parent, "parent-watcher")
    with suppress(EOFError, OSError):
        while True:
            path = pipe.recv()
            try:
                pipe.send(read(path))
            except UnreadableDocumentError as error:
                pipe.send(DocumentFailure(path, str(error)))


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
