"""One turn of the transcript: reasoning, text, any error, and the footer, one above another."""

import math
from functools import partial

from PySide6.QtCore import QEvent, QRect, Qt, Signal
from PySide6.QtGui import QColor, QEnterEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from parlour.chats.records import RecoveryAction, RetrievalContext, Role
from parlour.ui import theme
from parlour.ui.chat import message_footer
from parlour.ui.chat.message_footer import MessageAction, MessageFooter, MessageViewState
from parlour.ui.chat.strings import RECOVERY_LABELS, format_reasoning_caption
from parlour.ui.documents.chips import FileChips, SourceChips
from parlour.ui.markdown.message_text import MessageText
from parlour.ui.overrides import qt_override
from parlour.ui.widgets.banner import Banner
from parlour.ui.widgets.controls import Button, Label

OVERHANG = 6
"""The view is this much wider than the column on each side, so that its icons line up with the text."""
_TRUNCATION_MARKER_HEIGHT = 44
_BUBBLE_WIDTH_FRACTION = 0.8
_BUBBLE_PADDING = (15, 9)
_REASONING_INDENT = 16
_GAP = 6


class MessageView(QWidget):
    """Shows one message while it is near the viewport. Its optional parts are created on first use."""

    requested = Signal(object, object)
    """A `MessageAction`, and this view."""
    source_requested = Signal(object, int)
    height_changed = Signal()

    def __init__(self, index: int, state: MessageViewState, parent: QWidget) -> None:
        super().__init__(parent)
        self.index = index
        """The turn's index in the chat."""
        self.state = state
        self.is_fully_rendered = False
        """Whether all its text had been rendered at the last layout, so that its height is final."""
        self._is_user = state.turn.message.role is Role.USER
        self._bubble = QRect()
        self._layout_width = 0
        self.truncation_marker: Label | None = None
        self.reasoning_toggle: Button | None = None
        self.reasoning: MessageText | None = None
        self.error: Banner | None = None
        self.files: FileChips | None = None
        self.warning: Label | None = None
        self.sources: SourceChips | None = None
        self.text = self._add_text(
            MessageText("Your message" if self._is_user else "Reply", is_markdown=not self._is_user)
        )
        self.footer = MessageFooter(state.turn.message.role)
        self.footer.setParent(self)
        self.footer.requested.connect(self._emit_action)
        self.text.citation_clicked.connect(self._open_source)
        self.ensurePolished()
        self._refresh()

    def show_state(self, state: MessageViewState) -> None:
        """Update the view. Call `lay_out` afterwards."""
        if state != self.state:
            self.state = state
            self._refresh()

    def lay_out(self, column_width: int) -> int:
        """Lay the parts out for a column's width, and return the height."""
        self.is_fully_rendered = not (self.text.is_partial or (self.reasoning and self.reasoning.is_partial))
        if column_width == self._layout_width:
            return self.height()
        self._layout_width, top = column_width, 0
        if self.truncation_marker and self.state.is_first_in_context:
            width = self.truncation_marker.sizeHint().width()
            self.truncation_marker.setGeometry(
                OVERHANG + (column_width - width) // 2, 0, width, _TRUNCATION_MARKER_HEIGHT // 2
            )
            top += _TRUNCATION_MARKER_HEIGHT
        if self.reasoning_toggle:
            self.reasoning_toggle.setGeometry(QRect(OVERHANG - 1, top, *self.reasoning_toggle.sizeHint().toTuple()))
            top += self.reasoning_toggle.height() + _GAP
        if self.reasoning and self.state.is_reasoning_expanded:
            width = column_width - _REASONING_INDENT
            self.reasoning.setGeometry(OVERHANG + _REASONING_INDENT, top, width, self.reasoning.wrap_to_width(width))
            top += self.reasoning.height() + 2 * _GAP
        if self.files:
            top += self.files.lay_out_at(OVERHANG, top, column_width) + _GAP
        if self._is_user and (self.state.turn.message.text or not self.files):
            top += self._lay_out_bubble(top, column_width)
        elif self.state.turn.message.text:
            self.text.setGeometry(OVERHANG, top, column_width, self.text.wrap_to_width(column_width))
            top += self.text.height()
        if self.warning:
            self.warning.setGeometry(OVERHANG, top + _GAP, column_width, self.warning.heightForWidth(column_width))
            top += self.warning.height() + _GAP
        if self.sources:
            top += self.sources.lay_out_at(OVERHANG, top + 2 * _GAP, column_width) + 2 * _GAP + 2
        if self.error and not self.error.isHidden():
            self.error.setGeometry(OVERHANG, top + _GAP, column_width, self.error.heightForWidth(column_width))
            top += self.error.height() + _GAP
        self.footer.setGeometry(0, top + 2, column_width + OVERHANG, message_footer.HEIGHT)
        self.resize(column_width + 2 * OVERHANG, top + message_footer.HEIGHT + (4 if self._is_user else 20))
        return self.height()

    def list_focusable_widgets(self) -> list[QWidget]:
        """Return the widgets that can take the focus, from top to bottom."""
        parts = [
            self.reasoning_toggle,
            self.reasoning,
            self.text,
            *self.text.copy_buttons.values(),
            *self.text.table_bars.values(),
            *(self.sources.chips if self.sources else ()),
            self.error and self.error.action,
        ]
        return [*filter(None, parts), *self.footer.buttons]

    @qt_override
    def enterEvent(self, event: QEnterEvent) -> None:
        """Show the buttons."""
        self.footer.set_hovered(True)

    @qt_override
    def leaveEvent(self, event: QEvent) -> None:
        """Hide the buttons."""
        self.footer.set_hovered(False)

    @qt_override
    def paintEvent(self, event: QPaintEvent) -> None:
        """Draw the bubble behind a user's message, the bar beside reasoning, and the line where the context is cut."""
        colours = theme.get_colours()
        with QPainter(self) as painter:
            if self.truncation_marker and self.state.is_first_in_context:
                middle, length = (
                    self.truncation_marker.geometry().center().y() + 1,
                    self.truncation_marker.x() - OVERHANG - 12,
                )
                for left in (OVERHANG, self.width() - OVERHANG - length):
                    painter.fillRect(left, middle, length, 1, QColor(colours.accent))
            if self.reasoning and self.state.is_reasoning_expanded:
                painter.fillRect(OVERHANG + 1, self.reasoning.y(), 2, self.reasoning.height(), QColor(colours.border))
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(QColor(colours.raised))
            painter.drawRoundedRect(self._bubble, 16, 16)

    def _add_text(self, text: MessageText) -> MessageText:
        text.setParent(self)
        text.height_changed.connect(self._invalidate_layout)
        return text

    def _invalidate_layout(self) -> None:
        self._layout_width = 0
        self.height_changed.emit()

    def _emit_action(self, action: MessageAction) -> None:
        self.requested.emit(action, self)

    def _toggle_reasoning(self) -> None:
        self._emit_action(MessageAction.TOGGLE_REASONING)

    def _refresh(self) -> None:
        state, message = self.state, self.state.turn.message
        self._layout_width = 0
        if state.is_first_in_context and not self.truncation_marker:
            self.truncation_marker = Label("The model no longer sees the messages above", "caption")
            self.truncation_marker.setParent(self)
        if self.truncation_marker:
            self.truncation_marker.setVisible(state.is_first_in_context)
        if message.reasoning:
            self._show_reasoning()
        if message.material:
            self._show_retrieval_context(message.material)
        if state.lists_sources and state.activity is None and message.text:
            self._show_sources()
        self.text.set_citation_count(len(state.sources))
        self.text.show_text(message.text, is_growing=state.activity is not None)
        self.text.setVisible(bool(message.text))
        if message.error and not self.error:
            self.error = Banner(can_dismiss=False)
            self.error.setParent(self)
        if self.error and self.error.label.text() != (message.error or ""):
            self.error.dismiss()
            if message.error:
                self.error.show_error(
                    message.error,
                    (
                        RECOVERY_LABELS[message.remedy or RecoveryAction.RETRY],
                        partial(self._emit_action, MessageAction.RECOVER),
                    ),
                )
        self.footer.show_state(state)

    def _open_source(self, number: int) -> None:
        self.source_requested.emit(self.state.sources, number)

    def _show_retrieval_context(self, context: RetrievalContext) -> None:
        if context.attachments and not self.files:
            self.files = FileChips(self, context.attachments)
        if context.notices and not self.warning:
            self.warning = Label("\n".join(context.notices), "caption", wrap=True)
            self.warning.setAlignment(Qt.AlignmentFlag.AlignRight)
            self.warning.setParent(self)
            self.warning.show()

    def _show_sources(self) -> None:
        if not self.sources:
            self.sources = SourceChips(self)
            self.sources.selected.connect(self._open_source)
        self.sources.show_sources(self.state.sources, self.state.turn.message.text)

    def _show_reasoning(self) -> None:
        state, message = self.state, self.state.turn.message
        if not self.reasoning_toggle:
            self.reasoning_toggle = Button("Reasoning", "fold", "next")
            self.reasoning_toggle.setLayoutDirection(Qt.LayoutDirection.RightToLeft)  # puts the arrow after the words
            self.reasoning_toggle.setCheckable(True)
            self.reasoning_toggle.setParent(self)
            self.reasoning_toggle.clicked.connect(self._toggle_reasoning)
            self.reasoning_toggle.show()
        # The mark keeps a closing "…" on the right.
        self.reasoning_toggle.setText(
            format_reasoning_caption(message, is_streaming=state.activity is not None) + " \N{LEFT-TO-RIGHT MARK}"
        )
        self.reasoning_toggle.setChecked(state.is_reasoning_expanded)
        self.reasoning_toggle.set_icon_name("expand" if state.is_reasoning_expanded else "next")
        if state.is_reasoning_expanded:
            self.reasoning = self.reasoning or self._add_text(MessageText("Reasoning", variant="muted"))
            self.reasoning.show_text(message.reasoning, is_growing=state.activity is not None and not message.text)
        if self.reasoning:
            self.reasoning.setVisible(state.is_reasoning_expanded)

    def _lay_out_bubble(self, top: int, column_width: int) -> int:
        padding_x, padding_y = _BUBBLE_PADDING
        max_width = int(column_width * _BUBBLE_WIDTH_FRACTION) - 2 * padding_x
        height = self.text.wrap_to_width(max_width)
        width = max_width if height > self.window().height() else math.ceil(self.text.document().idealWidth()) + 1
        self.text.setGeometry(
            OVERHANG + column_width - padding_x - width, top + padding_y, width, self.text.wrap_to_width(width)
        )
        self._bubble = self.text.geometry().adjusted(-padding_x, -padding_y, padding_x, padding_y - 2)
        self.update()
        return self._bubble.height()
