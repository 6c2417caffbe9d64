"""The composer: the message editor, with its tools, Send and Stop."""

import math
from pathlib import Path

from PySide6.QtCore import QMimeData, Qt, QTimer, Signal
from PySide6.QtGui import QInputMethodEvent, QKeyEvent, QMouseEvent, QResizeEvent, QTextCursor
from PySide6.QtWidgets import QApplication, QFrame, QPlainTextEdit, QWidget

from parlour.chats.records import Draft, Role
from parlour.ui import theme
from parlour.ui.chat.context_meter import ContextMeter
from parlour.ui.documents.attachment_bar import AttachmentBar
from parlour.ui.overrides import qt_override
from parlour.ui.widgets.controls import Button, Label, set_style_property
from parlour.ui.widgets.fields import get_raw_text
from parlour.ui.widgets.layouts import create_column, create_row

_MIN_HEIGHT = 32
_MAX_HEIGHT = 220
_EDIT_NOTES = {
    Role.USER: "Editing your message. The original is kept as another version.",
    Role.ASSISTANT: "Editing the reply. The original is kept as another version.",
}
CARET_IDLE_SECONDS = 5


def get_local_files(data: QMimeData) -> list[Path]:
    """The files that were dropped or pasted."""
    return [Path(url.toLocalFile()) for url in data.urls() if url.isLocalFile()]


