"""Applies a request's events to the message that it generates."""

import time
from dataclasses import dataclass, field

from msgspec.structs import replace

from parlour.chats.records import Draft, GenerationMetrics, Message, RecoveryAction, Status, replace_lone_surrogates
from parlour.documents.records import ContextTooSmallError
from parlour.engine_thread.events import ModelUnavailableError, RequestStarted
from parlour.providers.base import ModelRef
from parlour.providers.remote.errors import ServerConfigurationError
from parlour.providers.remote.records import RemoteModel
from parlour.services.generation import ReplyEvent, RetrievalProgress
from parlour.utils.progress import Progress
from parlour.utils.tasks import RequestHandle
from parlour_engine.errors import Cancelled, ContextOverflow, ContextTooLarge, TemplateError
from parlour_engine.generation.events import Failed, Finished, FinishReason, Piece, PromptProgress, Reasoning, Summary

_STATUS_BY_FINISH_REASON = {
    FinishReason.STOP: Status.COMPLETE,
    FinishReason.LENGTH: Status.LENGTH_LIMIT,
    FinishReason.CANCELLED: Status.STOPPED,
}
_RECOVERY_ACTIONS: dict[type[Exception], RecoveryAction] = {
    ServerConfigurationError: RecoveryAction.SERVERS,
    ContextOverflow: RecoveryAction.LOAD_OPTIONS,
    ContextTooLarge: RecoveryAction.LOAD_OPTIONS,
    ContextTooSmallError: RecoveryAction.LOAD_OPTIONS,
    TemplateError: RecoveryAction.LOAD_OPTIONS,
    MemoryError: RecoveryAction.CHOOSE_MODEL,
    Cancelled: RecoveryAction.CHOOSE_MODEL,  # the user cancelled the load that the request waited for
}


@dataclass
class StreamingMessage:
    """A reply that is being generated."""

    message: Message
    model: ModelRef = None
    draft: Draft | None = None
    """The draft whose sending started it, if any."""
    continued: Message | None = None
    """For a continuation, the message as it was before."""
    sets_model: bool = True
    """The model that answers becomes the chat's."""
    handle: RequestHandle = field(init=False)
    is_started: bool = False
    is_decoding: bool = False
    retrieval_progress: Progress | None = None
    prefill_progress: PromptProgress | None = None
    prefill_seconds_left: float | None = None
    _first_prefill_sample: tuple[int, float] | None = None
    _reasoning_start: float | None = None

    def apply_event(self, event: ReplyEvent) -> None:
        """Update `message` and the progress."""
        message = self.message
        self.retrieval_progress = event.progress if isinstance(event, RetrievalProgress) else None
        match event:
            case RequestStarted():
                self.is_started = True
                message = replace(
                    message,
                    model=replace_lone_surrogates(event.model_name),
                    dropped_messages=event.dropped_messages,
                    context_used=event.prompt_tokens,
                    context_length=event.context_length,
                )
            case PromptProgress():
                self._update_prefill_estimate(event)
            case Reasoning(text=text):
                self._reasoning_start = self._reasoning_start or time.monotonic()
                seconds = time.monotonic() - self._reasoning_start
                message = replace(message, reasoning=message.reasoning + text, reasoning_seconds=seconds)
            case Piece(text=text):
                message = replace(message, text=message.text + text)
            case Finished(summary=summary):
                message = replace(attach_metrics(message, summary), status=_STATUS_BY_FINISH_REASON[summary.reason])
            case Failed(error=error):
                message = self.with_error(str(error), self.get_recovery_action(error))
        self.is_decoding |= isinstance(event, Reasoning | Piece)
        self.message = message

    def with_error(self, reason: str, action: RecoveryAction) -> Message:
        """Return `message`, marked as failed."""
        return replace(self.message, status=Status.FAILED, error=replace_lone_surrogates(reason), remedy=action)

    def get_recovery_action(self, error: Exception) -> RecoveryAction:
        """Return the action to offer for an error of this reply. A remote model has no load options."""
        action = get_recovery_action(error)
        return (
            RecoveryAction.RETRY
            if action is RecoveryAction.LOAD_OPTIONS and isinstance(self.model, RemoteModel)
            else action
        )

    def _update_prefill_estimate(self, progress: PromptProgress) -> None:
        # The first event includes the cached tokens, so the rate is measured from there.
        self.prefill_progress, now = progress, time.monotonic()
        self._first_prefill_sample = first_done, start = self._first_prefill_sample or (progress.done, now)
        if progress.done > first_done:
            self.prefill_seconds_left = (progress.total - progress.done) * (now - start) / (progress.done - first_done)


def attach_metrics(message: Message, summary: Summary) -> Message:
    """Return `message` with the speeds and token counts of `summary`."""
    if not summary.generated_tokens:
        return message
    return replace(
        message,
        cost=GenerationMetrics(summary.tokens_per_second, summary.first_token_seconds, summary.reused_tokens),
        context_used=summary.prompt_tokens + summary.generated_tokens,
        reasoning_seconds=summary.reasoning_seconds or message.reasoning_seconds,
    )


def get_recovery_action(error: Exception, default: RecoveryAction = RecoveryAction.RETRY) -> RecoveryAction:
    """Return the action to offer for `error`, by its type."""
    if isinstance(error, ModelUnavailableError):
        return get_recovery_action(error.cause, RecoveryAction.CHOOSE_MODEL)
    return next((action for kind, action in _RECOVERY_ACTIONS.items() if isinstance(error, kind)), default)
