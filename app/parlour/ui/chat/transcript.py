"""The scrolling list of turns. Only those near the viewport exist as widgets."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise

from PySide6.QtCore import QEvent, QPoint, QSignalBlocker, Qt, QTimer, Signal
from PySide6.QtGui import (
    QColor,
    QGuiApplication,
    QKeyEvent,
    QKeySequence,
    QLinearGradient,
    QPainter,
    QPaintEvent,
    QResizeEvent,
)
from PySide6.QtWidgets import QAbstractScrollArea, QFrame, QWidget

from parlour.chats.records import Role
from parlour.providers.remote.records import RemoteModel
from parlour.services import request_builder
from parlour.services.conversation import Conversation
from parlour.ui import theme
from parlour.ui.chat.message_footer import MessageAction, MessageViewState
from parlour.ui.chat.message_view import MessageView
from parlour.ui.chat.strings import format_progress_caption
from parlour.ui.overrides import qt_override
from parlour.ui.widgets.controls import Button

_ESTIMATED_HEIGHT = 140
_MARGIN = 24
_SCROLL_STEP = 24
_OVERSCAN = 300
"""Pixels beyond each edge of the viewport in which turns are measured before they scroll in."""
_FADE_HEIGHT = 16


class Transcript(QAbstractScrollArea):
    """Shows the open chat. It auto-scrolls with a growing reply only while it is scrolled to the end."""

    requested = Signal(object, object)
    """A `MessageAction`, and the `MessageView` that it is about."""
    source_requested = Signal(object, int)
    """A reply's sources, and the number of one."""
    key_forwarded = Signal(object)
    """A key that belongs in the composer."""

    def __init__(self, conversation: Conversation) -> None:
        super().__init__()
        self._conversation = conversation
        self._chat_id = ""
        self._heights: list[int] = []
        self._views: dict[int, MessageView] = {}
        """By message id."""
        self._expanded_ids: set[int] = set()
        self._terms: Sequence[str] = ()
        self._is_following = True
        self._is_scrolling_up = False
        self._is_arranging = False
        self.chat_model = ""
        self.setAccessibleName("Conversation")
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.viewport().setAutoFillBackground(False)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.verticalScrollBar().setSingleStep(_SCROLL_STEP)
        self._top_fade, self._bottom_fade = EdgeFade(self, is_top=True), EdgeFade(self, is_top=False)
        self.end_button = Button("Go to the end", "floating", "down")
        self.end_button.setParent(self)
        self.end_button.clicked.connect(self.scroll_to_end)
        self._restyle_timer = QTimer(self, singleShot=True)
        self._restyle_timer.timeout.connect(self._rebuild_views)

    @property
    def views(self) -> list[MessageView]:
        """The turns that have widgets, from the top down."""
        return sorted(self._views.values(), key=MessageView.y)

    def enable_auto_scroll(self) -> None:
        """Go to the end at the next refresh, and stay there as it grows."""
        self._is_following = True

    def disable_auto_scroll(self) -> None:
        """Keep the top of the view where it is at the next refresh."""
        self._is_following = False

    def scroll_to_end(self) -> None:
        """Scroll to the end now."""
        self.enable_auto_scroll()
        self.refresh()

    def scroll_page(self, step: int) -> None:
        """Scroll by nearly a viewport."""
        bar = self.verticalScrollBar()
        bar.setValue(bar.value() + step * (bar.pageStep() - 2 * _SCROLL_STEP))

    def highlight(self, terms: Sequence[str], index: int | None = None, occurrence: int = 0) -> None:
        """Highlight terms, and scroll to one occurrence in the turn at `index`."""
        self._terms = terms
        for view in self._views.values():
            view.text.highlight(terms, None)
        if index is not None:
            message_id, page = self._conversation.turns[index].message.id, self.viewport().height()
            if message_id not in self._views:
                self.refresh(pinned=(index, 0))
            view = self._views[message_id]
            with QSignalBlocker(view):  # it may grow, and a refresh could then let go of it
                depth = view.text.y() + (view.text.highlight(terms, occurrence) or 0)
            is_visible = _MARGIN <= view.y() + depth <= page - 2 * _MARGIN
            self.refresh(pinned=(index, view.y() if is_visible else page // 3 - depth))

    def refresh(self, pinned: tuple[int, int] | None = None) -> None:
        """Show the current turns at the same scroll position, or with turn `pinned[0]` at y = `pinned[1]`."""
        if self._is_arranging:
            return
        count, stale = len(self._conversation.turns), self._views
        reusable = stale
        if self._chat_id != self._conversation.chat_id:
            self._chat_id, self._heights, self._expanded_ids, reusable = self._conversation.chat_id, [], set(), {}
        self._heights = self._heights[:count] + [_ESTIMATED_HEIGHT] * (count - len(self._heights))
        self._views, self._is_arranging = {}, True
        try:
            if count:
                self._lay_out_views(reusable, pinned)
        finally:
            self._is_arranging = False
        self._delete_views([view for message_id, view in stale.items() if self._views.get(message_id) is not view])
        self._top_fade.setVisible(self.verticalScrollBar().value() > 0)
        self.end_button.setVisible(bool(count) and not self._is_following)

    @qt_override
    def resizeEvent(self, event: QResizeEvent) -> None:
        """Fit the turns to the new size."""
        for fade, top in ((self._top_fade, 0), (self._bottom_fade, self.height() - _FADE_HEIGHT)):
            fade.setGeometry(0, top, self.viewport().width(), _FADE_HEIGHT)
        self.end_button.move(
            (self.width() - self.end_button.width()) // 2, self.height() - self.end_button.height() - 6
        )
        self.refresh()

    @qt_override
    def changeEvent(self, event: QEvent) -> None:
        """Rebuild the views for a new theme or zoom."""
        super().changeEvent(event)
        if event.type() == QEvent.Type.StyleChange and self._views:
            self._restyle_timer.start()

    @qt_override
    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Scroll, or forward typed text to the composer."""
        if event.key() == Qt.Key.Key_Home:
            self.refresh(pinned=(0, 0))
        elif event.key() == Qt.Key.Key_End:
            self.scroll_to_end()
        elif event.matches(QKeySequence.StandardKey.Paste) or (event.text().strip() and event.text().isprintable()):
            self.key_forwarded.emit(event)
        else:
            super().keyPressEvent(event)

    def update_tab_order(self) -> None:
        """Set the tab order of the messages to top-down."""
        controls = (control for view in self.views for control in view.list_focusable_widgets())
        for before, after in pairwise([self, *controls, self.end_button]):
            QWidget.setTabOrder(before, after)

    def ensure_visible(self, widget: QWidget) -> None:
        """Scroll to `widget`, unless it is visible."""
        if self.viewport().isAncestorOf(widget):
            top, bar = widget.mapTo(self.viewport(), QPoint()).y(), self.verticalScrollBar()
            if not -widget.height() + _MARGIN < top < self.viewport().height() - _MARGIN:
                bar.setValue(bar.value() + top - self.viewport().height() // 2)

    @qt_override
    def scrollContentsBy(self, dx: int, dy: int) -> None:
        """Update the views after the user scrolls."""
        if not self._is_arranging:
            bar = self.verticalScrollBar()
            self._is_following = bar.value() == bar.maximum()
            self._is_scrolling_up = dy > 0 and not bar.isSliderDown()
            self.refresh()

    def _rebuild_views(self) -> None:
        self._delete_views(list(self._views.values()))
        self._views = {}
        self.refresh()

    def _delete_views(self, views: list[MessageView]) -> None:
        for view in views:
            if view.isAncestorOf(self.window().focusWidget()):
                self.setFocus()
            view.hide()
            view.deleteLater()

    def _find_anchor(self, views: Iterable[MessageView]) -> tuple[int, int]:
        """Return the turn whose top edge stays fixed while measuring the others corrects their estimated heights."""
        count, value = len(self._heights), self.verticalScrollBar().value()
        is_selecting = QGuiApplication.mouseButtons() and self.viewport().isAncestorOf(self.window().focusWidget())
        if self._is_following and not is_selecting:
            return count, self.viewport().height()
        tops = [0, *accumulate(self._heights)]
        anchor = min(bisect_right(tops, value), count) - 1
        if self._is_scrolling_up:
            # What comes in from above has to grow upwards, so a turn that has been seen already is held.
            seen = min(
                (view.index for view in views if anchor <= view.index < count and view.is_fully_rendered),
                default=anchor,
            )
            anchor = seen if tops[seen] - value < 2 * self.viewport().height() else anchor
        return anchor, tops[anchor] - value

    def _lay_out_views(self, reusable: dict[int, MessageView], pinned: tuple[int, int] | None) -> None:
        bar, page, count = self.verticalScrollBar(), self.viewport().height(), len(self._heights)
        anchor, anchor_top = pinned or self._find_anchor(reusable.values())
        self._is_scrolling_up &= pinned is None
        get_state = self._make_state_getter()
        placed: dict[int, MessageView] = {}
        index, edge = anchor, anchor_top
        while index < count and (edge < page + _OVERSCAN or index == anchor):
            placed[index] = self._measure_view(index, get_state(index), reusable)
            edge += self._heights[index]
            index += 1
        # A chat that ends above the bottom edge slides down, and so shows more at the top.
        index, edge = anchor, anchor_top + max(0, page - edge)
        while index > 0 and edge > -_OVERSCAN:
            index -= 1
            placed[index] = self._measure_view(index, get_state(index), reusable)
            edge -= self._heights[index]
        self._keep_selected(reusable, placed)

        tops = [0, *accumulate(self._heights)]
        bar.setRange(0, max(0, tops[-1] - page))
        bar.setPageStep(page)
        bar.setEnabled(bar.maximum() > 0)
        bar.setValue(tops[anchor] - anchor_top)
        self._is_following = bar.value() == bar.maximum()
        for index, view in placed.items():
            view.move((self.width() - view.width()) // 2, tops[index] - bar.value())
            view.show()

    def _keep_selected(self, reusable: dict[int, MessageView], placed: dict[int, MessageView]) -> None:
        """Keep the view that has the user's selection, even outside the viewport."""
        for message_id, view in reusable.items():
            if message_id not in self._views and view.text.hasFocus() and view.text.textCursor().hasSelection():
                index = view.index
                if [turn.message.id for turn in self._conversation.turns[index : index + 1]] == [message_id]:
                    placed[index] = self._views[message_id] = view

    def _make_state_getter(self) -> Callable[[int], MessageViewState]:
        conversation = self._conversation
        reply, last_started = conversation.streaming_reply, conversation.last_started_reply
        prefill = reply.prefill_progress if reply and not reply.is_decoding else None
        retrieval = reply.retrieval_progress if reply else None
        fraction = prefill.done / prefill.total if prefill else retrieval.fraction if retrieval else None

        def get_state(index: int) -> MessageViewState:
            turn, is_last = conversation.turns[index], index == len(conversation.turns) - 1
            is_reply = turn.message.role is Role.ASSISTANT
            lists_sources = is_reply and index > 0 and bool(conversation.turns[index - 1].message.chunks)
            may_cite = lists_sources or (is_reply and "[" in turn.message.text)
            return MessageViewState(
                turn,
                is_last,
                is_first_in_context=last_started is not None and 0 < index == last_started.dropped_messages,
                is_locked=reply is not None,
                is_reasoning_expanded=turn.message.id in self._expanded_ids,
                is_remote=RemoteModel.parse(conversation.options.model) is not None,
                chat_model=self.chat_model,
                activity=format_progress_caption(reply) if reply and is_last else None,
                progress=fraction if is_last else None,
                sources=request_builder.get_citable_chunks(conversation.turns, index) if may_cite else (),
                lists_sources=lists_sources,
            )

        return get_state

    def _measure_view(self, index: int, state: MessageViewState, reusable: dict[int, MessageView]) -> MessageView:
        message_id = state.turn.message.id
        view = self._views[message_id] = reusable.get(message_id) or self._create_view(index, state)
        view.show_state(state)
        height = view.lay_out(min(theme.apply_zoom(theme.COLUMN_WIDTH), self.width() - 2 * _MARGIN))
        self._heights[index] = height if view.is_fully_rendered else max(height, self._heights[index])
        return view

    def _create_view(self, index: int, state: MessageViewState) -> MessageView:
        view = MessageView(index, state, self.viewport())
        view.requested.connect(self._on_action_requested)
        view.source_requested.connect(self.source_requested)
        view.height_changed.connect(self.refresh)
        if self._terms:
            view.text.highlight(self._terms, None)
        return view

    def _on_action_requested(self, action: MessageAction, view: MessageView) -> None:
        if action is MessageAction.TOGGLE_REASONING:
            self._expanded_ids ^= {view.state.turn.message.id}
            self.refresh(pinned=(view.index, view.y()))
        else:
            self.requested.emit(action, view)


class EdgeFade(QWidget):
    """A gradient from the page's colour to transparent, at an edge of the transcript."""

    def __init__(self, parent: QWidget, *, is_top: bool) -> None:
        super().__init__(parent)
        self._is_top = is_top
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)

    @qt_override
    def paintEvent(self, event: QPaintEvent) -> None:
        """Draw the gradient."""
        colour, gradient = QColor(theme.get_colours().page), QLinearGradient(0, 0, 0, _FADE_HEIGHT)
        gradient.setColorAt(not self._is_top, colour)
        colour.setAlpha(0)
        gradient.setColorAt(self._is_top, colour)
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), gradient)
