"""The buttons and the caption under a message."""

from dataclasses import dataclass
from enum import Enum, auto

from PySide6.QtCore import QRectF, Qt, Signal
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from parlour.chats.records import RetrievedChunk, Role, Status, Turn
from parlour.ui import theme
from parlour.ui.chat.strings import format_reply_caption
from parlour.ui.overrides import qt_override
from parlour.ui.widgets.controls import Button, CopyButton, ElidedLabel, Label, escape_tooltip
from parlour.ui.widgets.layouts import create_row

HEIGHT = 30
_BAR_WIDTH = 260


class MessageAction(Enum):
    """An action on a message."""

    EDIT = auto()
    REGENERATE = auto()
    OTHER_MODEL = auto()
    CONTINUE = auto()
    PREVIOUS = auto()
    NEXT = auto()
    RECOVER = auto()
    TOGGLE_REASONING = auto()


@dataclass(frozen=True)
class MessageViewState:
    """Everything that decides how a turn looks."""

    turn: Turn
    is_last: bool = False
    is_first_in_context: bool = False
    """The turns above this one are outside the model's context."""
    is_locked: bool = False
    """A reply is being generated, so the chat cannot branch."""
    is_reasoning_expanded: bool = False
    is_remote: bool = False
    """The chat's model is on a server, which cannot continue a reply."""
    chat_model: str = ""
    activity: str | None = None
    """The progress text, on the reply that is being generated."""
    progress: float | None = None
    sources: tuple[RetrievedChunk, ...] = ()
    """The chunks that a reply's citations refer to."""
    lists_sources: bool = False
    """They were retrieved for the message that it answers, not for an earlier one."""


class MessageFooter(QWidget):
    """Under a user's message, the buttons show only on hover or focus."""

    requested = Signal(object)

    def __init__(self, role: Role) -> None:
        super().__init__()
        self._is_user = role is Role.USER
        self._text = ""
        self._progress: float | None = None
        self._last_state: object = None
        self.previous = self._create_button("Previous version", "previous", MessageAction.PREVIOUS)
        self.branch = Label(variant="caption")
        self.next = self._create_button("Next version", "next", MessageAction.NEXT)
        self.copy = CopyButton("Copy", lambda: self._text)
        self.edit = self._create_button("Edit", "edit", MessageAction.EDIT)
        self._actions = [self.copy, self.edit]
        if self._is_user:
            layout = create_row(None, *self._actions, self.previous, self.branch, self.next, spacing=0)
        else:
            self.caption = ElidedLabel(variant="caption", elide_mode=Qt.TextElideMode.ElideRight)
            self.regenerate = self._create_button("Regenerate", "regenerate", MessageAction.REGENERATE)
            self.other_model = self._create_button("Regenerate with another model", "expand", MessageAction.OTHER_MODEL)
            self.other_model.setFixedWidth(18)
            self.continue_button = self._create_button("Continue", "continue", MessageAction.CONTINUE)
            self._actions += [self.continue_button, self.regenerate, self.other_model]
            layout = create_row(self.previous, self.branch, self.next, *self._actions, self.caption, spacing=0)
            layout.setStretchFactor(self.caption, 1)
        self.setLayout(layout)
        self.buttons = self.findChildren(Button)
        """From left to right, since the layout gave them their parent in that order."""
        self.set_hovered(False)

    def show_state(self, view_state: MessageViewState) -> None:
        """Update the footer."""
        turn, message, is_streaming = view_state.turn, view_state.turn.message, view_state.activity is not None
        self._text = message.text
        caption = (
            format_reply_caption(message, view_state.chat_model) if view_state.activity is None else view_state.activity
        )
        state = (
            caption,
            turn.sibling_ids,
            is_streaming,
            view_state.is_locked,
            view_state.is_last,
            view_state.is_remote,
            view_state.progress,
        )
        if state == self._last_state:
            return
        self._last_state, self._progress = state, view_state.progress
        count = len(turn.sibling_ids)
        self.branch.setText(f"{turn.sibling_index + 1}/{count}")
        for control in (self.previous, self.branch, self.next):
            control.setVisible(count > 1 and not is_streaming)
        self.previous.setEnabled(not view_state.is_locked and turn.sibling_index > 0)
        self.next.setEnabled(not view_state.is_locked and turn.sibling_index < count - 1)
        for button in self._actions:
            button.setVisible(not is_streaming)
            button.setEnabled(not view_state.is_locked or button is self.copy)
        if not self._is_user:
            is_unfinished = message.status is not Status.COMPLETE and message.can_continue and not view_state.is_remote
            self.continue_button.setVisible(view_state.is_last and is_unfinished and not is_streaming)
            self.caption.setText(caption)
            self.caption.setToolTip("" if is_streaming else escape_tooltip(format_reply_caption(message, "")))
            self.caption.setContentsMargins(6 if is_streaming else 10, 0, 0, 0)
        self.update()

    def set_hovered(self, is_hovered: bool) -> None:
        """Note whether the pointer is over the message."""
        if self._is_user:
            for button in self._actions:
                button.set_transparent(not is_hovered)

    @qt_override
    def paintEvent(self, event: QPaintEvent) -> None:
        """Draw the prefill progress."""
        if self._progress is not None:
            colours = theme.get_colours()
            with QPainter(self) as painter:
                painter.setRenderHint(QPainter.RenderHint.Antialiasing)
                painter.setPen(Qt.PenStyle.NoPen)
                for colour, fraction in ((colours.selected, 1), (colours.accent, self._progress)):
                    painter.setBrush(QColor(colour))
                    painter.drawRoundedRect(QRectF(6, HEIGHT - 3, _BAR_WIDTH * fraction, 3), 1.5, 1.5)

    def _create_button(self, name: str, icon: str, action: MessageAction) -> Button:
        button = Button(name, "icon", icon)
        button.setProperty("request", action.value)
        button.clicked.connect(self._emit_action)
        return button

    def _emit_action(self) -> None:
        self.requested.emit(MessageAction(self.sender().property("request")))
