"""The widget that shows a message's text."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import partial

from PySide6.QtCore import QMimeData, QPoint, QRectF, QRegularExpression, Qt, QTimer, QUrl, Signal
from PySide6.QtGui import (
    QColor,
    QDesktopServices,
    QFontMetricsF,
    QKeyEvent,
    QPainter,
    QPaintEvent,
    QTextCursor,
    QWheelEvent,
)
from PySide6.QtWidgets import QScrollBar, QTextBrowser, QTextEdit

from parlour.ui import theme
from parlour.ui.markdown import citations, formats
from parlour.ui.markdown.blocks import Block, BlockKind, PlainTextParser
from parlour.ui.markdown.document import BlockDocument
from parlour.ui.markdown.formulas import get_formula_renderer
from parlour.ui.markdown.highlighter import SyntaxHighlighter
from parlour.ui.markdown.inlines import SAFE_LINK
from parlour.ui.markdown.parser import MarkdownParser
from parlour.ui.overrides import qt_override
from parlour.ui.widgets.controls import CopyButton

_SLICE_CHARACTERS = 3000
_MAX_REPARSE_RATIO = 24
"""A slice is at least this fraction of what is parsed again with it, so the work grows no faster than the text."""
_MAX_HIGHLIGHTS = 1000
_TAB_SPACES = 4
_TABLE_STEP = 40
_SCROLLING_KEYS = (Qt.Key.Key_Up, Qt.Key.Key_Down, Qt.Key.Key_PageUp, Qt.Key.Key_PageDown)


class MessageText(QTextBrowser):
    """Selectable text as tall as its content. A long text is rendered in slices, each followed by `height_changed`."""

    height_changed = Signal()
    citation_clicked = Signal(int)

    def __init__(self, name: str, *, is_markdown: bool = True, variant: str = "") -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setProperty("variant", variant)
        self._parser = MarkdownParser() if is_markdown else PlainTextParser()
        self._text = ""
        self._rendered_length = 0
        self._terms: Sequence[str] = ()
        self._linker: citations.CitationLinker | None = None
        self._is_growing = False
        self.copy_buttons: dict[int, CopyButton] = {}
        """Keyed by the index of the code block's header."""
        self.table_bars: dict[int, QScrollBar] = {}
        """By the index of the head of a table that is too wide."""
        self.content = BlockDocument(self)
        self.content.pixel_ratio = self.devicePixelRatioF()
        self.setDocument(self.content)
        self.setFont(theme.get_message_font())
        self.setTabStopDistance(_TAB_SPACES * QFontMetricsF(self.font()).averageCharWidth())
        self.setOpenLinks(False)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setLineWrapMode(QTextBrowser.LineWrapMode.FixedPixelWidth)
        self.setLineWrapColumnOrWidth(theme.COLUMN_WIDTH)
        self._highlighter = SyntaxHighlighter(self.content)
        self._next_slice = QTimer(self, singleShot=True, interval=1)
        self._next_slice.timeout.connect(self._render_next_slice)
        self.horizontalScrollBar().valueChanged.connect(self._reset_horizontal_scroll)
        self.anchorClicked.connect(self._open_link)
        get_formula_renderer().ready.connect(self._render_formulas)

    @property
    def is_busy(self) -> bool:
        """Whether text, colours or formulas are still to come."""
        return self.is_partial or self._highlighter.is_busy or self.content.first_pending_formula is not None

    @property
    def is_partial(self) -> bool:
        """Whether slices are still to come, so that it is shorter than it will be."""
        return self._rendered_length < len(self._text)

    def set_citation_count(self, count: int) -> None:
        """Make links of the numbers up to `count` in the text that is shown next."""
        if count != (self._linker.count if self._linker else 0):
            self._linker = citations.CitationLinker(count)

    def show_text(self, text: str, *, is_growing: bool = False) -> None:
        """Show this text, keeping what is already there of it, and the reader's selection."""
        if (text, is_growing) != (self._text, self._is_growing):
            self._text, self._is_growing = text, is_growing
            self._render_slice()

    def wrap_to_width(self, width: int) -> int:
        """Break lines at this width, and return the height that the text then needs."""
        content = self.content
        if width != self.lineWrapColumnOrWidth():
            content.set_width(width)
            self.setLineWrapColumnOrWidth(width)
        height = math.ceil(content.size().height())
        for head, button in self.copy_buttons.items():
            top = round(self._get_block_bounds(head).top()) + (formats.CODE_HEAD_HEIGHT - button.height()) // 2
            button.move(width - button.width() - 5, top)
        self._position_table_bars(width)
        ends_in_code = bool(content.blocks) and content.blocks[-1].kind in formats.CODE_KINDS
        ends_in_a_bar = any(content.tables[head].last == len(content.blocks) - 1 for head in self.table_bars)
        return height + formats.CODE_PADDING * ends_in_code + formats.GAP * ends_in_a_bar

    def highlight(self, terms: Sequence[str], current: int | None) -> int | None:
        """Highlight `terms`, and return the y coordinate of the occurrence at the index `current`."""
        self._terms = terms
        if current is not None and self.is_partial:
            self._render(len(self._text))
            self.height_changed.emit()
        pattern = QRegularExpression("|".join(map(QRegularExpression.escape, terms)))
        found: list[QTextCursor] = []
        while terms and len(found) < _MAX_HIGHLIGHTS:
            cursor = self.content.find(pattern, found[-1].selectionEnd() if found else 0)
            if cursor.isNull():
                break
            found.append(cursor)
        selected = found[min(current, len(found) - 1)] if found and current is not None else None
        self.setExtraSelections([_create_highlight(cursor, is_current=cursor is selected) for cursor in found])
        return None if selected is None else self.cursorRect(selected).top()

    @qt_override
    def createMimeDataFromSelection(self) -> QMimeData:
        """Copy plain text."""
        data = QMimeData()
        data.setText(self.content.get_selected_text(self.textCursor()))
        return data

    @qt_override
    def wheelEvent(self, event: QWheelEvent) -> None:
        """Leave scrolling to the transcript, except sideways over a wide table."""
        event.ignore()
        for head, bar in self.table_bars.items():
            is_over = self.content.get_table_span(head)[0] <= event.position().y() <= bar.geometry().bottom()
            if is_over and abs(event.angleDelta().x()) > abs(event.angleDelta().y()):
                bar.setValue(bar.value() - event.angleDelta().x())
                event.accept()

    @qt_override
    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Leave scrolling to the transcript."""
        if event.key() in _SCROLLING_KEYS and not event.modifiers():
            event.ignore()
        else:
            super().keyPressEvent(event)

    @qt_override
    def paintEvent(self, event: QPaintEvent) -> None:
        """Draw what Qt's text formats cannot: rounded code panels, quotation bars and rules."""
        edges = (self.cursorForPosition(QPoint(0, y)).position() for y in (event.rect().top(), event.rect().bottom()))
        first, last = (bisect_left(self.content.ends, position) for position in edges)
        shown = range(max(first - 1, 0), min(last + 2, len(self.content.blocks)))
        with QPainter(self.viewport()) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for head, end in self.content.code_blocks.items():
                if head < shown.stop and end >= shown.start:
                    self._paint_code_block(painter, head, end)
            for index in shown:
                self._paint_lines(painter, index)
        super().paintEvent(event)

    def _position_table_bars(self, width: int) -> None:
        wide = {head: table for head, table in self.content.tables.items() if table.overflow}
        for head in self.table_bars.keys() - wide.keys():
            self.table_bars.pop(head).deleteLater()
        for head, table in wide.items():
            bar = self.table_bars.get(head) or self._add_table_bar(head)
            bar.setRange(0, table.overflow)
            bar.setPageStep(width)
            bar.setGeometry(0, self.content.get_table_span(head)[1], width, formats.GAP)

    def _add_table_bar(self, head: int) -> QScrollBar:
        self.table_bars[head] = bar = QScrollBar(Qt.Orientation.Horizontal, self)
        bar.setSingleStep(_TABLE_STEP)
        bar.setAccessibleName("Scroll the table")
        bar.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        bar.valueChanged.connect(partial(self.content.scroll_table, head))
        bar.show()
        return bar

    def _reset_horizontal_scroll(self) -> None:
        """A selection in a wide table would pull all the text sideways."""
        self.horizontalScrollBar().setValue(0)

    def _open_link(self, link: QUrl) -> None:
        if SAFE_LINK.match(link.toString()):
            QDesktopServices.openUrl(link)
        elif number := citations.parse_citation_link(link.toString()):
            self.citation_clicked.emit(number)

    def _paint_code_block(self, painter: QPainter, head: int, end: int) -> None:
        colours, block = theme.get_colours(), self.content.blocks[head]
        left, top = formats.get_indent(block), round(self._get_block_bounds(head).top())
        height = round(self._get_block_bounds(end).bottom()) + formats.CODE_PADDING - 2 - top
        panel = QRectF(left + 0.5, top + 0.5, self.width() - left - 1, height)
        painter.setPen(QColor(colours.border))
        painter.setBrush(QColor(colours.code_surface))
        painter.drawRoundedRect(panel, 10, 10)
        painter.fillRect(QRectF(left + 1, top + formats.CODE_HEAD_HEIGHT, panel.width(), 1), QColor(colours.border))
        painter.setPen(QColor(colours.muted))
        painter.setFont(theme.get_caption_font())
        label = QRectF(left + formats.CODE_PADDING, top, panel.width() / 2, formats.CODE_HEAD_HEIGHT)
        painter.drawText(label, Qt.AlignmentFlag.AlignVCenter, block.language or "code")

    def _paint_lines(self, painter: QPainter, index: int) -> None:
        blocks, colour = self.content.blocks, QColor(theme.get_colours().border)
        if blocks[index].kind is BlockKind.RULE:
            painter.fillRect(QRectF(0, round(self._get_block_bounds(index).center().y()), self.width(), 1), colour)
        if blocks[index].quote_depth:
            bounds = self._get_block_bounds(index)
            continues = index + 1 < len(blocks) and blocks[index + 1].quote_depth
            bottom = self._get_block_bounds(index + 1).top() if continues else bounds.bottom()
            painter.fillRect(0, round(bounds.top()), 3, round(bottom) - round(bounds.top()), colour)

    def _get_block_bounds(self, index: int) -> QRectF:
        return self.content.documentLayout().blockBoundingRect(self.content.get_text_block(index))

    def _render_next_slice(self) -> None:
        self._render_slice()
        if self._terms and not self.is_partial:
            self.highlight(self._terms, None)
        self.height_changed.emit()

    def _render_slice(self) -> None:
        self._render(self._rendered_length + _SLICE_CHARACTERS + self._parser.unstable_length // _MAX_REPARSE_RATIO)

    def _render(self, length: int) -> None:
        self._rendered_length = min(length, len(self._text))
        blocks = self._parser.parse(self._text[: self._rendered_length])
        blocks = self._linker.link_blocks(blocks) if self._linker else blocks
        self._rewrite(blocks, self.content.count_common_prefix(blocks))
        if self.is_partial:
            self._next_slice.start()
        else:
            self._next_slice.stop()

    def _render_formulas(self) -> None:
        if self.content.first_pending_formula is not None:
            self._rewrite(self.content.blocks, self.content.first_pending_formula)
            self.height_changed.emit()

    def _rewrite(self, blocks: list[Block], kept_count: int) -> None:
        content, selection = self.content, self.textCursor()
        anchor, position = selection.anchor(), selection.position()
        if kept_count < max(len(blocks), len(content.blocks)):
            content.rewrite(blocks, kept_count)
            if (selection.anchor(), selection.position()) != (anchor, position):
                selection.setPosition(min(anchor, content.characterCount() - 1))
                selection.setPosition(min(position, content.characterCount() - 1), QTextCursor.MoveMode.KeepAnchor)
                self.setTextCursor(selection)
        self._highlighter.invalidate_from(kept_count)
        if not self.is_partial:
            self._highlighter.highlight(is_growing=self._is_growing)
        for head in self.copy_buttons.keys() - content.code_blocks.keys():
            self.copy_buttons.pop(head).deleteLater()
        for head in sorted(content.code_blocks.keys() - self.copy_buttons.keys()):
            self._add_copy_button(head)

    def _add_copy_button(self, head: int) -> None:
        content = self.content
        self.copy_buttons[head] = button = CopyButton("Copy code", lambda: content.get_code(head))
        button.setParent(self)
        button.show()


def _create_highlight(cursor: QTextCursor, *, is_current: bool) -> QTextEdit.ExtraSelection:
    colours, selection = theme.get_colours(), QTextEdit.ExtraSelection()
    selection.cursor = cursor
    selection.format.setBackground(QColor(colours.accent if is_current else colours.accent_surface))
    selection.format.setForeground(QColor(colours.on_accent if is_current else colours.text))
    return selection
