"""The thread for slow work on the saved chats: search, backups, erasing, import and export.

Public methods return a future at once, which fails with `StoreError`. Private methods run on the worker's thread.
"""

import sqlite3
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import closing
from datetime import date
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from parlour.chats import exporters, importers
from parlour.chats.backups import Backup, BackupStore
from parlour.chats.database import StoreError, connect, format_cause, is_corruption
from parlour.chats.search import SearchHit, SearchIndex, delete_index
from parlour.chats.store import ChatStore
from parlour.utils.tasks import SerialWorker


class ChatMaintenanceWorker:
    """Has a connection of its own to the store at `path`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._index_path = path.with_name("search.sqlite")
        self.backups = BackupStore(path.with_name("backups"))
        self._is_closing = threading.Event()
        self._has_imported = False
        self._worker = SerialWorker("maintenance")

    def search(self, query: str) -> Future[list[SearchHit]]:
        """Search every saved chat."""

        def search() -> list[SearchHit]:
            self._index.update(self._is_closing.is_set)
            return self._index.search(query)

        return self._submit(lambda: self._retry_with_rebuilt_index(search))

    def update_index_and_backup(self) -> Future[None]:
        """Update the search index, and make today's backup if there is none."""

        def update() -> None:
            if not any(backup.day == date.today() for backup in self.backups.list_backups()):
                self._back_up()
            self._update_index()

        return self._submit(update)

    def erase_chats(self, chat_ids: Sequence[str]) -> Future[None]:
        """Erase chats from the backups, the store, its journal and the search index.

        With no ids, the journal is still purged.
        """

        def erase() -> None:
            # The store comes second, so that after a crash it still says what is to be erased.
            self.backups.erase_chats(chat_ids)
            self._store.erase_chats(chat_ids)
            self._update_index()

        return self._submit(erase)

    def reset_index(self) -> Future[None]:
        """Drop the index of a store that has been replaced, before any other work."""
        return self._submit(lambda: delete_index(self._index_path))

    def import_file(self, path: Path) -> Future[importers.ImportResult]:
        """Add the chats of an export."""
        self._has_imported = True
        return self._submit(lambda: importers.import_file(self._store, path))

    def restore_backup(self, backup: Backup) -> Future[importers.ImportResult]:
        """Add the chats and presets of a backup. Nothing that is in the store is lost."""

        def restore() -> importers.ImportResult:
            with self.backups.open_backup(backup) as old:
                known = {preset.name: preset.is_default for preset in self._store.list_presets()}
                for preset in old.list_presets():
                    if preset.name not in known:
                        self._store.save_preset(replace(preset, is_default=False) if any(known.values()) else preset)
                return importers.merge_chats(self._store, map(old.get_tree, old.list_chats()), importers.ImportResult())

        self._has_imported = True
        return self._submit(restore)

    def export_all(self, path: Path) -> Future[None]:
        """Write every saved chat as JSON."""
        return self._submit(
            lambda: exporters.write_export(
                path, exporters.encode_json(map(self._store.get_tree, self._store.list_chats()))
            )
        )

    def close(self, *, has_changed: bool) -> None:
        """Finish the queued work, except for indexing, and update today's backup if the store has changed."""
        self._is_closing.set()
        if has_changed or self._has_imported:
            self._submit(self._back_up)
        self._submit(self._close_connections)
        self._worker.shutdown()

    @cached_property
    def _store(self) -> ChatStore:
        return ChatStore(connect(self._path, check=False))

    @cached_property
    def _index(self) -> SearchIndex:
        return SearchIndex(self._index_path, self._store.connection)

    def _submit[Result](self, work: Callable[[], Result]) -> Future[Result]:
        def run() -> Result:
            try:
                return work()
            except (OSError, sqlite3.Error) as error:
                raise StoreError(f"The search index or a backup cannot be kept up: {format_cause(error)}") from error

        return self._worker.submit(run)

    def _back_up(self) -> None:
        # An empty store may have replaced a corrupt one, whose backups must not be rotated out.
        if self._store.list_chats():
            self.backups.create_backup(self._store.connection, date.today())

    def _update_index(self) -> None:
        self._retry_with_rebuilt_index(lambda: self._index.update(self._is_closing.is_set))

    def _retry_with_rebuilt_index[Result](self, work: Callable[[], Result]) -> Result:
        try:
            return work()
        except sqlite3.DatabaseError as error:
            if not is_corruption(error):
                raise
        self._index.delete()
        return work()

    def _close_connections(self) -> None:
        with closing(self._store):
            self._index.close()
