"""Runs downloads in the background, one at a time, and saves the queue across restarts.

The methods are thread-safe and return at once. `on_changed` is called on any thread.
"""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from parlour.library import download
from parlour.library.candidates import DownloadCandidate
from parlour.library.hub import staging
from parlour.library.hub.errors import TokenRequiredError
from parlour.library.hub.names import HubName
from parlour.utils.json_store import JsonFile
from parlour.utils.paths import get_data_directory
from parlour.utils.progress import Progress, Transfer
from parlour.utils.tasks import start_daemon_thread
from parlour_engine import Cancelled, EngineError

_log = logging.getLogger(__name__)
_PROGRESS_INTERVAL_SECONDS = 0.2


class DownloadState(StrEnum):
    """The state of a download."""

    WAITING = "waiting"
    RUNNING = "running"
    PAUSED = "paused"
    FAILED = "failed"
    DONE = "done"


@dataclass(frozen=True)
class Download:
    """A snapshot of one download."""

    candidate: DownloadCandidate
    state: DownloadState
    progress: Progress | None = None
    error: str = ""
    """Why it failed."""
    needs_token: bool = False
    path: Path | None = None
    """Once it is done."""

    @property
    def is_active(self) -> bool:
        """Whether it is running, or will run by itself."""
        return self.state in (DownloadState.WAITING, DownloadState.RUNNING)


_StoredQueue = list[tuple[DownloadCandidate, bool]]
"""Each unfinished download, and whether it resumes automatically."""


def has_downloads_to_resume() -> bool:
    """Whether a download was running when Parlour last closed. True if that cannot be read, so `restore` reports it."""
    try:
        return any(is_active for _, is_active in _get_store().read())
    except EngineError:
        return True


def _get_store() -> JsonFile[_StoredQueue]:
    return JsonFile(get_data_directory() / "downloads.json", _StoredQueue)


class DownloadQueue:
    """Call `restore` once to resume unfinished downloads, and `close` before the program exits."""

    def __init__(self, on_changed: Callable[[Download | None], None]) -> None:
        self._on_changed = on_changed
        self._lock = threading.RLock()
        self._downloads: dict[HubName, Download] = {}
        self._running: HubName | None = None
        self._cancel = threading.Event()
        self._worker: threading.Thread | None = None
        self._is_closed = False
        self._store = _get_store()

    @property
    def downloads(self) -> dict[HubName, Download]:
        """In the order that they were asked for."""
        with self._lock:
            return dict(self._downloads)

    def restore(self) -> None:
        """Resume what was running when Parlour last closed. What was paused, or begun elsewhere, is shown paused."""
        saved = {candidate.name: (candidate, is_active) for candidate, is_active in self._store.read()}
        for name in staging.list_unfinished_downloads():
            saved.setdefault(name, (DownloadCandidate(name, str(name), 0, 0), False))
        with self._lock:
            for name, (candidate, is_active) in saved.items():
                state = DownloadState.WAITING if is_active else DownloadState.PAUSED
                self._downloads.setdefault(name, Download(candidate, state, _get_staged_progress(candidate)))
            self._ensure_worker()
        self._on_changed(None)

    def start(self, candidate: DownloadCandidate) -> None:
        """Begin, resume or retry a download."""
        with self._lock:
            existing = self._downloads.get(candidate.name)
            if not (existing and existing.is_active):
                self._set_download(Download(candidate, DownloadState.WAITING, _get_staged_progress(candidate)))
                self._ensure_worker()

    def pause(self, name: HubName) -> None:
        """Stop a download, and keep its partial files."""
        with self._lock:
            existing = self._downloads.get(name)
            if existing and existing.is_active:
                self._set_download(
                    Download(existing.candidate, DownloadState.PAUSED, _get_staged_progress(existing.candidate))
                )
                if name == self._running:
                    self._cancel.set()

    def remove(self, name: HubName) -> None:
        """Stop a download, delete its partial files, and remove it from the queue. A finished model stays on disk."""
        with self._lock:
            self._downloads.pop(name, None)
            self._save()
            if name == self._running:
                self._cancel.set()
            else:
                staging.delete_staged_files(name)
        self._on_changed(None)

    def close(self) -> None:
        """Stop, and wait for the worker. The running download resumes after the next `restore`."""
        with self._lock:
            self._is_closed = True
            self._cancel.set()
            worker = self._worker
        if worker:
            worker.join()

    def _ensure_worker(self) -> None:
        if self._worker is None and self._get_next_waiting():
            self._worker = start_daemon_thread(self._run, "parlour-downloads")

    def _get_next_waiting(self) -> Download | None:
        waiting = (each for each in self._downloads.values() if each.state is DownloadState.WAITING)
        return None if self._is_closed else next(waiting, None)

    def _run(self) -> None:
        while True:
            with self._lock:
                if (started := self._get_next_waiting()) is None:
                    self._worker = None
                    return
                name = self._running = started.candidate.name
                self._cancel.clear()
                self._set_download(replace(started, state=DownloadState.RUNNING))
            result = self._pull(started.candidate)
            with self._lock:
                self._running = None
                if name not in self._downloads:
                    staging.delete_staged_files(name)
                elif result and (result.state is DownloadState.DONE or not self._cancel.is_set()):
                    self._set_download(result)

    def _pull(self, candidate: DownloadCandidate) -> Download | None:
        stage, next_progress_time = "", 0.0

        def on_progress(progress: Progress) -> None:
            nonlocal stage, next_progress_time
            with self._lock:
                if not self._cancel.is_set() and (progress.stage != stage or time.monotonic() >= next_progress_time):
                    stage, next_progress_time = progress.stage, time.monotonic() + _PROGRESS_INTERVAL_SECONDS
                    self._downloads[candidate.name] = Download(candidate, DownloadState.RUNNING, progress)
                    self._on_changed(None)

        try:
            return Download(
                candidate, DownloadState.DONE, path=download.pull(str(candidate.name), on_progress, self._cancel)
            )
        except Cancelled:
            return None
        except Exception as error:
            if not isinstance(error, EngineError):
                _log.error("Unexpected error", exc_info=error)
            return Download(
                candidate,
                DownloadState.FAILED,
                _get_staged_progress(candidate),
                str(error),
                isinstance(error, TokenRequiredError),
            )

    def _set_download(self, on_changed: Download) -> None:
        self._downloads[on_changed.candidate.name] = on_changed
        self._save()
        self._on_changed(on_changed)

    def _save(self) -> None:
        unfinished = [each for each in self._downloads.values() if each.state is not DownloadState.DONE]
        try:
            self._store.write([(each.candidate, each.is_active) for each in unfinished])
        except EngineError as error:
            # The download itself can go on, and its staging directory will still show it after a restart.
            _log.warning("%s", error)


def _get_staged_progress(candidate: DownloadCandidate) -> Progress:
    transfer = Transfer(staging.get_staged_bytes(candidate.name), candidate.download_bytes)
    return Progress("Starting", transfer.fraction, transfer)
