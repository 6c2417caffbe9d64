"""The sidebar's list: chats under their headings, or the hits of a search."""

import re
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from typing import Any

from msgspec import Struct
from PySide6.QtCore import QAbstractListModel, QModelIndex, QPersistentModelIndex, QPoint, QRect, QSize, Qt, Signal
from PySide6.QtGui import QColor, QFont, QFontMetrics, QMouseEvent, QPainter
from PySide6.QtWidgets import QLineEdit, QListView, QStyle, QStyledItemDelegate, QStyleOptionViewItem, QWidget

from parlour.chats.records import Chat
from parlour.chats.repository import is_temporary
from parlour.chats.search import SearchHit
from parlour.ui import theme
from parlour.ui.overrides import qt_override
from parlour.ui.widgets.controls import escape_tooltip

type _Index = QModelIndex | QPersistentModelIndex
_ROOT_INDEX = QModelIndex()
_ROW_HEIGHT = 34
_HIT_HEIGHT = 52
_PADDING = 11
_MORE_WIDTH = 30
_MAX_TITLE_LENGTH = 200
_SINGLE_LINE_FLAGS = Qt.AlignmentFlag.AlignVCenter | Qt.TextFlag.TextSingleLine


class ChatListEntry(Struct, frozen=True):
    """A row. With neither a chat nor a hit, it is a heading."""

    text: str
    chat: Chat | None = None
    hit: SearchHit | None = None
    is_generating: bool = False


class _ChatListModel(QAbstractListModel):
    renamed = Signal(object, str)

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.entries: list[ChatListEntry] = []

    @qt_override
    def rowCount(self, parent: _Index = _ROOT_INDEX) -> int:
        return 0 if parent.isValid() else len(self.entries)

    @qt_override
    def data(self, index: _Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        entry = self.entries[index.row()]
        if role in (Qt.ItemDataRole.DisplayRole, Qt.ItemDataRole.EditRole):
            return entry.text
        if role == Qt.ItemDataRole.AccessibleDescriptionRole and entry.hit:
            return entry.hit.snippet
        return escape_tooltip(entry.text) if role == Qt.ItemDataRole.ToolTipRole and entry.chat else None

    @qt_override
    def flags(self, index: _Index) -> Qt.ItemFlag:
        entry, flag = self.entries[index.row()] if index.isValid() else ChatListEntry(""), Qt.ItemFlag
        usable = flag.ItemIsEnabled | flag.ItemIsSelectable
        return usable | flag.ItemIsEditable if entry.chat else usable if entry.hit else flag.NoItemFlags

    @qt_override
    def setData(self, index: _Index, value: Any, role: int = Qt.ItemDataRole.EditRole) -> bool:
        entry, title = self.entries[index.row()], " ".join(value.split())
        if title and title != entry.text:
            self.renamed.emit(entry.chat, title)
        return True


class _ChatListDelegate(QStyledItemDelegate):
    def __init__(self, view: ChatList) -> None:
        super().__init__(view)
        self._view = view

    @qt_override
    def sizeHint(self, option: QStyleOptionViewItem, index: _Index) -> QSize:
        return QSize(0, _HIT_HEIGHT if self._view.pattern else _ROW_HEIGHT)

    @qt_override
    def createEditor(self, parent: QWidget, option: QStyleOptionViewItem, index: _Index) -> QWidget:
        editor = QLineEdit(parent, maxLength=_MAX_TITLE_LENGTH)
        editor.setAccessibleName("Title")
        return editor

    @qt_override
    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: _Index) -> None:
        entry, colours = self._view.entries[index.row()], theme.get_colours()
        area, state = option.rect.adjusted(0, 1, 0, -1), option.state
        text_area = area.adjusted(_PADDING, 0, -_PADDING, 0)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        if not (entry.chat or entry.hit):
            _draw_text(painter, text_area.adjusted(0, 10, 0, 0), entry.text, theme.get_caption_font(), colours.muted)
            painter.restore()
            return
        is_selected, is_hovered = state & QStyle.StateFlag.State_Selected, state & QStyle.StateFlag.State_MouseOver
        painter.setPen(QColor(colours.accent) if state & QStyle.StateFlag.State_HasFocus else Qt.PenStyle.NoPen)
        painter.setBrush(QColor(colours.selected if is_selected else colours.raised if is_hovered else colours.sidebar))
        painter.drawRoundedRect(area.toRectF().adjusted(0.5, 0.5, -0.5, -0.5), 8, 8)
        corner = QRect(area.right() - _MORE_WIDTH, area.top(), _MORE_WIDTH, area.height())
        if entry.chat and (is_hovered or entry.is_generating):
            text_area.setRight(corner.left())
            if is_hovered:
                theme.get_icon("more", colours.muted).paint(painter, corner.adjusted(7, 0, -7, 0))
            else:
                painter.setPen(Qt.PenStyle.NoPen)
                painter.setBrush(QColor(colours.accent))
                painter.drawEllipse(corner.toRectF().center(), 3, 3)
        if entry.hit and entry.hit.snippet:
            self._draw_snippet(painter, text_area.adjusted(0, 24, 0, -4), entry.hit.snippet)
            text_area.adjust(0, 4, 0, -22)
        _draw_text(painter, text_area, entry.text, option.font, colours.text)
        painter.restore()

    def _draw_snippet(self, painter: QPainter, area: QRect, snippet: str) -> None:
        colours, font = theme.get_colours(), theme.get_caption_font()
        match = self._view.pattern.search(snippet) if self._view.pattern else None
        start, end = match.span() if match else (0, 0)
        for text, is_match in ((snippet[:start], False), (snippet[start:end], True), (snippet[end:], False)):
            font.setWeight(QFont.Weight.DemiBold if is_match else QFont.Weight.Normal)
            if area.width() > 0:
                _draw_text(painter, area, text, font, colours.accent if is_match else colours.muted)
            area.setLeft(area.left() + QFontMetrics(font).horizontalAdvance(text))


