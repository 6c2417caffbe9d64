"""The captions of the transcript, and the labels of the recovery actions."""

from parlour.chats.records import Message, RecoveryAction, Status
from parlour.services.streaming_message import StreamingMessage
from parlour.utils.formatting import format_duration, format_quantity

_SEPARATOR = "  ·  "
_STATUS_LABELS = {
    Status.EDITED: "Edited",
    Status.STOPPED: "Stopped",
    Status.LENGTH_LIMIT: "Cut short",
    Status.INTERRUPTED: "Interrupted",
    Status.FAILED: "Failed",
}
RECOVERY_LABELS = {
    RecoveryAction.LOAD_OPTIONS: "Load options…",
    RecoveryAction.CHOOSE_MODEL: "Choose a model…",
    RecoveryAction.SERVERS: "Servers…",
    RecoveryAction.RETRY: "Try again",
}


def format_reply_caption(reply: Message, chat_model: str) -> str:
    """Return a reply's status unless it is complete, its model unless that is `chat_model`, and its metrics."""
    parts = [_STATUS_LABELS[reply.status]] if reply.status in _STATUS_LABELS else []
    if reply.model and reply.model != chat_model:
        parts.append(reply.model)
    if metrics := reply.cost:
        parts += [f"{metrics.tokens_per_second:,.1f} tokens/s", f"first token in {metrics.first_token_seconds:.2f} s"]
        if metrics.reused_tokens:
            parts.append(f"{format_quantity(metrics.reused_tokens, 'token')} reused")
    return _SEPARATOR.join(parts)


def format_progress_caption(reply: StreamingMessage) -> str:
    """Return the stage of a reply that is being generated."""
    if reply.is_decoding:
        return "Writing…" if reply.message.text else ""
    if retrieval := reply.retrieval_progress:
        return (
            f"{retrieval.stage}…"
            if retrieval.fraction is None
            else f"{retrieval.stage}{_SEPARATOR}{retrieval.fraction:.0%}"
        )
    if prefill := reply.prefill_progress:
        left = [f"{format_duration(reply.prefill_seconds_left)} left"] if reply.prefill_seconds_left else []
        return _SEPARATOR.join([f"Reading the chat: {prefill.done:,} of {prefill.total:,} tokens", *left])
    return "Reading the chat…" if reply.is_started else "Waiting for the model…"


def format_reasoning_caption(reply: Message, *, is_streaming: bool) -> str:
    """Return the label of the button that expands a reply's reasoning."""
    seconds = reply.reasoning_seconds
    if is_streaming and not reply.text:
        return f"Thinking… {format_duration(seconds)}" if seconds >= 1 else "Thinking…"
    return f"Thought for {format_duration(seconds)}" if seconds > 0 else "Reasoning"
