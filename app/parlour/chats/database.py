"""Opens the chat database, migrates its schema, and quarantines a corrupt file."""

import errno
import sqlite3
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

MIGRATIONS = (
    """
    CREATE TABLE chats (
        id TEXT PRIMARY KEY,
        title TEXT NOT NULL,
        title_is_final INTEGER NOT NULL DEFAULT 0,
        updated_at REAL NOT NULL
    );
    CREATE TABLE messages (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        chat_id TEXT NOT NULL REFERENCES chats ON DELETE CASCADE,
        parent_id INTEGER REFERENCES messages,
        chosen INTEGER NOT NULL, -- among siblings, the highest is the one shown
        role TEXT NOT NULL,
        text TEXT NOT NULL,
        status TEXT NOT NULL,
        created_at REAL NOT NULL,
        model TEXT,
        error TEXT,
        dropped_messages INTEGER,
        tokens_per_second REAL,
        first_token_seconds REAL,
        reused_tokens INTEGER
    );
    CREATE INDEX messages_by_chat ON messages (chat_id, chosen);
    CREATE INDEX messages_by_parent ON messages (parent_id);
    """,
    """
    ALTER TABLE chats ADD is_pinned INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE chats ADD is_deleted INTEGER NOT NULL DEFAULT 0; -- hidden, until it is restored or erased
    ALTER TABLE chats ADD options TEXT NOT NULL DEFAULT '{}';
    ALTER TABLE messages ADD reasoning TEXT NOT NULL DEFAULT '';
    ALTER TABLE messages ADD reasoning_seconds REAL NOT NULL DEFAULT 0;
    ALTER TABLE messages ADD context_used INTEGER;
    ALTER TABLE messages ADD context_length INTEGER;
    ALTER TABLE messages ADD remedy TEXT;
    ALTER TABLE messages ADD material TEXT;
    CREATE TABLE files (
        chat_id TEXT NOT NULL REFERENCES chats ON DELETE CASCADE,
        key TEXT NOT NULL,
        content TEXT NOT NULL,
        PRIMARY KEY (chat_id, key)
    );
    CREATE TABLE drafts (chat_id TEXT PRIMARY KEY, stack TEXT NOT NULL);
    CREATE TABLE presets (name TEXT PRIMARY KEY, options TEXT NOT NULL, is_default INTEGER NOT NULL);

    -- Each message's latest change, from which the search index catches up.
    CREATE TABLE changes (number INTEGER PRIMARY KEY AUTOINCREMENT, message_id INTEGER NOT NULL UNIQUE);
    INSERT INTO changes (message_id) SELECT id FROM messages;
    CREATE TRIGGER message_added AFTER INSERT ON messages BEGIN
        INSERT INTO changes (message_id) VALUES (new.id);
    END;
    CREATE TRIGGER message_changed AFTER UPDATE OF text ON messages BEGIN
        DELETE FROM changes WHERE message_id = new.id;
        INSERT INTO changes (message_id) VALUES (new.id);
    END;
    CREATE TRIGGER message_removed AFTER DELETE ON messages BEGIN
        DELETE FROM changes WHERE message_id = old.id;
        INSERT INTO changes (message_id) VALUES (old.id);
    END;
    """,
)
"""Script N takes the schema from version N to N + 1. Add new scripts; never change a released one."""

SECURE_DELETE_PRAGMAS = "PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;"
"""Deleted text is overwritten, and none goes to the system's temporary directory."""

# Without `fullfsync`, macOS leaves a commit in the drive's cache. The journal would keep the size of its largest write.
_JOURNAL_PRAGMAS = "PRAGMA journal_mode = WAL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 8000000;"
_CORRUPTION_CODES = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_WRITE_ERROR_CODES = (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN)


class StoreError(Exception):
    """The chats cannot be read or written. The message can be shown unchanged."""


class CorruptStoreError(StoreError):
    """The file is not a valid database."""


