"""Routes each chat to the persistent store, or to the in-memory one for temporary chats."""

import os
import uuid
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from parlour.chats.backups import Backup
from parlour.chats.database import CorruptStoreError, connect, connect_in_memory, quarantine_database
from parlour.chats.maintenance import ChatMaintenanceWorker
from parlour.chats.records import Chat, ChatOptions
from parlour.chats.store import ChatStore

_TEMPORARY_PREFIX = "temporary-"
NEW_CHAT_ID = "new"
"""The id of a chat until its first message is sent."""
NEW_TEMPORARY_CHAT_ID = _TEMPORARY_PREFIX + NEW_CHAT_ID


def is_temporary(chat_id: str) -> bool:
    """Whether a chat must stay off the disk."""
    return chat_id.startswith(_TEMPORARY_PREFIX)


def is_new(chat_id: str) -> bool:
    """Whether a chat has yet to be created."""
    return chat_id in (NEW_CHAT_ID, NEW_TEMPORARY_CHAT_ID)


def get_new_chat_id(chat_id: str) -> str:
    """Return the id for a new chat that is temporary if `chat_id` is."""
    return NEW_TEMPORARY_CHAT_ID if is_temporary(chat_id) else NEW_CHAT_ID


def assign_chat_id(chat_id: str) -> str:
    """Return a unique id for a new chat, or `chat_id` if the chat exists."""
    return _TEMPORARY_PREFIX * is_temporary(chat_id) + uuid.uuid4().hex if is_new(chat_id) else chat_id


@dataclass(frozen=True)
class StoreCorruption:
    """The store was unreadable, so it was quarantined and replaced by an empty one."""

    quarantined_path: Path
    backup: Backup | None


class ChatRepository:
    """Use it from one thread, and close it. Its methods raise `StoreError`."""

    def __init__(self, directory: Path) -> None:
        path = directory / "chats.sqlite"
        self.maintenance = ChatMaintenanceWorker(path)
        self.corruption: StoreCorruption | None = None
        try:
            if not os.path.exists(path):  # noqa: PTH110  (never raises)
                self.maintenance.backups.preserve_latest()
                self.maintenance.reset_index()
            elif not path.stat().st_size and self.maintenance.backups.find_latest_valid():
                raise CorruptStoreError(f"{path} is empty.")  # which SQLite takes for a new database
            connection = connect(path)
        except CorruptStoreError:
            self.maintenance.backups.preserve_latest()
            self.corruption = StoreCorruption(quarantine_database(path), self.maintenance.backups.find_latest_valid())
            connection = connect(path)
            self.maintenance.reset_index()
        self.persistent_store = ChatStore(connection)
        self._temporary_store = ChatStore(connect_in_memory())
        self._new_options: dict[str, ChatOptions] = {}
        """Of the chats that have yet to be created."""

    def close(self) -> None:
        """Finish the maintenance work, back up any changes, and close the stores."""
        self.maintenance.close(has_changed=self.persistent_store.connection.total_changes > 0)
        self._temporary_store.close()
        self.persistent_store.close()

    def get_store(self, chat_id: str) -> ChatStore:
        """Return the store that holds a chat and its drafts."""
        return self._temporary_store if is_temporary(chat_id) else self.persistent_store

    def list_chats(self) -> list[Chat]:
        """The temporary chats and then the saved ones, each with the latest first."""
        return self._temporary_store.list_chats() + self.persistent_store.list_chats()

    def get_options(self, chat_id: str) -> ChatOptions:
        """Return a chat's options. A new chat starts with the default preset."""
        if options := self._new_options.get(chat_id) or self.get_store(chat_id).get_options(chat_id):
            return options
        return next(
            (preset.options for preset in self.persistent_store.list_presets() if preset.is_default), ChatOptions()
        )

    def set_options(self, chat_id: str, options: ChatOptions) -> None:
        """Replace a chat's options. Those of a new chat are held in memory."""
        if is_new(chat_id):
            self._new_options[chat_id] = options
        else:
            self.get_store(chat_id).set_options(chat_id, options)

    def reset_options(self, new_id: str) -> None:
        """Make the next new chat start with the default preset again."""
        self._new_options.pop(new_id, None)

    def list_deleted_ids(self) -> list[str]:
        """The chats that were deleted, and have yet to be erased."""
        return self._temporary_store.list_deleted_ids() + self.persistent_store.list_deleted_ids()

    def erase_chats(self, chat_ids: list[str]) -> Future[None]:
        """Erase deleted chats permanently."""
        self._temporary_store.erase_chats(list(filter(is_temporary, chat_ids)))
        return self.maintenance.erase_chats([chat_id for chat_id in chat_ids if not is_temporary(chat_id)])
