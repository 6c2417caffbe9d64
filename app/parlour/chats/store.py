"""Reads and writes chats. Every change is on disk when its call returns."""

import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from parlour.chats.database import StoreError, erase_chats, format_cause
from parlour.chats.records import (
    AttachmentText,
    Chat,
    ChatOptions,
    ChatTree,
    Draft,
    GenerationMetrics,
    Message,
    Preset,
    RecoveryAction,
    RetrievalContext,
    Role,
    Status,
    Turn,
    replace_lone_surrogates,
)

# Each field of `Message` is the column of that name, except that `cost` has a column for each of its own fields.
_METRICS_COLUMNS = GenerationMetrics.__struct_fields__
_COLUMNS = (*(name for name in Message.__struct_fields__ if name != "cost"), *_METRICS_COLUMNS)
_MUTABLE_COLUMNS = [name for name in _COLUMNS if name not in ("id", "chat_id", "parent_id", "role")]
_CHAT_COLUMNS = Chat.__struct_fields__
_ROLES = {role.value: role for role in Role}
_STATUSES = {status.value: status for status in Status}
_NEXT_RANK = "(SELECT coalesce(max(chosen), 0) + 1 FROM messages WHERE chat_id = :chat_id)"
_INSERT = f"INSERT INTO messages (chosen, {', '.join(_COLUMNS)}) VALUES (:chosen, :{', :'.join(_COLUMNS)}) RETURNING id"
_UPDATE = f"UPDATE messages SET {', '.join(f'{name} = :{name}' for name in _MUTABLE_COLUMNS)} WHERE id = :id"
_INSERT_CHAT = (
    f"INSERT INTO chats (options, {', '.join(_CHAT_COLUMNS)}) VALUES (:options, :{', :'.join(_CHAT_COLUMNS)})"
)
_SELECT_CHATS = f"SELECT {', '.join(_CHAT_COLUMNS)} FROM chats WHERE NOT is_deleted"

_SELECT_BRANCH = f"""
    WITH RECURSIVE line(id) AS (VALUES (:id) UNION ALL SELECT parent_id FROM messages JOIN line USING (id))
    UPDATE messages SET chosen = {_NEXT_RANK} WHERE id IN line AND EXISTS (
        SELECT 1 FROM messages AS sibling INDEXED BY messages_by_parent
        WHERE sibling.parent_id IS messages.parent_id AND sibling.chat_id = :chat_id
            AND sibling.chosen > messages.chosen
    )
"""
_DROP_UNUSED_FILES = """
    DELETE FROM files WHERE chat_id = :chat_id AND key NOT IN (
        SELECT json_extract(value, '$.key') FROM messages, json_each(material, '$.attachments') WHERE chat_id = :chat_id
    )
"""
_DROP_EMPTY_CHAT = "DELETE FROM chats WHERE id = ? AND NOT EXISTS (SELECT 1 FROM messages WHERE chat_id = ?)"

# Before 3.51.3, SQLite can lose commits if one connection checkpoints while another writes (its "WAL-reset bug").
_WRITE_LOCK = threading.RLock()


