"""Tracks the replies and titles that are being generated in any chat, and saves them."""

from functools import partial
from typing import Protocol

from msgspec.structs import replace

from parlour.chats.records import Message, RecoveryAction, RetrievalContext, Status, Turn
from parlour.chats.repository import ChatRepository
from parlour.engine_thread.events import RequestRejected, RequestStarted
from parlour.providers.base import ModelRef
from parlour.services import titles
from parlour.services.approval import ApprovalDeniedError
from parlour.services.generation import GenerationRequest, GenerationService, ReplyEvent, RetrievalFinished
from parlour.services.streaming_message import StreamingMessage, attach_metrics
from parlour.utils.errors import format_error
from parlour.utils.tasks import RequestHandle
from parlour_engine.generation.events import Failed, Finished


class GenerationListener(Protocol):
    """Receives the progress of replies."""

    def on_retrieval_finished(self, reply: StreamingMessage, context: RetrievalContext) -> None:
        """The chunks for the message that `reply` answers have been retrieved."""

    def on_reply_started(self, reply: StreamingMessage, model_id: str) -> None:
        """A model has begun the prefill."""

    def on_reply_updated(self, reply: StreamingMessage) -> None:
        """There is more text or progress."""

    def on_reply_finished(self, message: Message) -> None:
        """A reply has ended, or a stopped one has received its metrics."""

    def on_reply_rejected(self, reply: StreamingMessage, reason: str, action: RecoveryAction) -> None:
        """A new message, a continuation or a request that the user declined never started."""

    def on_title_changed(self) -> None:
        """A chat has received its title."""


class GenerationManager:
    """At most one reply for each chat. Use it from one thread."""

    def __init__(self, repository: ChatRepository, service: GenerationService, listener: GenerationListener) -> None:
        self._repository = repository
        self._service = service
        self._listener = listener
        self.streaming: dict[str, StreamingMessage] = {}
        """By chat id."""
        self._stopped: dict[str, StreamingMessage] = {}
        self._unsaved: dict[tuple[str, int], Message] = {}
        """By chat id and message id. A reply stays here until a write succeeds."""
        self._title_requests: dict[str, RequestHandle] = {}
        """Kept after they end, so that a model that gives no title is not asked again after every reply."""

    def start(self, reply: StreamingMessage, request: GenerationRequest) -> None:
        """Generate `reply`."""
        self._stopped.pop(reply.message.chat_id, None)
        self.streaming[reply.message.chat_id] = reply
        reply.handle = self._service.submit(request, partial(self._on_event, reply))

    def stop(self, chat_id: str) -> None:
        """End a chat's reply with the text that it has, without waiting for the model."""
        if reply := self.streaming.get(chat_id):
            reply.handle.cancel()
            reply.message = replace(reply.message, status=Status.STOPPED)
            self._stopped[chat_id] = reply
            self._finish(reply)

    def cancel_all(self, chat_id: str) -> None:
        """Stop a chat's reply and its title request."""
        self.stop(chat_id)
        self._stopped.pop(chat_id, None)
        if handle := self._title_requests.pop(chat_id, None):
            handle.cancel()

    def save(self) -> None:
        """Write the replies that have changed. Their status stays INTERRUPTED until they end."""
        for key, message in list(self._unsaved.items()):
            self._repository.get_store(message.chat_id).update_message(message)
            del self._unsaved[key]

    def evict_chat(self, chat_id: str) -> None:
        """Drop the unsaved replies of an erased chat."""
        self._unsaved = {key: message for key, message in self._unsaved.items() if message.chat_id != chat_id}

    def get_turns(self, chat_id: str) -> list[Turn]:
        """Return a chat's selected branch, including text that is not saved yet."""
        turns = self._repository.get_store(chat_id).get_turns(chat_id)
        latest = {message.id: message for message in self._unsaved.values() if message.chat_id == chat_id}
        if reply := self.streaming.get(chat_id):
            latest[reply.message.id] = reply.message
        return [replace(turn, message=latest[turn.message.id]) if turn.message.id in latest else turn for turn in turns]

    def _on_event(self, reply: StreamingMessage, event: ReplyEvent) -> None:
        chat_id = reply.message.chat_id
        if self.streaming.get(chat_id) is not reply:
            if self._stopped.get(chat_id) is reply and isinstance(event, Finished):
                del self._stopped[chat_id]
                self._save_and_notify(attach_metrics(reply.message, event.summary))
            return
        previous = reply.message
        reply.apply_event(event)
        if reply.message is not previous:
            self._unsaved[chat_id, previous.id] = reply.message
        match event:
            case RequestRejected(error=error):
                self._reject(reply, error)
            case Finished() | Failed():
                self._finish(reply)
            case RetrievalFinished(context=context):
                self._listener.on_retrieval_finished(reply, context)
            case RequestStarted(model_id=model_id):
                self._listener.on_reply_started(reply, model_id)
            case _:
                self._listener.on_reply_updated(reply)

    def _reject(self, reply: StreamingMessage, error: Exception) -> None:
        reason, action = format_error(error), reply.get_recovery_action(error)
        message = reply.message = reply.continued or reply.with_error(reason, action)
        self._unsaved[message.chat_id, message.id] = message
        if reply.draft or reply.continued or isinstance(error, ApprovalDeniedError):
            del self.streaming[message.chat_id]
            self._listener.on_reply_rejected(reply, reason, action)
        else:
            self._finish(reply)

    def _finish(self, reply: StreamingMessage) -> None:
        del self.streaming[reply.message.chat_id]
        self._save_and_notify(reply.message)
        if reply.message.status in (Status.COMPLETE, Status.LENGTH_LIMIT):
            self._request_title(reply.message.chat_id, reply.model)

    def _save_and_notify(self, message: Message) -> None:
        self._unsaved[message.chat_id, message.id] = message
        try:
            self.save()
        finally:
            # Shown even if the disk is full, so that the text can still be copied.
            self._listener.on_reply_finished(message)

    def _request_title(self, chat_id: str, reply_model: ModelRef) -> None:
        if chat_id in self._title_requests or not self._needs_title(chat_id):
            return
        if (text := self._repository.get_store(chat_id).get_first_text(chat_id)).strip():
            request = titles.build_title_request(chat_id, text, reply_model)
            self._title_requests[chat_id] = self._service.submit(request, partial(self._on_title_event, chat_id))

    def _on_title_event(self, chat_id: str, event: ReplyEvent) -> None:
        title = titles.parse_title(event.summary) if isinstance(event, Finished) else None
        if title and self._needs_title(chat_id):
            self._repository.get_store(chat_id).rename_chat(chat_id, title)
            self._listener.on_title_changed()

    def _needs_title(self, chat_id: str) -> bool:
        chat = self._repository.get_store(chat_id).get_chat(chat_id)
        return chat is not None and not chat.title_is_final
