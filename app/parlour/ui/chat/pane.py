"""The open chat: connects its transcript, banner and composer to a `Conversation`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QGuiApplication, QKeyEvent, QResizeEvent
from PySide6.QtWidgets import QStackedLayout, QWidget

from parlour.chats.database import StoreError
from parlour.chats.records import RecoveryAction, Role, Turn
from parlour.chats.repository import ChatRepository, is_temporary
from parlour.chats.search import SearchHit
from parlour.providers.remote.records import RemoteModel
from parlour.services.container import ServiceContainer
from parlour.services.conversation import Conversation
from parlour.ui import theme
from parlour.ui.chat.composer import Composer
from parlour.ui.chat.find_bar import FindBar
from parlour.ui.chat.message_footer import MessageAction
from parlour.ui.chat.message_view import MessageView
from parlour.ui.chat.strings import RECOVERY_LABELS
from parlour.ui.chat.transcript import Transcript
from parlour.ui.chat.welcome import WelcomePage
from parlour.ui.documents.attachment_controller import AttachmentController
from parlour.ui.documents.source_dialog import SourceDialog
from parlour.ui.overrides import qt_override
from parlour.ui.widgets.banner import Banner, BannerAction
from parlour.ui.widgets.indicators import Placeholder
from parlour.ui.widgets.layouts import create_centred_row, create_column
from parlour.ui.widgets.toast import Toast

UNDO_SECONDS = 10
_SAVE_MILLISECONDS = 500
_REDRAW_MILLISECONDS = 80
"""A fast model's tokens are drawn in batches, which leaves the processor to the engine."""
_MAX_DRAWING_FRACTION = 0.1
"""Of the time. A reply that is slow to draw is drawn less often."""
_TEMPORARY_DESCRIPTION = "It is never written to disk, and it is gone when you quit."