class ChatStore:
    """The chats in one database. Use it from one thread. Its methods raise `StoreError`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    def close(self) -> None:
        """Close the connection."""
        self.connection.close()

    @contextmanager
    def transaction(self, *, skip_sync: bool = False) -> Iterator[sqlite3.Connection]:
        """Commit the block's changes atomically. A nested transaction joins the outer one.

        With `skip_sync`, the commit survives a crash of the program but does not wait for fsync.
        """
        with _as_store_error("saved"), _WRITE_LOCK:
            if self.connection.in_transaction:
                yield self.connection
                return
            self.connection.execute(f"PRAGMA synchronous = {'NORMAL' if skip_sync else 'FULL'}")
            with self.connection:
                yield self.connection.execute("BEGIN IMMEDIATE").connection

    def list_chats(self) -> list[Chat]:
        """Every chat, the most recently written first."""
        return [_decode_chat(row) for row in self._read(f"{_SELECT_CHATS} ORDER BY updated_at DESC, rowid DESC")]

    def get_chat(self, chat_id: str) -> Chat | None:
        """One chat, if it exists."""
        return next((_decode_chat(row) for row in self._read(f"{_SELECT_CHATS} AND id = ?", chat_id)), None)

    def rename_chat(self, chat_id: str, title: str) -> None:
        """Give a chat its final title."""
        self._write("UPDATE chats SET title = ?, title_is_final = 1 WHERE id = ?", title, chat_id)

    def set_pinned(self, chat_id: str, is_pinned: bool) -> None:
        """Keep a chat at the top of the list, or stop doing so."""
        self._write("UPDATE chats SET is_pinned = ? WHERE id = ?", is_pinned, chat_id)

    def get_options(self, chat_id: str) -> ChatOptions | None:
        """Return a chat's options, or None if it does not exist."""
        rows = self._read("SELECT options FROM chats WHERE id = ?", chat_id)
        return msgspec.json.decode(rows[0][0], type=ChatOptions) if rows else None

    def set_options(self, chat_id: str, options: ChatOptions) -> None:
        """Replace a chat's options."""
        self._write("UPDATE chats SET options = ? WHERE id = ?", _encode_options(options), chat_id, skip_sync=True)

    def mark_deleted(self, chat_id: str, is_deleted: bool) -> None:
        """Hide a chat until it is erased, or restore it."""
        self._write("UPDATE chats SET is_deleted = ? WHERE id = ?", is_deleted, chat_id)

    def list_deleted_ids(self) -> list[str]:
        """Return the ids of the chats that are marked as deleted."""
        return [chat_id for (chat_id,) in self._read("SELECT id FROM chats WHERE is_deleted")]

    def erase_chats(self, chat_ids: Sequence[str]) -> None:
        """Remove chats, and leave no text that was ever deleted in the journal or the file."""
        with _as_store_error("saved"), _WRITE_LOCK:
            erase_chats(self.connection, chat_ids)
            self.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def add_message(
        self,
        chat_id: str,
        parent_id: int | None,
        role: Role,
        text: str,
        status: Status,
        context: RetrievalContext | None = None,
        files: Mapping[str, AttachmentText] | None = None,
    ) -> Message:
        """Add a message with the text of its new attachments, and select it among its siblings."""
        message = Message(0, chat_id, parent_id, role, text, status, time.time(), material=context)
        with self.transaction() as database:
            _insert_files(database, chat_id, files or {})
            database.execute("UPDATE chats SET updated_at = ? WHERE id = ?", (message.created_at, chat_id))
            (chosen,) = database.execute(f"SELECT {_NEXT_RANK}", {"chat_id": chat_id}).fetchone()
            return replace(message, id=_insert_message(database, message, chosen))

    def update_message(self, reply: Message) -> None:
        """Save a reply's current text, status and metrics."""
        with self.transaction(skip_sync=reply.status is Status.INTERRUPTED) as database:
            database.execute(_UPDATE, _encode_message(reply))

    def set_retrieval_context(self, message_id: int, context: RetrievalContext) -> None:
        """Save the chunks that were retrieved for a message."""
        self._write("UPDATE messages SET material = ? WHERE id = ?", _encode_json(context), message_id)

    def list_attachment_keys(self, chat_id: str) -> set[str]:
        """Return the keys of the attachments whose text the chat stores."""
        return {key for (key,) in self._read("SELECT key FROM files WHERE chat_id = ?", chat_id)}

    def get_attachment_text(self, chat_id: str, key: str) -> AttachmentText:
        """Return the stored text of an attachment."""
        rows = self._read("SELECT content FROM files WHERE chat_id = ? AND key = ?", chat_id, key)
        return msgspec.json.decode(rows[0][0], type=AttachmentText)

    def delete_rejected_message(self, chat_id: str, message_id: int) -> None:
        """Delete a rejected message, its empty reply, and the attachments that only it used.

        A chat that is left with no message is deleted too.
        """
        with self.transaction() as database:
            database.execute("DELETE FROM messages WHERE id = ? OR parent_id = ?", (message_id, message_id))
            database.execute(_DROP_UNUSED_FILES, {"chat_id": chat_id})
            database.execute(_DROP_EMPTY_CHAT, (chat_id, chat_id))

    def select_message(self, chat_id: str, message_id: int) -> None:
        """Select the branch that has this message. The selections below it are kept."""
        with self.transaction(skip_sync=True) as database:
            database.execute(_SELECT_BRANCH, {"chat_id": chat_id, "id": message_id})

    def get_turns(self, chat_id: str) -> list[Turn]:
        """Return the chat's selected branch, from the first message to the last."""
        children: defaultdict[int | None, list[Message]] = defaultdict(list)
        for message in self._list_messages(chat_id):
            children[message.parent_id].append(message)
        turns = []
        siblings = children[None]
        while siblings:
            selected = siblings[-1]
            turns.append(Turn(selected, tuple(sorted([sibling.id for sibling in siblings]))))
            siblings = children[selected.id]
        return turns

    def get_first_text(self, chat_id: str) -> str:
        """Return the selected branch's first message. A version that was edited out must not reach a server."""
        query = "SELECT text FROM messages WHERE chat_id = ? AND parent_id IS NULL ORDER BY chosen DESC, id DESC"
        return str(self._read(query, chat_id)[0][0])

    def get_tree(self, chat: Chat) -> ChatTree:
        """A chat with all its branches."""
        messages = self._list_messages(chat.id)
        by_age = sorted(messages, key=lambda message: message.id)
        files = {key: self.get_attachment_text(chat.id, key) for key in sorted(self.list_attachment_keys(chat.id))}
        return ChatTree(
            chat, self.get_options(chat.id) or ChatOptions(), by_age, [message.id for message in messages], files
        )

    def insert_tree(self, tree: ChatTree) -> None:
        """Add a whole chat. Its messages get new ids."""
        ranks = {message_id: rank for rank, message_id in enumerate(tree.chosen_ids, start=1)}
        new_ids: dict[int | None, int | None] = {None: None}
        with self.transaction() as database:
            database.execute(_INSERT_CHAT, asdict(tree.chat) | {"options": _encode_options(tree.options)})
            _insert_files(database, tree.chat.id, tree.files)
            for message in tree.messages:
                moved = replace(message, chat_id=tree.chat.id, parent_id=new_ids[message.parent_id])
                new_ids[message.id] = _insert_message(database, moved, ranks.get(message.id, 0))

    def list_drafts(self, chat_id: str) -> list[Draft]:
        """A chat's unsent texts."""
        rows = self._read("SELECT stack FROM drafts WHERE chat_id = ?", chat_id)
        return msgspec.json.decode(rows[0][0], type=list[Draft]) if rows else []

    def set_drafts(self, chat_id: str, drafts: Sequence[Draft]) -> None:
        """Replace a chat's unsent texts."""
        if drafts:
            self._write("INSERT OR REPLACE INTO drafts VALUES (?, ?)", chat_id, _encode_json(drafts), skip_sync=True)
        else:
            self._write("DELETE FROM drafts WHERE chat_id = ?", chat_id, skip_sync=True)

    def list_presets(self) -> list[Preset]:
        """The presets, by name."""
        rows = self._read("SELECT name, options, is_default FROM presets ORDER BY name COLLATE NOCASE")
        return [Preset(name, msgspec.json.decode(text, type=ChatOptions), bool(flag)) for name, text, flag in rows]

    def save_preset(self, preset: Preset) -> None:
        """Add a preset, or replace the one of that name. It belongs to no model and no collection."""
        row = (preset.name, _encode_json(replace(preset.options, model=None, collections=())), preset.is_default)
        with self.transaction() as database:
            database.execute("UPDATE presets SET is_default = 0 WHERE ?", (preset.is_default,))
            database.execute("INSERT OR REPLACE INTO presets VALUES (?, ?, ?)", row)

    def delete_preset(self, name: str) -> None:
        """Delete a preset. Chats that used it keep their options."""
        self._write("DELETE FROM presets WHERE name = ?", name)

    def _list_messages(self, chat_id: str) -> list[Message]:
        rows = self._read(f"SELECT {', '.join(_COLUMNS)} FROM messages WHERE chat_id = ? ORDER BY chosen, id", chat_id)
        return [_decode_message(row) for row in rows]

    def _read(self, query: str, *values: object) -> list[Any]:
        with _as_store_error("read"):
            return self.connection.execute(query, values).fetchall()

    def _write(self, statement: str, *values: object, skip_sync: bool = False) -> None:
        with self.transaction(skip_sync=skip_sync) as database:
            database.execute(statement, values)


