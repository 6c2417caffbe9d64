"""An index's SQLite file. All its contents can be rebuilt, so a corrupt one is replaced."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from parlour.utils.paths import DISK_SPACE_ADVICE
from parlour_engine import EngineError

_BUSY_TIMEOUT_SECONDS = 30
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_DISK_ERROR_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN)

# Ids are never used twice, so a reader that holds some chunks can tell which are new.
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON;
PRAGMA temp_store = MEMORY;
CREATE TABLE IF NOT EXISTS files (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    path BLOB NOT NULL UNIQUE,
    stamp TEXT NOT NULL,
    passages INTEGER NOT NULL DEFAULT 0,
    is_done INTEGER NOT NULL DEFAULT 0,
    problem TEXT NOT NULL DEFAULT ''
);
CREATE TABLE IF NOT EXISTS passages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    file INTEGER NOT NULL,
    page INTEGER,
    vector BLOB NOT NULL,
    text TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS passages_by_file ON passages (file);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (
    text, tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* M* Co'"
);
"""


class CorruptIndexError(EngineError):
    """The index has been emptied, and the next update builds it again."""


class IndexDatabase:
    """One connection, behind a lock. Processes may share the file. With no path it is in memory."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._is_closed = False
        self.reset_count = 0
        """How often the file was replaced, which invalidates its ids."""

    @contextmanager
    def transaction(self, *, writing: bool = False) -> Iterator[sqlite3.Connection]:
        """Run the block atomically. Failures are raised as `EngineError`."""
        with self._lock:
            if self._is_closed:
                raise EngineError("The index of these documents is closed.")
            try:
                with self._connect() as connection:
                    connection.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                    yield connection
            except (sqlite3.Error, OSError) as error:
                if _code(error) not in _CORRUPTION_CODES:
                    raise self._build_error(error) from error
                self._disconnect()
                self.reset_count += 1
                if self._path:
                    delete_database(self._path)
                raise CorruptIndexError(
                    "The index of these documents was damaged, and is being built again."
                ) from error

    def close(self) -> None:
        """Close the file permanently."""
        with self._lock:
            self._is_closed = True
            self._disconnect()

    def _build_error(self, error: sqlite3.Error | OSError) -> EngineError:
        cause = error.strerror if isinstance(error, OSError) else error
        if self._path is None:
            return EngineError(f"The documents cannot be indexed: {cause}.")
        # SQLite reports some full disks as mere I/O errors.
        is_disk = isinstance(error, OSError) or _code(error) in _DISK_ERROR_CODES
        advice = DISK_SPACE_ADVICE if is_disk else "Try again."
        return EngineError(f"The document index in {self._path.parent} cannot be used: {cause}. {advice}")

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            if self._path:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._path.touch(mode=0o600)
            self._connection = sqlite3.connect(
                self._path or ":memory:", timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
            )
            try:
                self._connection.executescript(_SCHEMA)
            except BaseException:
                self._disconnect()
                raise
        return self._connection

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def delete_database(path: Path) -> None:
    """Delete the file and its journal."""
    for suffix in ("-wal", "-shm", ""):
        path.with_name(path.name + suffix).unlink(missing_ok=True)
