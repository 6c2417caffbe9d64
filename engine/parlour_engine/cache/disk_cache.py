"""The automatic disk cache. It writes in the background, and whatever goes wrong with it costs only speed."""

import logging
import os
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Self

from parlour_engine.cache.page_files import PageFiles, wipe
from parlour_engine.errors import EngineError

DEFAULT_SIZE_LIMIT = 4 << 30
LOCK_TIMEOUT_SECONDS = 1.0
PAUSE_SECONDS = 30
"""How long writes are dropped once another process has held the index for too long."""
CLEANUP_INTERVAL_SECONDS = 3600
LOCKED = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED}
NON_CORRUPTION_ERRORS = LOCKED | {
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_READONLY,
}

log = logging.getLogger(__name__)


class DiskCache:
    """A folder of KV pages that outlive the process. Several models and processes can share one."""

    def __init__(self, folder: str | os.PathLike[str], size_limit_bytes: int = DEFAULT_SIZE_LIMIT) -> None:
        self.folder = Path(folder)
        self.size_limit_bytes = size_limit_bytes
        self._has_warned = False
        self._paused_until = 0.0
        self._next_cleanup = 0.0
        self._writer: ThreadPoolExecutor | None = ThreadPoolExecutor(1, "parlour-cache")
        self.submit_task(lambda _: None)  # the first job tidies

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def size_bytes(self) -> int:
        """What the pages written so far take up."""
        return self.try_run(PageFiles.size_bytes) or 0

    def forget(self, owner: str) -> None:
        """Delete the pages that only this chat used. If the index cannot say which they are, all pages go."""

        def forget(files: PageFiles) -> bool:
            files.forget(owner)
            return True

        self.flush()
        if not self.try_run(forget):
            self.clear()

    def clear(self) -> None:
        """Delete every page. Unlike a failed write, a failure here leaves conversations behind, so it is an error."""
        self.flush()
        try:
            wipe(self.folder)
        except OSError as error:
            raise EngineError(f"Cached text could not be deleted ({error}). Delete {self.folder} by hand.") from error

    def flush(self) -> None:
        """Wait for the jobs asked for so far."""
        if last := self.submit_task(lambda _: None):
            last.result()

    def close(self) -> None:
        """Finish writing."""
        if self._writer:
            self._writer.shutdown()
            self._writer = None

    def submit_task(self, job: Callable[[PageFiles], None]) -> Future[None] | None:
        """Attempt a job in the background, after those asked for before it."""
        return self._writer.submit(self._in_background, job) if self._writer else None

    def try_run[Result](
        self, job: Callable[[PageFiles], Result], timeout_seconds: float = LOCK_TIMEOUT_SECONDS
    ) -> Result | None:
        """Run a job on this thread. An error gives None."""
        try:
            with closing(PageFiles(self.folder, timeout_seconds)) as files:
                return job(files)
        except Exception as error:  # a damaged index can surface as almost any error
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in LOCKED and timeout_seconds >= LOCK_TIMEOUT_SECONDS:
                self._paused_until = time.monotonic() + PAUSE_SECONDS
            elif code not in NON_CORRUPTION_ERRORS and not isinstance(error, OSError | EngineError):
                with suppress(OSError):
                    wipe(self.folder)
            level = logging.DEBUG if self._has_warned else logging.WARNING
            log.log(level, "The disk cache in %s failed, so prompts may be read again: %s", self.folder, error)
            self._has_warned = True
            return None

    def _in_background(self, job: Callable[[PageFiles], None]) -> None:
        if time.time() >= self._next_cleanup:
            self._next_cleanup = time.time() + CLEANUP_INTERVAL_SECONDS
            self.try_run(PageFiles.clean_up)
        if time.monotonic() >= self._paused_until:
            self.try_run(job)