@contextmanager
def _as_store_error(action: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise StoreError(f"Your chats cannot be {action}: {format_cause(error)}") from error


def _encode_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _encode_options(options: ChatOptions) -> str:
    return _encode_json(replace(options, model=options.model and replace_lone_surrogates(options.model)))


def _decode_chat(row: tuple[Any, ...]) -> Chat:
    return msgspec.convert(dict(zip(_CHAT_COLUMNS, row, strict=True)), Chat, strict=False)


def _decode_message(row: tuple[Any, ...]) -> Message:
    fields = dict(zip(_COLUMNS, row, strict=True))
    metrics = {name: fields.pop(name) for name in _METRICS_COLUMNS}
    fields["cost"] = None if metrics["tokens_per_second"] is None else GenerationMetrics(**metrics)
    fields["role"], fields["status"] = _ROLES[fields["role"]], _STATUSES[fields["status"]]
    fields["remedy"] = fields["remedy"] and RecoveryAction(fields["remedy"])
    fields["material"] = fields["material"] and msgspec.json.decode(fields["material"], type=RetrievalContext)
    return Message(**fields)


def _encode_message(message: Message) -> dict[str, object]:
    metrics = asdict(message.cost) if message.cost else dict.fromkeys(_METRICS_COLUMNS)
    return asdict(message) | metrics | {"material": message.material and _encode_json(message.material)}


def _insert_files(database: sqlite3.Connection, chat_id: str, files: Mapping[str, AttachmentText]) -> None:
    database.executemany(
        "INSERT INTO files VALUES (?, ?, ?)", [(chat_id, key, _encode_json(files[key])) for key in files]
    )


def _insert_message(database: sqlite3.Connection, message: Message, chosen: int) -> int:
    return int(database.execute(_INSERT, _encode_message(message) | {"id": None, "chosen": chosen}).fetchone()[0])
