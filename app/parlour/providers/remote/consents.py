"""Stores which chats, and which documents in them, may be sent to which server.

It is separate from the chats, so that an imported chat or a preset cannot bring a consent with it.
"""

import logging
from collections.abc import Callable, Iterable

from parlour.utils.json_store import JsonFile
from parlour.utils.paths import get_data_directory
from parlour_engine.errors import EngineError

_Grants = dict[str, dict[str, list[str]]]
"""By chat id and then by address: the documents' keys."""

_log = logging.getLogger(__name__)


class ConsentStore:
    """I/O errors are only logged, so a consent that cannot be read or saved is requested again."""

    def __init__(self) -> None:
        self._file = JsonFile(get_data_directory() / "server-consents.json", _Grants)
        self._in_memory: _Grants = {}

    def get_approved_documents(self, chat_id: str, address: str) -> set[str] | None:
        """Return the keys of the documents that may be sent with the chat, or None if the chat may not be sent."""
        keys = (self._read_stored().get(chat_id, {}) | self._in_memory.get(chat_id, {})).get(address)
        return None if keys is None else set(keys)

    def grant(self, chat_id: str, address: str, documents: Iterable[str], *, persistent: bool) -> None:
        """Allow a chat and `documents` to be sent to `address`. Nothing is written unless `persistent` is set."""
        entry = {address: sorted({*(self.get_approved_documents(chat_id, address) or ()), *documents})}
        self._in_memory.setdefault(chat_id, {}).update(entry)
        if persistent:
            self._update_stored(lambda grants: grants | {chat_id: grants.get(chat_id, {}) | entry})

    def revoke_chat(self, chat_id: str) -> None:
        """Delete the consents of an erased chat."""
        self._retain(lambda chat, _: chat != chat_id)

    def revoke_server(self, address: str) -> None:
        """Delete the consents for a removed server."""
        self._retain(lambda _, server: server != address)

    def _retain(self, is_kept: Callable[[str, str], bool]) -> None:
        def filter_grants(grants: _Grants) -> _Grants:
            kept = {
                chat: {address: keys for address, keys in servers.items() if is_kept(chat, address)}
                for chat, servers in grants.items()
            }
            return {chat: servers for chat, servers in kept.items() if servers}

        self._in_memory = filter_grants(self._in_memory)
        if filter_grants(saved := self._read_stored()) != saved:
            self._update_stored(filter_grants)

    def _read_stored(self) -> _Grants:
        try:
            return self._file.read()
        except EngineError as error:
            _log.warning("%s", error)
            return {}

    def _update_stored(self, change: Callable[[_Grants], _Grants]) -> None:
        try:
            self._file.update(change)
        except EngineError as error:
            _log.warning("%s", error)
