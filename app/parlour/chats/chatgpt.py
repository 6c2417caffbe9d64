"""Reads the conversations of a ChatGPT data export."""

import re
from collections import Counter, defaultdict
from typing import Any

import msgspec
from msgspec import Struct

from parlour.chats.records import Chat, ChatOptions, ChatTree, Message, Role, Status, make_provisional_title

# ChatGPT marks citations with private-use characters, which only its own pages can draw.
_CITATION = re.compile("\ue200[a-z]*cite\ue202[^\ue200\ue201]*\ue201")
_SKIPPED_FILE_TEXT = "[An image or file was not imported.]"


class _Thought(Struct):
    content: str = ""


class _Content(Struct):
    parts: list[str | dict[str, Any] | None] | None = None
    thoughts: list[_Thought] | None = None
    text: str | None = None


class _Author(Struct):
    role: str


class _Metadata(Struct):
    model_slug: str | None = None
    is_visually_hidden_from_conversation: bool | None = None
    attachments: list[Any] | None = None


class _Message(Struct):
    author: _Author
    content: _Content | None = None
    create_time: float | None = None
    recipient: str | None = None
    metadata: _Metadata | None = None


class _Node(Struct):
    message: _Message | None = None
    parent: str | None = None
    children: list[str] = []


class _Conversation(Struct):
    mapping: dict[str, _Node]
    title: str | None = None
    conversation_id: str | None = None
    id: str | None = None
    current_node: str | None = None
    create_time: float | None = None
    update_time: float | None = None


def read_conversation(data: object, skipped: Counter[str]) -> ChatTree:
    """Parse one conversation with all its branches. Unsupported content is counted in `skipped`.

    Raises ValueError or `msgspec.ValidationError` if `data` is not a conversation.
    """
    conversation = msgspec.convert(data, _Conversation)
    started = conversation.create_time or 0.0
    chat_id = conversation.conversation_id or conversation.id or f"{started} {conversation.title}"
    messages: list[Message] = []
    # For each node, the nearest message at or above it, and reasoning that still waits for its answer.
    reached: dict[str | None, tuple[int | None, str]] = {}
    for key in _sort_topologically(conversation.mapping):
        node = conversation.mapping[key]
        parent_id, reasoning = reached.get(node.parent, (None, ""))
        reached[key] = parent_id, reasoning
        if not (source := node.message) or not (content := source.content):
            continue
        metadata = source.metadata or _Metadata()
        if metadata.is_visually_hidden_from_conversation or source.author.role == "system":
            continue
        if source.author.role not in tuple(Role) or source.recipient not in (None, "all"):
            skipped["tool calls and results"] += 1
        elif content.thoughts:
            thoughts = [reasoning, *(thought.content for thought in content.thoughts)]
            reached[key] = parent_id, "\n\n".join(filter(None, thoughts))
        elif text := _extract_text(content, metadata, skipped):
            role, created_at, number = Role(source.author.role), source.create_time or started, len(messages) + 1
            message = Message(number, chat_id, parent_id, role, text, Status.COMPLETE, created_at)
            if role is Role.ASSISTANT:
                message = msgspec.structs.replace(message, model=metadata.model_slug, reasoning=reasoning)
            messages.append(message)
            reached[key] = number, ""

    selected_ids = []
    message_id = reached.get(conversation.current_node, (None, ""))[0]
    while message_id:
        selected_ids.append(message_id)
        message_id = messages[message_id - 1].parent_id
    other_ids = sorted({message.id for message in messages}.difference(selected_ids))
    title = conversation.title or make_provisional_title(messages[0].text if messages else "")
    chat = Chat(chat_id, title, True, conversation.update_time or started)
    return ChatTree(chat, ChatOptions(), messages, other_ids + selected_ids)


def _sort_topologically(nodes: dict[str, _Node]) -> list[str]:
    children: defaultdict[str | None, list[str]] = defaultdict(list)
    for key, node in nodes.items():
        children[node.parent if node.parent in nodes else None].append(key)
    order = list(children[None])
    for key in order:
        indexes = {child: index for index, child in enumerate(nodes[key].children)}
        order += sorted(children[key], key=lambda child: indexes.get(child, len(indexes)))
    if len(order) < len(nodes):
        raise ValueError("some messages are their own ancestors")
    return order


def _extract_text(content: _Content, metadata: _Metadata, skipped: Counter[str]) -> str:
    # A spoken part carries its transcript; an image or a recording is only a pointer to another file.
    parts = [part.get("text") if isinstance(part, dict) else part for part in content.parts or [content.text] if part]
    texts = [_CITATION.sub("", part) for part in parts if isinstance(part, str)]
    if files := max(len(parts) - len(texts), len(metadata.attachments or [])):
        skipped["images and files"] += files
        texts.insert(0, _SKIPPED_FILE_TEXT)
    return "\n\n".join(texts)
