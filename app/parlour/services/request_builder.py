"""Builds the request for a branch of a chat: its messages, their chunks, and the attachments to search."""

from collections.abc import Sequence
from pathlib import Path

from parlour.chats.records import Attachment, AttachmentText, ChatOptions, RetrievalContext, RetrievedChunk, Turn
from parlour.chats.repository import is_temporary
from parlour.chats.store import ChatStore
from parlour.providers.base import ModelRef
from parlour.services.generation import GenerationRequest
from parlour.services.retrieval import RetrievalInputs
from parlour_engine.generation.request import Message


def create_retrieval_context(
    attachments: tuple[Attachment, ...], options: ChatOptions, earlier_turns: Sequence[Turn]
) -> RetrievalContext | None:
    """Return the context that a new message starts with, or None if there is nothing to retrieve from."""
    has_documents = attachments or options.collections or _list_attachments_to_search(earlier_turns)
    return RetrievalContext(attachments) if has_documents else None


def build_request(
    store: ChatStore,
    chat_id: str,
    turns: Sequence[Turn],
    options: ChatOptions,
    model: ModelRef,
    *,
    continue_last: bool,
    is_first_message: bool,
) -> GenerationRequest:
    """Build the request for the reply that follows `turns`, or that continues the last of them."""

    def read_texts(attachments: Sequence[Attachment]) -> dict[Attachment, AttachmentText]:
        return {attachment: store.get_attachment_text(chat_id, attachment.key) for attachment in attachments}

    messages = _build_messages(options, turns)
    indexed_messages = enumerate((turn.message for turn in turns), len(messages) - len(turns))
    context, retrieval = turns[-1].message.material if turns else None, None
    if context is not None and context.sources is None:
        retrieval = RetrievalInputs(
            chat_id,
            query=turns[-1].message.text,
            attachments=read_texts(context.attachments),
            earlier_attachments=read_texts(_list_attachments_to_search(turns[:-1])),
            collections=list(map(Path, options.collections)),
        )
    return GenerationRequest(
        model,
        messages,
        options,
        chat_id,
        is_temporary(chat_id),
        continue_last=continue_last,
        is_first_message=is_first_message,
        chunks={index: message.chunks for index, message in indexed_messages if message.material},
        retrieval=retrieval,
    )


def get_citable_chunks(turns: Sequence[Turn], index: int) -> tuple[RetrievedChunk, ...]:
    """Return the chunks that citations in the reply at `index` refer to: the latest retrieved before it."""
    messages = (turns[earlier].message for earlier in reversed(range(index)))
    return next((message.chunks for message in messages if message.material and message.chunks), ())


def _build_messages(options: ChatOptions, turns: Sequence[Turn]) -> list[Message]:
    messages: list[Message] = [{"role": "system", "content": options.system_prompt}] if options.system_prompt else []
    for message in (turn.message for turn in turns):
        reasoning = {"reasoning_content": message.reasoning} if message.reasoning else {}
        messages.append({"role": message.role.value, "content": message.text, **reasoning})
    return messages


def _list_attachments_to_search(turns: Sequence[Turn]) -> list[Attachment]:
    """Return the attachments that were too long, never reached the model, or have left its context."""
    counts = (turn.message.dropped_messages for turn in reversed(turns))
    dropped_count = next((count for count in counts if count is not None), 0)
    return [
        attachment
        for index, turn in enumerate(turns)
        if (context := turn.message.material)
        for attachment in context.attachments
        if index < dropped_count or context.sources is None or attachment.key in context.searched_keys
    ]