def connect(path: Path, migrations: Sequence[str] = MIGRATIONS, *, check: bool = True) -> sqlite3.Connection:
    """Open or create the database, private to the user, and migrate its schema.

    With `check`, the whole file is read to detect corruption.
    """
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # SQLite gives its journal files the mode of the database.
        # Opening and closing a file that exists could drop the locks of this process's other connections.
        if not path.exists():
            path.touch(mode=0o600)
        with ExitStack() as on_failure:
            connection = sqlite3.connect(path)
            on_failure.callback(connection.close)
            _prepare_connection(connection, path, migrations, check)
            on_failure.pop_all()
    except (OSError, sqlite3.OperationalError) as error:
        raise StoreError(f"The chats in {path} cannot be opened: {format_cause(error)}") from error
    except sqlite3.DatabaseError as error:
        raise CorruptStoreError(f"The chats in {path} are damaged.") from error
    return connection


def connect_in_memory() -> sqlite3.Connection:
    """An empty database that never touches the disk."""
    connection = sqlite3.connect(":memory:")
    _migrate(connection, MIGRATIONS, 0)
    return connection


def is_valid(connection: sqlite3.Connection) -> bool:
    """Run SQLite's integrity check, which reads the whole file."""
    return bool(connection.execute("PRAGMA quick_check(1)").fetchone() == ("ok",))


def erase_chats(connection: sqlite3.Connection, chat_ids: Sequence[str]) -> None:
    """Delete chats, and vacuum the file if it had any of them.

    `secure_delete` misses the copies that rows leave when they move between pages. A chat's own row is emptied first
    and deleted last, so that the erasure can resume after a crash.
    """
    rows = [(chat_id,) for chat_id in chat_ids]
    with connection:
        clear_statement = "UPDATE chats SET title = '', options = '{}', is_deleted = 1 WHERE id = ?"
        has_any = connection.executemany(clear_statement, rows).rowcount > 0
        for table in ("messages", "files", "drafts"):
            connection.executemany(f"DELETE FROM {table} WHERE chat_id = ?", rows)
    if has_any:
        connection.execute("VACUUM")
        with connection:
            connection.executemany("DELETE FROM chats WHERE id = ?", rows)


def is_corruption(error: sqlite3.Error) -> bool:
    """Whether `error` is caused by the file's contents, rather than by the disk or a lock."""
    return _get_error_code(error) in _CORRUPTION_CODES


def format_cause(error: sqlite3.Error | OSError) -> str:
    """Return the end of an error sentence: the cause, and a fix if there is one."""
    if _get_error_code(error) == sqlite3.SQLITE_FULL or getattr(error, "errno", None) == errno.ENOSPC:
        return "the disk is full. Free some space."
    if _get_error_code(error) in _WRITE_ERROR_CODES:
        return f"{error}. Check that the disk has free space and can be written to."
    return f"{error}."


def quarantine_database(path: Path) -> Path:
    """Rename a corrupt database and its journal files, and return the new path."""
    quarantined = path.with_stem(f"{path.stem}-damaged-{time.strftime('%Y%m%d-%H%M%S')}")
    for suffix in ("", "-wal", "-shm"):
        part = path.with_name(path.name + suffix)
        if part.exists():
            part.rename(quarantined.with_name(quarantined.name + suffix))
    return quarantined


def _get_error_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF  # the higher bits are detail


def _prepare_connection(connection: sqlite3.Connection, path: Path, migrations: Sequence[str], check: bool) -> None:
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > len(migrations):
        raise StoreError(f"The chats in {path} were saved by a newer Parlour. Update Parlour to open them.")
    if check and not is_valid(connection):
        raise sqlite3.DatabaseError("the integrity check failed")
    connection.executescript(_JOURNAL_PRAGMAS + "PRAGMA synchronous = FULL")
    _migrate(connection, migrations, version)


def _migrate(connection: sqlite3.Connection, migrations: Sequence[str], version: int) -> None:
    connection.executescript(SECURE_DELETE_PRAGMAS + "PRAGMA foreign_keys = ON")
    if scripts := migrations[version:]:
        connection.executescript(
            f"BEGIN IMMEDIATE; {';'.join(scripts)}; PRAGMA user_version = {len(migrations)}; COMMIT;"
        )
