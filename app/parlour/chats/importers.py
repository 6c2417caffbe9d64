"""Adds the chats of Parlour's JSON export, or of ChatGPT's `conversations.json`, to the store."""

import json
import math
import re
import time
import uuid
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from parlour.chats import chatgpt, exporters
from parlour.chats.database import StoreError
from parlour.chats.records import ChatTree, replace_lone_surrogates
from parlour.chats.store import ChatStore

MAX_FILE_BYTES = 1 << 30
_MAX_INTEGER = 2**63 - 1
_MAX_TIMESTAMP = 2.0**34
_TRANSACTION_SECONDS = 0.02
_PAUSE_SECONDS = 0.002
_SNIFFED_BYTES = 4096
_EXPORT_SIGNATURE = re.compile(rb'"format"\s*:\s*"parlour-chats"|"create_time".*"mapping"\s*:', re.DOTALL)
_CHAT_ID = re.compile("[0-9a-f]{32}")


@dataclass
class ImportResult:
    """The counts of an import."""

    added_count: int = 0
    duplicate_count: int = 0
    skipped: Counter[str] = field(default_factory=Counter)

    def __str__(self) -> str:
        sentences = [f"Imported {self.added_count:,} {'chat' if self.added_count == 1 else 'chats'}."]
        if self.duplicate_count:
            sentences.append(f"{self.duplicate_count:,} {'was' if self.duplicate_count == 1 else 'were'} here already.")
        if self.skipped:
            sentences.append(f"Left out: {', '.join(f'{kind} ({count:,})' for kind, count in self.skipped.items())}.")
        return " ".join(sentences)


def import_file(store: ChatStore, path: Path) -> ImportResult:
    """Import a file. It is checked in full first, so a bad one raises `StoreError` and changes nothing."""
    result = ImportResult()
    try:
        trees = _read_trees(path, result.skipped)
    except OSError as error:
        raise StoreError(f"{path} cannot be read: {error.strerror}.") from error
    except (json.JSONDecodeError, UnicodeError) as error:
        advice = "Unpack it, and choose conversations.json" if path.suffix.lower() == ".zip" else str(error)
        raise StoreError(f"{path.name} is not a JSON file. {advice}.") from error
    except RecursionError as error:
        raise StoreError(f"{path.name} cannot be imported: it is nested too deeply.") from error
    except MemoryError as error:
        raise StoreError(f"{path.name} cannot be imported: there is not enough free memory.") from error
    except ValueError as error:
        raise StoreError(f"{path.name} cannot be imported: {error}.") from error
    return merge_chats(store, trees, result)


def merge_chats(store: ChatStore, trees: Iterable[ChatTree], result: ImportResult) -> ImportResult:
    """Add chats. A duplicate is skipped, or is added under a new id if it has messages that the stored chat lacks."""
    deleted = set(store.list_deleted_ids())
    target_ids: dict[str, str] = {}  # where an id last went, so that many chats of one id take no longer than others
    remaining = iter(trees)
    for first in remaining:
        added = 0
        try:
            with store.transaction():
                deadline = time.monotonic() + _TRANSACTION_SECONDS
                for tree in chain([first], remaining):
                    chat_id = tree.chat.id if _CHAT_ID.fullmatch(tree.chat.id) else _derive_chat_id(tree.chat.id)
                    target_ids[chat_id], is_duplicate = _find_target_id(
                        tree, target_ids.get(chat_id, chat_id), store, deleted
                    )
                    if is_duplicate:
                        result.duplicate_count += 1
                    else:
                        store.insert_tree(replace(tree, chat=replace(tree.chat, id=target_ids[chat_id])))
                        added += 1
                    if time.monotonic() > deadline:
                        break
        except StoreError as error:
            raise StoreError(f"{error} {result} Trying again adds the rest.") from error
        result.added_count += added
        time.sleep(_PAUSE_SECONDS)  # lets the window's own writes get the lock
    return result


def looks_like_export(path: Path) -> bool:
    """Whether `path` is probably an export, judging by its name and its first bytes."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            start = file.read(_SNIFFED_BYTES).replace(b"\0", b"")  # which also reads UTF-16 and UTF-32
    except OSError:
        return False
    return path.stem.lower().startswith("conversations") or _EXPORT_SIGNATURE.search(start) is not None


def _find_target_id(tree: ChatTree, chat_id: str, store: ChatStore, deleted: set[str]) -> tuple[str, bool]:
    """Return the first id, from `chat_id` on, that is unused or has the chat's messages, and whether it has them."""
    while (stored := store.get_chat(chat_id)) or chat_id in deleted:
        if stored and _get_message_set(tree) <= _get_message_set(store.get_tree(stored)):
            return chat_id, True
        chat_id = _derive_chat_id(chat_id)
    return chat_id, False


def _get_message_set(tree: ChatTree) -> set[tuple[object, ...]]:
    return {(message.role, message.text, message.attachments) for message in tree.messages}


def _read_trees(path: Path, skipped: Counter[str]) -> list[ChatTree]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 30} GiB")
    data = json.loads(path.read_bytes(), object_hook=_sanitize_fields)
    is_parlour_export = isinstance(data, dict) and data.get("format") == exporters.FORMAT
    if is_parlour_export and (version := data.get("version")) != exporters.VERSION:
        is_newer = isinstance(version, int) and version > exporters.VERSION
        raise ValueError("it was written by a newer Parlour. Update Parlour" if is_newer else "it has no valid version")
    entries = (
        data.get("chats") if is_parlour_export else [data] if isinstance(data, dict) and "mapping" in data else data
    )
    if not isinstance(entries, list):
        raise ValueError("it is neither an export from Parlour nor ChatGPT's conversations.json")
    trees = []
    for number, entry in enumerate(entries, start=1):
        try:
            tree = msgspec.convert(entry, ChatTree) if is_parlour_export else chatgpt.read_conversation(entry, skipped)
            _validate_tree(tree)
        except (msgspec.ValidationError, ValueError) as error:
            source = "Parlour" if is_parlour_export else "ChatGPT"
            raise ValueError(f"chat {number} is not as {source} writes it ({error})") from error
        if tree.messages:
            trees.append(tree)
        else:
            skipped["empty chats"] += 1
    return trees


def _sanitize_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Replace what JSON can hold and SQLite cannot: lone surrogates from truncated text, and out-of-range numbers."""
    for name, value in fields.items():
        if isinstance(value, str):
            fields[name] = replace_lone_surrogates(value)
        elif isinstance(value, list):
            fields[name] = [replace_lone_surrogates(item) if isinstance(item, str) else item for item in value]
        elif isinstance(value, int | float):
            fits = math.isfinite(value) if isinstance(value, float) else abs(value) <= _MAX_INTEGER
            fields[name] = value if fits else None
    return fields


def _validate_tree(tree: ChatTree) -> None:
    if not 0 <= tree.chat.updated_at <= _MAX_TIMESTAMP:
        raise ValueError(f"its date, {tree.chat.updated_at}, is not in seconds since 1970")
    if any(key != replace_lone_surrogates(key) for key in tree.files):
        raise ValueError("the key of a file has half a character")
    seen: set[int | None] = {None}
    for message in tree.messages:
        if message.parent_id not in seen or message.id in seen:
            raise ValueError(f"message {message.id} is there twice, or comes before the one it follows")
        seen.add(message.id)
        for attachment in message.attachments:
            if not (attachment.key in tree.files and tree.files[attachment.key].sections):
                raise ValueError(f"message {message.id} lacks the text of {attachment.path}")


def _derive_chat_id(text: str) -> str:
    return uuid.uuid5(uuid.NAMESPACE_OID, text).hex
