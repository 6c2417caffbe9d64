"""Seeded replies and chats for the window's benchmark."""

import itertools
import random
import time
import uuid

from parlour.chats.records import Chat, ChatOptions, ChatTree, Message, Role, Status
from parlour.chats.store import ChatStore

_RANDOM = random.Random(7)
WORDS = ["".join(_RANDOM.choices("etaoinshrdlcumwfgypb", k=_RANDOM.randint(2, 10))) for _ in range(20_000)]
"""Used as often as the words of a language are: the Nth one 1/N times as much as the first."""
_WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def sentence(words: int) -> str:
    """Words at random."""
    return " ".join(_RANDOM.choices(WORDS, cum_weights=_WEIGHTS, k=words))


def code(lines: int) -> str:
    """A listing that has not been closed."""
    return "```python\n" + "".join(
        f'total += weigh("{sentence(2)}", {line})  # {sentence(2)}\n' for line in range(lines)
    )


def replies(size: int) -> dict[str, str]:
    """Replies of `size` characters, by the kind of text."""
    many = range(size // 30)
    texts = {
        "prose": "".join(f"{sentence(30)} **{sentence(2)}** {sentence(20)}.\n\n" for _ in many),
        "a code block": code(len(many)),
        "a list": "".join(f"{number}. **{sentence(2)}**: {sentence(15)}\n" for number in many),
        "a table": "| a | b | c |\n|---|---|---|\n"
        + "".join(f"| {n} | {sentence(4)} | {sentence(18)} |\n" for n in many),
    }
    return {kind: text[:size] for kind, text in texts.items()}


def add_chat(store: ChatStore, count: int) -> str:
    """Store a chat in which every tenth message has 40 lines of code, and one in fifty some Japanese."""
    chat_id, messages = uuid.uuid4().hex, []
    for number in range(1, count + 1):
        text = sentence(20) if number % 2 else sentence(100) if number % 10 else code(40) + "```"
        text += "明日の天気は晴れです。" * (number % 50 == 1)
        role = Role.USER if number % 2 else Role.ASSISTANT
        messages.append(Message(number, chat_id, number - 1 or None, role, text, Status.COMPLETE))
    store.insert_tree(ChatTree(Chat(chat_id, sentence(3), True, time.time()), ChatOptions(), messages, []))
    return chat_id
