"""Exports chats as Markdown and as JSON."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from parlour.chats.database import StoreError
from parlour.chats.records import Chat, ChatOptions, ChatTree, RetrievedChunk, Role, Turn
from parlour_engine.files.atomic_write import atomic_write

FORMAT = "parlour-chats"
VERSION = 1


def encode_markdown(chat: Chat, options: ChatOptions, turns: Sequence[Turn]) -> Iterator[bytes]:
    """Yield the selected branch. Each message is written exactly as it is stored, and a reply's sources follow it."""
    yield f"# {chat.title}\n".encode()
    if options.system_prompt:
        yield f"\n## System prompt\n\n{options.system_prompt}\n".encode()
    sources: Sequence[RetrievedChunk] = ()
    for message in (turn.message for turn in turns):
        author = "You" if message.role is Role.USER else message.model or "Assistant"
        reasoning = "".join(f"> {line}\n" for line in message.reasoning.splitlines())
        yield "\n".join(filter(None, [f"\n## {author}\n", reasoning, f"{message.text}\n"])).encode()
        if message.attachments:
            yield f"\nAttached: {', '.join(Path(each.path).name for each in message.attachments)}\n".encode()
        for number, source in enumerate(sources, 1):
            page = "" if source.page is None else f", page {source.page}"
            quoted = "".join(f"> {line}\n" for line in source.text.splitlines())
            yield f"\n[{number}] {Path(source.path).name}{page}\n\n{quoted}".encode()
        sources = message.chunks


def encode_json(trees: Iterable[ChatTree]) -> Iterator[bytes]:
    """Yield every branch, option and metric, one chat per line."""
    yield f'{{"format": "{FORMAT}", "version": {VERSION}, "chats": ['.encode()
    for number, tree in enumerate(trees):
        yield (b",\n" if number else b"\n") + msgspec.json.encode(tree)
    yield b"\n]}\n"


def write_export(path: Path, pieces: Iterable[bytes]) -> None:
    """Write an export atomically."""
    try:
        with atomic_write(path, private=True) as pending, pending.open("wb") as file:
            file.writelines(pieces)
    except OSError as error:
        raise StoreError(f"{path} cannot be written: {error.strerror}.") from error