def _draw_text(painter: QPainter, area: QRect, text: str, font: QFont, colour: str) -> None:
    painter.setFont(font)
    painter.setPen(QColor(colour))
    painter.drawText(
        area, _SINGLE_LINE_FLAGS, QFontMetrics(font).elidedText(text, Qt.TextElideMode.ElideRight, area.width())
    )


class ChatList(QListView):
    """`selected` carries a `ChatListEntry`; the other signals begin with a `Chat`."""

    selected = Signal(object)
    renamed = Signal(object, str)
    menu_requested = Signal(object, QPoint)

    def __init__(self) -> None:
        super().__init__()
        self.pattern: re.Pattern[str] | None = None
        """Set while the entries are hits."""
        self._model = _ChatListModel(self)
        self._is_updating = False
        self.setAccessibleName("Chats")
        self.setModel(self._model)
        self.setItemDelegate(_ChatListDelegate(self))
        self.setUniformItemSizes(True)
        self.setMouseTracking(True)
        self.setEditTriggers(QListView.EditTrigger.DoubleClicked)
        self.setVerticalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.customContextMenuRequested.connect(self._request_menu)
        # Queued, since the answer resets the model, which must wait until the editor has closed.
        self._model.renamed.connect(self.renamed, Qt.ConnectionType.QueuedConnection)
        self.selectionModel().selectionChanged.connect(self._emit_selection)

    @property
    def entries(self) -> list[ChatListEntry]:
        """The rows."""
        return self._model.entries

    @property
    def is_renaming(self) -> bool:
        """Whether a title is being typed."""
        return self.state() == QListView.State.EditingState

    def show_entries(self, entries: list[ChatListEntry], open_id: str | None) -> None:
        """Replace the rows, and mark the open chat."""
        self._is_updating = True
        if entries != self.entries:
            position = self.verticalScrollBar().value()
            self._model.beginResetModel()
            self._model.entries = entries
            self._model.endResetModel()
            self.doItemsLayout()
            self.verticalScrollBar().setValue(position)
        index = self.find_index(open_id)
        if not self.pattern and [index] != self.selectedIndexes():
            self.selectionModel().clear()
            self.setCurrentIndex(index)
        self._is_updating = False

    def find_index(self, chat_id: str | None) -> QModelIndex:
        """A chat's row, which is invalid if it has none."""
        rows = (row for row, entry in enumerate(self.entries) if entry.chat and entry.chat.id == chat_id)
        return self._model.index(next(rows, -1))

    def step(self, step: int) -> None:
        """Select the next or the previous row, wrapping around."""
        rows = [row for row, entry in enumerate(self.entries) if entry.chat or entry.hit]
        if rows:
            current = next((index.row() for index in self.selectedIndexes()), None)
            position = rows.index(current) + step if current in rows else min(step, 0)
            self.setCurrentIndex(self._model.index(rows[position % len(rows)]))

    @qt_override
    def mousePressEvent(self, event: QMouseEvent) -> None:
        """The right button, or the dots at the end of a row, open its menu without opening the chat."""
        point = event.position().toPoint()
        if event.button() != Qt.MouseButton.LeftButton or event.modifiers():
            return
        if point.x() > self.viewport().width() - _MORE_WIDTH and not self.pattern:
            self._request_menu(point)
        elif self._model.flags(self.indexAt(point)):
            super().mousePressEvent(event)

    def _request_menu(self, point: QPoint) -> None:
        index = self.indexAt(point)
        if index.isValid() and (chat := self.entries[index.row()].chat):
            self.menu_requested.emit(chat, self.viewport().mapToGlobal(point))

    def _emit_selection(self) -> None:
        if not self._is_updating:
            for index in self.selectedIndexes():
                self.selected.emit(self.entries[index.row()])


_RECENT_HEADINGS = {"Previous 30 days": 30, "Previous 7 days": 7, "Yesterday": 1, "Today": 0}
_FIRST_HEADINGS = ("Temporary", "Pinned")


def group_chats(chats: Sequence[Chat], today: date) -> dict[str, list[Chat]]:
    """Headings in order, for chats that come with the latest first."""
    midnight = datetime.combine(today, datetime.min.time())
    starts = [(midnight - timedelta(days)).timestamp() for days in _RECENT_HEADINGS.values()]
    headings = list(_RECENT_HEADINGS)
    groups: defaultdict[str, list[Chat]] = defaultdict(list, {heading: [] for heading in _FIRST_HEADINGS})
    for chat in chats:
        if is_temporary(chat.id) or chat.is_pinned:
            heading = _FIRST_HEADINGS[not is_temporary(chat.id)]
        elif chat.updated_at > starts[0]:
            heading = headings[bisect_left(starts, chat.updated_at) - 1]
        else:
            heading = time.strftime("%B %Y", time.localtime(max(chat.updated_at, 0)))
        groups[heading].append(chat)
    return {heading: members for heading, members in groups.items() if members}