class MessageEdit(QPlainTextEdit):
    """A plain-text editor that grows with its text. Enter submits and Shift+Enter breaks the line."""

    submitted = Signal()
    recall_requested = Signal()
    """Up was pressed in the empty box."""
    page_requested = Signal(int)
    files_pasted = Signal(list)
    image_pasted = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._is_composing = False
        self.setObjectName("message")
        self.setAccessibleName("Message")
        CaretIdleTimer(self)
        self.setTabChangesFocus(True)
        self.document().setDocumentMargin(6)
        self.setFixedHeight(_MIN_HEIGHT)
        self.textChanged.connect(self._update_height)

    def text(self) -> str:
        """What the box holds."""
        return get_raw_text(self)

    def update_font(self) -> None:
        """Apply the message font at the current zoom."""
        for widget in (self, self.viewport()):
            widget.setFont(theme.get_message_font())
        self._update_height()

    @qt_override
    def canInsertFromMimeData(self, source: QMimeData) -> bool:
        """Leave dropped files to the window."""
        return source.hasText() and not get_local_files(source)

    @qt_override
    def insertFromMimeData(self, source: QMimeData) -> None:
        """Emit pasted files and images, and insert text."""
        if paths := get_local_files(source):
            self.files_pasted.emit(paths)
        elif source.hasImage() and not source.hasText():
            self.image_pasted.emit()
        else:
            super().insertFromMimeData(source)

    @qt_override
    def inputMethodEvent(self, event: QInputMethodEvent) -> None:
        """Note whether an input method is in the middle of a word."""
        self._is_composing = bool(event.preeditString())
        super().inputMethodEvent(event)
        self._update_height()

    @qt_override
    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Submit on Enter, unless the key belongs to an input method."""
        if event.key() in (Qt.Key.Key_PageUp, Qt.Key.Key_PageDown) and not self.verticalScrollBar().isVisible():
            self.page_requested.emit(-1 if event.key() == Qt.Key.Key_PageUp else 1)
        elif event.key() == Qt.Key.Key_Up and self.document().isEmpty() and not self._is_composing:
            self.recall_requested.emit()
        elif event.key() not in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            super().keyPressEvent(event)
        elif self._is_composing:
            event.accept()
        elif event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self.insertPlainText("\n")
            self.ensureCursorVisible()
        else:
            self.submitted.emit()

    @qt_override
    def resizeEvent(self, event: QResizeEvent) -> None:
        """Update the height, since the number of lines may have changed."""
        super().resizeEvent(event)
        self._update_height()

    def _update_height(self) -> None:
        # Only the paragraphs that are asked about are laid out, which keeps a long paste quick.
        paragraph, height = self.document().firstBlock(), self.document().documentMargin() + 1
        while paragraph.isValid() and height <= _MAX_HEIGHT:
            height += self.blockBoundingRect(paragraph).height()
            paragraph = paragraph.next()
        content_height = math.ceil(height)
        self.setFixedHeight(max(_MIN_HEIGHT, min(_MAX_HEIGHT, content_height)))
        policy = Qt.ScrollBarPolicy
        self.setVerticalScrollBarPolicy(
            policy.ScrollBarAsNeeded if content_height > _MAX_HEIGHT else policy.ScrollBarAlwaysOff
        )


class Composer(QFrame):
    """Holds a draft, which is a new message or an edit of an old one."""

    send_requested = Signal()
    stop_requested = Signal()
    edit_cancelled = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("composer")
        self.editor = MessageEdit()
        self.send = Button("Send", "round", "send")
        self.stop = Button("Stop", "round", "stop")
        self.attach = Button("Attach files", "icon", "attach")
        self.collections = Button("Collections", "chip", "model-folder")
        self.collections.setCheckable(True)
        self.attachment_bar = AttachmentBar()
        self._has_files = False
        self.think = Button("Think", "chip", "think")
        self.think.setCheckable(True)
        self.think.setToolTip("Let the model reason before it answers")
        self.meter = ContextMeter()
        cancel_edit = Button("Cancel editing", "icon", "close")
        self._edit_note = Label(variant="caption", wrap=True)
        self._edit_note.setContentsMargins(6, 0, 0, 0)
        self._edit_bar = QWidget()
        edit_layout = create_row(self._edit_note, cancel_edit)
        edit_layout.setStretch(0, 1)
        self._edit_bar.setLayout(edit_layout)
        self.extras = QWidget()
        """The widgets that are hidden while a tool needs their space."""
        self.extras.setLayout(create_row(self.attach, self.collections, self.think, None, self.meter))
        self.tools = create_row(None, self.extras, self.send, self.stop)
        self.tools.setStretchFactor(self.extras, 1)
        layout = create_column(self._edit_bar, self.attachment_bar, self.editor, self.tools, spacing=2)
        layout.setContentsMargins(10, 8, 9, 9)
        self.setLayout(layout)
        self.think.hide()
        self.setFocusProxy(self.editor)

        self.editor.submitted.connect(self._submit)
        self.editor.textChanged.connect(self._update_send_enabled)
        self.send.clicked.connect(self.send_requested)
        self.stop.clicked.connect(self.stop_requested)
        cancel_edit.clicked.connect(self.edit_cancelled)
        self.show_draft(Draft())
        self.show_generating(False)

    def show_draft(self, draft: Draft) -> None:
        """Replace what the box holds."""
        self._edit_bar.setVisible(draft.editing is not None)
        self._edit_note.setText(_EDIT_NOTES[draft.editing.role] if draft.editing else "")
        self.attach.setEnabled(not (draft.editing and draft.editing.role is Role.ASSISTANT))
        self._has_files = bool(draft.attachments)
        if draft.text != self.editor.text():
            self.editor.setPlainText(draft.text)
            self.editor.moveCursor(QTextCursor.MoveOperation.End)
        self._update_send_enabled()

    def show_temporary(self, is_temporary: bool) -> None:
        """Make it plain whether what is typed will be saved."""
        set_style_property(self, "temporary", str(is_temporary))
        self.editor.setPlaceholderText("Write a message that will not be saved" if is_temporary else "Write a message")

    @qt_override
    def mousePressEvent(self, event: QMouseEvent) -> None:
        """Focus the editor on a click anywhere in the frame."""
        self.editor.setFocus()

    def show_generating(self, is_generating: bool) -> None:
        """Show Stop instead of Send while a reply is being generated."""
        self.send.setVisible(not is_generating)
        self.stop.setVisible(is_generating)

    def _submit(self) -> None:
        if self.send.isEnabled() and not self.send.isHidden():
            self.send_requested.emit()

    def _update_send_enabled(self) -> None:
        self.send.setEnabled(self._has_files or bool(self.editor.text().strip()))


class CaretIdleTimer(QTimer):
    """Stops the caret blinking when nobody types, so that an idle window uses no CPU time."""

    def __init__(self, editor: QPlainTextEdit) -> None:
        super().__init__(editor, singleShot=True, interval=CARET_IDLE_SECONDS * 1000)
        self._blink_milliseconds = 0
        application = QApplication.instance()
        assert isinstance(application, QApplication)
        application.focusChanged.connect(self._resume_blinking)
        editor.cursorPositionChanged.connect(self._resume_blinking)
        self.timeout.connect(self._stop_blinking)

    def _stop_blinking(self) -> None:
        self._blink_milliseconds = QApplication.cursorFlashTime()
        QApplication.setCursorFlashTime(0)

    def _resume_blinking(self) -> None:
        if self._blink_milliseconds:
            QApplication.setCursorFlashTime(self._blink_milliseconds)
        self._blink_milliseconds = 0
        self.start()
