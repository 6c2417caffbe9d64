"""Rolling copies of the chat database, one a day."""

import shutil
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from parlour.chats.database import (
    SECURE_DELETE_PRAGMAS,
    CorruptStoreError,
    connect,
    erase_chats,
    is_corruption,
    is_valid,
)
from parlour.chats.store import ChatStore
from parlour_engine.files.atomic_write import PENDING_SUFFIX, atomic_write

MAX_BACKUPS = 7


@dataclass(frozen=True)
class Backup:
    """A copy of the chats as they last were on `day`."""

    path: Path
    day: date


class BackupStore:
    """A directory of backups. They hold no drafts, and an erased chat is removed from them at once."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def list_backups(self) -> list[Backup]:
        """The latest first."""
        backups = []
        for path in sorted(self.directory.glob("chats-*.sqlite"), reverse=True):
            with suppress(ValueError):
                backups.append(Backup(path, date.fromisoformat(path.stem.removeprefix("chats-")[:10])))
        return backups

    def find_latest_valid(self) -> Backup | None:
        """Return the latest backup that passes the integrity check."""
        for backup in self.list_backups():
            with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(backup.path)) as copy:
                if is_valid(copy) and copy.execute("SELECT 1 FROM chats").fetchone():
                    return backup
        return None

    def create_backup(self, database: sqlite3.Connection, day: date) -> None:
        """Write the backup of `day`, replacing an earlier one of that day, and delete the oldest."""
        self.directory.mkdir(mode=0o700, exist_ok=True)
        self._delete_temporary_files()
        path = self.directory / f"chats-{day}.sqlite"
        with atomic_write(path, private=True) as pending, closing(sqlite3.connect(pending)) as copy:
            database.backup(copy)
            copy.executescript(f"PRAGMA journal_mode = DELETE; {SECURE_DELETE_PRAGMAS} DELETE FROM drafts")
            if not is_valid(copy):
                raise sqlite3.DatabaseError("the database is damaged")
        for backup in self.list_backups()[MAX_BACKUPS:]:
            backup.path.unlink()

    @contextmanager
    def open_backup(self, backup: Backup) -> Iterator[ChatStore]:
        """Read a backup, through a copy that can be migrated."""
        scratch = self.directory / f".restoring{PENDING_SUFFIX}"
        try:
            shutil.copy(backup.path, scratch)
            with closing(ChatStore(connect(scratch))) as store:
                yield store
        except CorruptStoreError as error:
            raise CorruptStoreError(f"The backup {backup.path} is damaged. Try another day's.") from error
        finally:
            self._delete_temporary_files()

    def preserve_latest(self) -> None:
        """Rename the latest valid backup so that today's cannot replace it. Call it when the store has been lost."""
        if backup := self.find_latest_valid():
            backup.path.rename(backup.path.with_name(f"chats-{backup.day}-{time.time_ns()}.sqlite"))

    def erase_chats(self, chat_ids: Sequence[str]) -> None:
        """Erase chats from every backup. A backup that is too corrupt for that is deleted."""
        self._delete_temporary_files()
        for backup in self.list_backups() if chat_ids else ():
            try:
                with closing(sqlite3.connect(backup.path)) as copy:
                    copy.executescript(SECURE_DELETE_PRAGMAS)
                    erase_chats(copy, chat_ids)
            except sqlite3.DatabaseError as error:
                if not is_corruption(error):
                    raise
                backup.path.unlink()

    def _delete_temporary_files(self) -> None:
        for temporary_file in self.directory.glob(f".*{PENDING_SUFFIX}*"):
            temporary_file.unlink()
