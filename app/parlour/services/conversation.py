"""The open chat: how sending, regenerating, branching and deleting change the store and start requests."""

import os
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from parlour.chats.drafts import DraftStore
from parlour.chats.records import (
    Attachment,
    AttachmentText,
    Chat,
    ChatOptions,
    ChatTree,
    Draft,
    Message,
    RecoveryAction,
    RetrievalContext,
    Role,
    Status,
    Turn,
    make_provisional_title,
)
from parlour.chats.repository import NEW_CHAT_ID, ChatRepository, assign_chat_id, get_new_chat_id, is_new
from parlour.chats.store import ChatStore
from parlour.providers.base import ModelRef
from parlour.providers.remote.records import RemoteModel
from parlour.services import request_builder
from parlour.services.container import ServiceContainer
from parlour.services.generation_manager import GenerationManager
from parlour.services.streaming_message import StreamingMessage


class Conversation:
    """The open chat. Use it from one thread. Its methods raise `StoreError`."""

    def __init__(self, repository: ChatRepository, services: ServiceContainer, listener: ConversationListener) -> None:
        self.repository = repository
        self._services = services
        self._listener = listener
        self._drafts = DraftStore(repository)
        self.generations = GenerationManager(repository, services.generation, self)
        self._models_by_name: dict[str | None, Path | RemoteModel] = {}
        """The models that have replied since the program started."""
        self.chat_id = NEW_CHAT_ID
        self.turns: list[Turn] = []
        self.options = repository.get_options(NEW_CHAT_ID)

    @property
    def store(self) -> ChatStore:
        """The store that holds the open chat."""
        return self.repository.get_store(self.chat_id)

    @property
    def draft(self) -> Draft:
        """The composer's draft."""
        return self._drafts.get_top(self.chat_id)

    @property
    def streaming_reply(self) -> StreamingMessage | None:
        """The reply that is being generated in the open chat. It is always the last turn."""
        return self.generations.streaming.get(self.chat_id)

    @property
    def last_started_reply(self) -> Message | None:
        """The latest reply whose request started. It records which messages are in the model's context."""
        return next((turn.message for turn in reversed(self.turns) if turn.message.dropped_messages is not None), None)

    @property
    def model(self) -> ModelRef:
        """The chat's own model, unless it has none or the file is gone."""
        name = self.options.model
        return RemoteModel.parse(name) or (Path(name) if name and os.path.isfile(name) else None)  # noqa: PTH113

    def open_chat(self, chat_id: str, message_id: int | None = None) -> None:
        """Switch to a chat, and to the branch with `message_id`. Replies in other chats continue."""
        if message_id is not None and chat_id not in self.generations.streaming:
            self.repository.get_store(chat_id).select_message(chat_id, message_id)
        self.turns = self.generations.get_turns(chat_id)
        if chat_id != self.chat_id:
            self.chat_id, self.options = chat_id, self.repository.get_options(chat_id)
            self._listener.on_draft_changed()
        self._listener.on_turns_changed()
        self._listener.on_chats_changed()

    def set_options(self, options: ChatOptions) -> None:
        """Replace the open chat's options."""
        if options != self.options:
            self.options = options
            self.repository.set_options(self.chat_id, options)
            self._listener.on_turns_changed()

    def set_draft_text(self, text: str) -> None:
        """Record the composer's text. Call `save` soon."""
        self._drafts.replace_top(self.chat_id, replace(self.draft, text=text))

    def set_attachments(self, attachments: tuple[Attachment, ...]) -> None:
        """Replace the draft's attachments."""
        self._drafts.replace_top(self.chat_id, replace(self.draft, attachments=attachments))
        self._listener.on_draft_changed()
        self._drafts.save()

    def begin_edit(self, message: Message) -> None:
        """Push a draft that edits `message`."""
        self._drafts.push(self.chat_id, Draft(message.text, message, message.attachments))
        self._listener.on_draft_changed()

    def pop_draft(self) -> None:
        """Discard the current draft, and restore the previous one."""
        self._drafts.pop(self.chat_id)
        self._listener.on_draft_changed()
        self._drafts.save()

    def save(self) -> None:
        """Write the drafts and the unfinished replies."""
        self.generations.save()
        self._drafts.save()

    def send(self, files: Mapping[str, AttachmentText] | None = None) -> None:
        """Save the draft as a message, and request its reply. An edit becomes a sibling of the original.

        `files` has the text of the attachments that the chat does not store yet.
        """
        draft = self.draft
        if self.streaming_reply or not (draft.text.strip() or draft.attachments):
            return
        if draft.editing:
            # Another branch may have been chosen since the edit began.
            self.open_chat(self.chat_id, draft.editing.id)
        self.generations.save()
        chat_id = assign_chat_id(self.chat_id)
        branch = BranchBuilder(self.store, chat_id, self.turns, beside=draft.editing)
        is_question = not draft.editing or draft.editing.role is Role.USER
        with self.store.transaction():
            if is_new(self.chat_id):
                title = make_provisional_title(draft.text.strip() or Path(draft.attachments[0].path).name)
                self.store.insert_tree(ChatTree(Chat(chat_id, title, False, time.time()), self.options, [], []))
            if is_question:
                context = request_builder.create_retrieval_context(draft.attachments, self.options, branch.turns)
                branch.add_message(Role.USER, draft.text, Status.COMPLETE, context, files)
                branch.add_reply()
            else:
                branch.add_message(Role.ASSISTANT, draft.text, Status.EDITED)
        if is_new(self.chat_id):
            self._drafts.move(self.chat_id, chat_id)
            self.repository.reset_options(self.chat_id)
        self.chat_id, self.turns = chat_id, branch.turns
        if is_question:
            self._start_reply(StreamingMessage(self.turns[-1].message, self.model, draft))
        else:
            self._listener.on_turns_changed()
        self.pop_draft()

    def regenerate(self, message: Message, model: ModelRef = None) -> None:
        """Request another reply as a sibling of `message`, or the reply to an unanswered last message."""
        if not self.streaming_reply:
            branch = BranchBuilder(
                self.store, self.chat_id, self.turns, message if message.role is Role.ASSISTANT else None
            )
            branch.add_reply()
            self.turns = branch.turns
            self._start_reply(StreamingMessage(self.turns[-1].message, model or self.model, sets_model=model is None))

    def continue_reply(self) -> None:
        """Continue the last reply, with the model that began it if that is known."""
        if self.turns and (last := self.turns[-1].message).can_continue and not self.streaming_reply:
            author = self._models_by_name.get(last.model)
            reply = replace(last, status=Status.INTERRUPTED, error=None, remedy=None)
            self._start_reply(StreamingMessage(reply, author or self.model, continued=last, sets_model=author is None))

    def step_branch(self, turn: Turn, step: int) -> None:
        """Select the sibling at an offset of `step` from this turn's message."""
        position = turn.sibling_index + step
        if not self.streaming_reply and 0 <= position < len(turn.sibling_ids):
            self.open_chat(self.chat_id, turn.sibling_ids[position])

    def delete_chat(self, chat_id: str) -> None:
        """Hide a chat. Until it is erased, `restore_chat` brings it back."""
        self.generations.cancel_all(chat_id)
        self.repository.get_store(chat_id).mark_deleted(chat_id, True)
        if chat_id == self.chat_id:
            self.open_chat(get_new_chat_id(chat_id))
        self._listener.on_chats_changed()

    def restore_chat(self, chat_id: str) -> None:
        """Undo `delete_chat`, and open the chat."""
        self.repository.get_store(chat_id).mark_deleted(chat_id, False)
        self.open_chat(chat_id)

    def erase_chats(self, chat_ids: list[str]) -> Future[None]:
        """Remove deleted chats from the KV cache and from every file."""
        for chat_id in chat_ids:
            self._evict_chat(chat_id)
        self._drafts.save()
        return self.repository.erase_chats(chat_ids)

    def on_retrieval_finished(self, streaming: StreamingMessage, context: RetrievalContext) -> None:
        """Save the chunks with the message that they were retrieved for."""
        assert streaming.message.parent_id is not None
        self.repository.get_store(streaming.message.chat_id).set_retrieval_context(streaming.message.parent_id, context)
        if self._update_last_turn(streaming.message):
            self.turns[-2] = replace(self.turns[-2], message=replace(self.turns[-2].message, material=context))
            self._listener.on_turns_changed()

    def on_reply_started(self, streaming: StreamingMessage, model_id: str) -> None:
        """Save the model as the chat's, and show where the context is truncated."""
        chat_id = streaming.message.chat_id
        self._models_by_name[streaming.message.model] = RemoteModel.parse(model_id) or Path(model_id)
        if streaming.sets_model:
            options = replace(self.repository.get_options(chat_id), model=model_id)
            self.options = options if chat_id == self.chat_id else self.options
            self.repository.set_options(chat_id, options)
        if self._update_last_turn(streaming.message):
            self._listener.on_turns_changed()

    def on_reply_updated(self, streaming: StreamingMessage) -> None:
        """Show more of a reply."""
        self._listener.on_reply_updated(self._update_last_turn(streaming.message))

    def on_reply_finished(self, reply: Message) -> None:
        """Show a reply as it ended."""
        if self._update_last_turn(reply):
            self._listener.on_turns_changed()
        self._listener.on_chats_changed()

    def on_reply_rejected(self, streaming: StreamingMessage, reason: str, action: RecoveryAction) -> None:
        """Remove a rejected message from its chat, and return it to the composer."""
        chat_id, question_id = streaming.message.chat_id, streaming.message.parent_id
        store = self.repository.get_store(chat_id)
        try:
            if streaming.draft and question_id is not None:
                self._drafts.push(chat_id, streaming.draft)
                self._drafts.save()
                options = self.repository.get_options(chat_id)
                with store.transaction():
                    store.delete_rejected_message(chat_id, question_id)
                    if not store.get_chat(chat_id):
                        self._revert_to_new_chat(chat_id, options)
            elif not streaming.continued:
                store.delete_rejected_message(chat_id, streaming.message.id)
        finally:  # a full disk must not leave the reply looking unfinished
            self._listener.on_draft_changed()
            self.open_chat(self.chat_id)
            if streaming.draft or streaming.continued:
                prefix = "Your message was not sent. " if streaming.draft else ""
                self._listener.on_request_rejected(prefix + reason, action)

    def on_title_changed(self) -> None:
        """Show a chat's new name."""
        self._listener.on_chats_changed()

    def _start_reply(self, streaming: StreamingMessage) -> None:
        request = request_builder.build_request(
            self.store,
            self.chat_id,
            self.turns if streaming.continued else self.turns[:-1],
            self.options,
            streaming.model,
            continue_last=streaming.continued is not None,
            is_first_message=len(self.turns) == 2 and streaming.draft is not None and streaming.draft.editing is None,
        )
        self.generations.start(streaming, request)
        self._update_last_turn(streaming.message)
        self._listener.on_chats_changed()
        self._listener.on_turns_changed()

    def _revert_to_new_chat(self, chat_id: str, options: ChatOptions) -> None:
        """Make a chat whose only message was rejected a new chat again, with its drafts and options."""
        new_id = get_new_chat_id(chat_id)
        self._drafts.move(chat_id, new_id)
        self.repository.set_options(new_id, replace(options, model=None))
        if chat_id == self.chat_id:
            self.chat_id = new_id
        self._drafts.save()
        self._evict_chat(chat_id)

    def _evict_chat(self, chat_id: str) -> None:
        self._drafts.evict_chat(chat_id)
        self.generations.evict_chat(chat_id)
        self._services.evict_chat(chat_id)

    def _update_last_turn(self, reply: Message) -> bool:
        is_shown = bool(self.turns) and reply.chat_id == self.chat_id and self.turns[-1].message.id == reply.id
        if is_shown:
            self.turns[-1] = replace(self.turns[-1], message=reply)
        return is_shown