class ChatPane(QWidget):
    """Passes the user's intent to the conversation, and is its listener."""

    list_changed = Signal()
    chat_changed = Signal()
    recovery_requested = Signal(object)
    other_model_requested = Signal(object, object)
    """A `Turn`, and the widget under which to offer the models."""

    def __init__(self, repository: ChatRepository, services: ServiceContainer) -> None:
        super().__init__()
        self.has_model = False
        self.conversation = Conversation(repository, services, self)
        self.welcome = WelcomePage()
        self._temporary_welcome = Placeholder()
        self._temporary_welcome.set_text("Temporary chat", _TEMPORARY_DESCRIPTION)
        self.transcript = Transcript(self.conversation)
        self.find_bar = FindBar(self.conversation, self.transcript)
        self.banner = Banner()
        self.composer = Composer()
        self.attachment_controller = AttachmentController(self.conversation, self.composer, self.banner, self._send)
        self.toast = Toast(self, UNDO_SECONDS)
        self._redraw_timer = QTimer(self, singleShot=True, interval=_REDRAW_MILLISECONDS)
        self._save_timer = QTimer(self, singleShot=True, interval=_SAVE_MILLISECONDS)
        self._pages = QStackedLayout()
        self._lay_out()
        self._connect_signals()
        self.on_draft_changed()
        self.on_turns_changed()

    @contextmanager
    def catch_store_errors(self) -> Iterator[None]:
        """Show a `StoreError` from the block in the banner."""
        try:
            yield
        except StoreError as error:
            self.banner.show_error(str(error))

    def open_chat(self, chat_id: str) -> None:
        """Show a chat, with the draft that was left in it."""
        if chat_id != self.conversation.chat_id:
            self.find_bar.dismiss()
            self.transcript.enable_auto_scroll()
            with self.catch_store_errors():
                self.conversation.open_chat(chat_id)

    def open_hit(self, hit: SearchHit, terms: list[str]) -> None:
        """Open the message that a search found, on whichever branch it is."""
        self.find_bar.dismiss()
        self.transcript.enable_auto_scroll()
        with self.catch_store_errors():
            self.conversation.open_chat(hit.chat_id, hit.message_id)
        turns = enumerate(self.conversation.turns)
        self.transcript.highlight(
            terms, next((index for index, turn in turns if turn.message.id == hit.message_id), None)
        )

    def handle_escape(self) -> None:
        """Close the find bar, or else stop the reply, or else leave an edit, or else dismiss the banner."""
        if self.find_bar.isVisible():
            self.find_bar.dismiss()
        elif self.conversation.streaming_reply:
            self._stop()
        elif self.conversation.draft.editing:
            self._cancel_edit()
        else:
            self.banner.dismiss()
        self.composer.setFocus()

    def run_action(self, action: MessageAction, turn: Turn | None = None, source: QWidget | None = None) -> None:
        """Run `action` on `turn`, or on the last turn."""
        conversation = self.conversation
        if conversation.streaming_reply or not conversation.turns:
            return
        turn = turn or conversation.turns[-1]
        self.composer.setFocus()
        with self.catch_store_errors():
            match action:
                case MessageAction.EDIT:
                    conversation.begin_edit(turn.message)
                case MessageAction.REGENERATE:
                    self.regenerate(turn)
                case MessageAction.OTHER_MODEL:
                    self.other_model_requested.emit(turn, source or self._reveal_last_button())
                case MessageAction.CONTINUE:
                    self.transcript.enable_auto_scroll()
                    conversation.continue_reply()
                case MessageAction.PREVIOUS | MessageAction.NEXT:
                    self.transcript.disable_auto_scroll()
                    conversation.step_branch(turn, 1 if action is MessageAction.NEXT else -1)
                case MessageAction.RECOVER if turn.message.remedy not in (None, RecoveryAction.RETRY):
                    self.recovery_requested.emit(turn.message.remedy)
                case MessageAction.RECOVER:
                    self.regenerate(turn)

    def regenerate(self, turn: Turn, model: Path | RemoteModel | None = None) -> None:
        """Regenerate a reply with the chat's model, or with `model`."""
        self.banner.dismiss()
        self.transcript.enable_auto_scroll()
        with self.catch_store_errors():
            self.conversation.regenerate(turn.message, model)

    def step_last_branch(self, action: MessageAction) -> None:
        """Step through the versions of the latest message that has any."""
        if turn := next((turn for turn in reversed(self.conversation.turns) if len(turn.sibling_ids) > 1), None):
            self.run_action(action, turn)

    def copy_last_reply(self) -> None:
        """Put the latest reply on the clipboard."""
        if turn := self._find_last_turn(Role.ASSISTANT):
            QGuiApplication.clipboard().setText(turn.message.text)

    def show_error(self, reason: str, recovery: RecoveryAction = RecoveryAction.RETRY) -> None:
        """Show `reason`, with a button for `recovery`."""
        self.banner.show_error(
            reason, None if recovery is RecoveryAction.RETRY else self._build_banner_action(recovery)
        )

    def shut_down(self) -> None:
        """Save what is unsaved, and stop the timers."""
        self._redraw_timer.stop()
        self._save_timer.stop()
        self.attachment_controller.close()
        self.conversation.save()

    @qt_override
    def resizeEvent(self, event: QResizeEvent) -> None:
        """Keep the toast in the middle."""
        self.toast.update_position()

    def update_column_width(self) -> None:
        """Apply the current text zoom."""
        self.composer.editor.update_font()
        for part in (self.find_bar, self.banner, self.composer):
            part.setMaximumWidth(theme.apply_zoom(theme.COLUMN_WIDTH))

    def on_chats_changed(self) -> None:
        """Request a refresh of the sidebar."""
        self.list_changed.emit()

    def on_turns_changed(self) -> None:
        """Refresh the open chat."""
        conversation = self.conversation
        temporary = is_temporary(conversation.chat_id)
        self.chat_changed.emit()
        empty = self._temporary_welcome if temporary else self.welcome
        self._pages.setCurrentWidget(self.transcript if conversation.turns else empty)
        self.transcript.refresh()
        self.composer.show_generating(conversation.streaming_reply is not None)
        self.composer.show_temporary(temporary)
        self.composer.meter.show_usage(conversation.last_started_reply)

    def on_reply_updated(self, is_open: bool) -> None:
        """Schedule a redraw and a save."""
        if is_open and not self._redraw_timer.isActive():
            self._redraw_timer.start()
        self._schedule_save()

    def on_draft_changed(self) -> None:
        """Show the open chat's draft."""
        self.composer.show_draft(self.conversation.draft)
        self.attachment_controller.sync_with_draft()

    def on_request_rejected(self, reason: str, recovery: RecoveryAction) -> None:
        """Show the reason in the banner."""
        self.show_error(reason, recovery)

    def _build_banner_action(self, recovery: RecoveryAction) -> BannerAction:
        return RECOVERY_LABELS[recovery], partial(self.recovery_requested.emit, recovery)

    def _lay_out(self) -> None:
        for page in (self.welcome, self._temporary_welcome, self.transcript):
            self._pages.addWidget(page)
        above, *below = (
            create_centred_row(part, theme.COLUMN_WIDTH) for part in (self.find_bar, self.banner, self.composer)
        )
        layout = create_column(above, self._pages, *below)
        layout.setContentsMargins(0, 0, 0, 18)
        layout.setStretch(1, 1)
        self.setLayout(layout)
        self.update_column_width()

    def _connect_signals(self) -> None:
        composer = self.composer
        self._redraw_timer.timeout.connect(self._draw_reply)
        self._save_timer.timeout.connect(self._save)
        composer.editor.textChanged.connect(self._on_text_changed)
        composer.editor.recall_requested.connect(self._edit_last_question)
        composer.editor.page_requested.connect(self.transcript.scroll_page)
        composer.send_requested.connect(self._send)
        composer.stop_requested.connect(self._stop)
        composer.edit_cancelled.connect(self._cancel_edit)
        composer.think.clicked.connect(self._set_thinking)
        self.transcript.requested.connect(self._on_action_requested)
        self.transcript.source_requested.connect(lambda sources, number: SourceDialog(self, sources, number).open())
        self.transcript.key_forwarded.connect(self._forward_key)
        self.find_bar.closed.connect(composer.setFocus)

    def _draw_reply(self) -> None:
        start = time.thread_time()
        self.transcript.refresh()
        milliseconds = (time.thread_time() - start) * 1000
        self._redraw_timer.setInterval(max(_REDRAW_MILLISECONDS, round(milliseconds / _MAX_DRAWING_FRACTION)))

    def _on_action_requested(self, action: MessageAction, view: MessageView) -> None:
        self.run_action(
            action, view.state.turn, view.footer.regenerate if action is MessageAction.OTHER_MODEL else None
        )

    def _forward_key(self, event: QKeyEvent) -> None:
        self.composer.setFocus(Qt.FocusReason.OtherFocusReason)
        self.composer.editor.keyPressEvent(event)

    def _on_text_changed(self) -> None:
        self.conversation.set_draft_text(self.composer.editor.text())
        self._schedule_save()

    def _schedule_save(self) -> None:
        if not self._save_timer.isActive():
            self._save_timer.start()

    def _save(self) -> None:
        with self.catch_store_errors():
            self.conversation.save()

    def _send(self) -> None:
        self.banner.dismiss()
        editing = self.conversation.draft.editing
        if not (self.has_model or (editing and editing.role is Role.ASSISTANT)):
            action = self._build_banner_action(RecoveryAction.CHOOSE_MODEL)
            self.banner.show_info("There is no model to answer yet. Send your message once one is ready.", action)
            return
        self.transcript.enable_auto_scroll()
        with self.catch_store_errors():
            if (files := self.attachment_controller.collect_texts()) is not None:
                self.conversation.send(files)
        self.composer.setFocus()

    def _stop(self) -> None:
        self.composer.setFocus()
        with self.catch_store_errors():
            self.conversation.generations.stop(self.conversation.chat_id)

    def _cancel_edit(self) -> None:
        with self.catch_store_errors():
            self.conversation.pop_draft()
        self.composer.setFocus()

    def _edit_last_question(self) -> None:
        if turn := self._find_last_turn(Role.USER):
            self.run_action(MessageAction.EDIT, turn)

    def _set_thinking(self, enabled: bool) -> None:
        with self.catch_store_errors():
            self.conversation.set_options(replace(self.conversation.options, thinking=enabled))

    def _reveal_last_button(self) -> QWidget:
        self.transcript.scroll_to_end()
        return self.transcript.views[-1].footer.copy

    def _find_last_turn(self, role: Role) -> Turn | None:
        return next((turn for turn in reversed(self.conversation.turns) if turn.message.role is role), None)
