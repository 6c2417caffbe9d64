"""Generates a chat's title with a short background request."""

from parlour.chats.records import MAX_TITLE_CHARACTERS, ChatOptions, SamplingOptions
from parlour.chats.repository import is_temporary
from parlour.providers.base import ModelRef
from parlour.providers.remote.records import RemoteModel
from parlour.services.generation import GenerationRequest
from parlour_engine.generation.events import FinishReason, Summary
from parlour_engine.generation.request import Priority

_OPTIONS = ChatOptions(sampling=SamplingOptions(temperature=0), max_tokens=20, thinking=False)
_EXCERPT_CHARACTERS = 400
_INSTRUCTION = "Write a title of two to five words for the user's message. Do not answer the message."
# Small models answer the message unless they are shown what a title looks like.
_EXAMPLES = (
    ("How do I get a red wine stain out of a wool carpet?", "Removing a wine stain"),
    ("Write a SQL query that finds duplicate emails.", "Finding duplicates in SQL"),
)


def build_title_request(chat_id: str, first_message: str, reply_model: ModelRef) -> GenerationRequest:
    """Build a background request for the server that has just replied, or else for the loaded model."""
    messages = [{"role": "system", "content": _INSTRUCTION}]
    for example, title in _EXAMPLES:
        messages += [_build_title_message(example), {"role": "assistant", "content": title}]
    messages.append(_build_title_message(first_message[:_EXCERPT_CHARACTERS]))
    model = reply_model if isinstance(reply_model, RemoteModel) else None
    return GenerationRequest(model, messages, _OPTIONS, chat_id, is_temporary(chat_id), Priority.BACKGROUND)


def parse_title(summary: Summary) -> str | None:
    """Return the title in the model's reply, or None if the reply is not a title."""
    title = summary.text.strip().removeprefix("Title:").strip(" \"'“”*#`.")
    is_one_short_line = 0 < len(title) <= MAX_TITLE_CHARACTERS and len(title.splitlines()) == 1
    is_copied = any(title == example for _, example in _EXAMPLES)
    return title if summary.reason is FinishReason.STOP and is_one_short_line and not is_copied else None


def _build_title_message(text: str) -> dict[str, str]:
    return {"role": "user", "content": f"Message: {text}\n\nTitle for this message:"}