class ConversationListener(Protocol):
    """Displays a conversation."""

    def on_chats_changed(self) -> None:
        """The list of chats, or which one is open, has changed."""

    def on_turns_changed(self) -> None:
        """The open chat has other messages or options, or a reply in it began or ended."""

    def on_reply_updated(self, is_open: bool) -> None:
        """A reply has more text or progress. Call `save` soon."""

    def on_draft_changed(self) -> None:
        """The composer should show another draft."""

    def on_request_rejected(self, reason: str, action: RecoveryAction) -> None:
        """A request was rejected before it started."""


class BranchBuilder:
    """Extends a copy of the turns, so that the displayed ones are unchanged if the store rejects a message."""

    def __init__(self, store: ChatStore, chat_id: str, turns: Sequence[Turn], beside: Message | None = None) -> None:
        """Messages are appended, or replace the turn of `beside` and all after it."""
        index = [turn.message.id for turn in turns].index(beside.id) if beside else len(turns)
        self._store = store
        self._chat_id = chat_id
        self._sibling_ids = turns[index].sibling_ids if beside else ()
        self.turns = list(turns[:index])

    def add_message(
        self,
        role: Role,
        text: str,
        status: Status,
        context: RetrievalContext | None = None,
        files: Mapping[str, AttachmentText] | None = None,
    ) -> None:
        """Store one more message."""
        parent_id = self.turns[-1].message.id if self.turns else None
        message = self._store.add_message(self._chat_id, parent_id, role, text, status, context, files)
        self.turns.append(Turn(message, (*self._sibling_ids, message.id)))
        self._sibling_ids = ()

    def add_reply(self) -> None:
        """Store an empty reply, for the model to generate."""
        self.add_message(Role.ASSISTANT, "", Status.INTERRUPTED)
