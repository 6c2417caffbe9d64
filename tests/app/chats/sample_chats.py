"""Sample chats, a search of a directory's bytes, and a simulated full disk."""

import time
import uuid
from contextlib import contextmanager

from parlour.chats.records import Chat, ChatOptions, ChatTree, Message, Role, Status


def add_chat(store, texts, title="Prepared", days_ago=0):
    """Store a chat in which the user and the model take turns."""
    chat_id, when = uuid.uuid4().hex, time.time() - days_ago * 86_400
    messages = [
        Message(
            number + 1, chat_id, number or None, (Role.USER, Role.ASSISTANT)[number % 2], text, Status.COMPLETE, when
        )
        for number, text in enumerate(texts)
    ]
    store.insert_tree(ChatTree(Chat(chat_id, title, True, when), ChatOptions(), messages, []))
    return chat_id


def find_files_containing(directory, text):
    return sorted(path.name for path in directory.rglob("*") if path.is_file() and text.encode() in path.read_bytes())


@contextmanager
def simulate_full_disk(store):
    """SQLite reports a file at its greatest size just as it does a full disk."""
    store.connection.execute("PRAGMA max_page_count = 1")
    yield
    store.connection.execute("PRAGMA max_page_count = 1000000")
