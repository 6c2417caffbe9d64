"""The Qt text formats of blocks and spans."""

from collections.abc import Sequence
from functools import cache

from PySide6.QtCore import Qt
from PySide6.QtGui import (
    QColor,
    QFont,
    QFontDatabase,
    QTextBlockFormat,
    QTextCharFormat,
    QTextFrameFormat,
    QTextLength,
    QTextOption,
    QTextTableCellFormat,
    QTextTableFormat,
)

from parlour.ui import theme
from parlour.ui.markdown.blocks import Block, BlockKind, Span, Style
from parlour.ui.markdown.citations import parse_citation_link
from parlour.ui.widgets.controls import escape_tooltip

GAP = 10
CODE_PADDING = 14
ROW_PADDING = 7
CODE_HEAD_HEIGHT = 34
CODE_KINDS = (BlockKind.CODE_HEAD, BlockKind.CODE_LINE)
TABLE_KINDS = (BlockKind.TABLE_HEAD, BlockKind.TABLE_ROW)
ALIGNMENTS = {"center": Qt.AlignmentFlag.AlignHCenter, "right": Qt.AlignmentFlag.AlignRight}
_LIST_INDENT = 28
_QUOTE_INDENT = 16
_WRAP_INDENT = 48
_LINE_SPACING = 4
_HEADING_SCALE = {1: 1.4, 2: 1.25, 3: 1.1}
_CELL_PADDING = 12
_CODE_SCALE = 0.9
_HEIGHTS = QTextBlockFormat.LineHeightTypes


def get_indent(block: Block) -> int:
    """Return the indent, in pixels, of a block's lists and quotations."""
    return theme.apply_zoom(block.list_depth * _LIST_INDENT + block.quote_depth * _QUOTE_INDENT)


def get_block_format(block: Block, previous: Block | None) -> QTextBlockFormat:
    """A block's margins and spacing."""
    result = QTextBlockFormat()
    result.setLineHeight(theme.apply_zoom(_LINE_SPACING), _HEIGHTS.LineDistanceHeight.value)
    result.setLeftMargin(get_indent(block))
    if block.kind in TABLE_KINDS:
        # Qt keeps an empty paragraph on each side of a table.
        result.setLineHeight(1, _HEIGHTS.FixedHeight.value)
    elif block.kind is BlockKind.CODE_HEAD:
        result.setLineHeight(CODE_HEAD_HEIGHT + CODE_PADDING // 2, _HEIGHTS.MinimumHeight.value)
    elif block.kind is BlockKind.CODE_LINE:
        # The rest of a line that is too long hangs in, so that it is not taken for a line of its own.
        result.setLeftMargin(get_indent(block) + CODE_PADDING + _WRAP_INDENT)
        result.setTextIndent(-_WRAP_INDENT)
        result.setRightMargin(CODE_PADDING)
        result.setLayoutDirection(Qt.LayoutDirection.LeftToRight)
    if block.marker:
        hanging_indent = theme.apply_zoom(_LIST_INDENT)
        result.setTextIndent(-hanging_indent)
        kinds = QTextOption.TabType
        result.setTabPositions(
            [QTextOption.Tab(hanging_indent * 0.75, kinds.RightTab), QTextOption.Tab(hanging_indent, kinds.LeftTab)]
        )
    elif len(block.spans) == 1 and Style.DISPLAY in block.spans[0].style:
        result.setAlignment(Qt.AlignmentFlag.AlignHCenter)
    if previous and block.kind not in (BlockKind.CODE_LINE, BlockKind.PLAIN_LINE):
        gap = 3 if block.marker and previous.list_depth else GAP + (6 if block.heading_level else 0)
        result.setTopMargin(theme.apply_zoom(gap) + CODE_PADDING * (previous.kind in CODE_KINDS))
    return result


def get_table_format(left: int, widths: Sequence[int]) -> QTextTableFormat:
    """A table with rules between its rows only."""
    result = QTextTableFormat()
    result.setBorder(0)
    result.setBorderCollapse(True)
    result.setLeftMargin(left)
    result.setColumnWidthConstraints([QTextLength(QTextLength.Type.FixedLength, width) for width in widths])
    return result


def get_cell_padding(column: int) -> tuple[int, int]:
    """Return the left and the right padding of a cell."""
    return _CELL_PADDING if column else 0, _CELL_PADDING


def get_cell_format(block: Block, column: int) -> QTextTableCellFormat:
    """Return a cell's bottom border and padding."""
    result = QTextTableCellFormat()
    result.setBottomBorder(1)
    result.setBottomBorderStyle(QTextFrameFormat.BorderStyle.BorderStyle_Solid)
    colours = theme.get_colours()
    result.setBottomBorderBrush(QColor(colours.faint if block.kind is BlockKind.TABLE_HEAD else colours.border))
    result.setTopPadding(ROW_PADDING)
    result.setBottomPadding(ROW_PADDING)
    left, right = get_cell_padding(column)
    result.setLeftPadding(left)
    result.setRightPadding(right)
    return result


def get_char_format(span: Span, block: Block, point_size: float) -> QTextCharFormat:
    """A span's font and colours."""
    char_format = QTextCharFormat()
    if block.heading_level:
        char_format.setFontPointSize(point_size * _HEADING_SCALE.get(block.heading_level, 1))
    if block.heading_level or block.kind is BlockKind.TABLE_HEAD or Style.BOLD in span.style:
        char_format.setFontWeight(QFont.Weight.DemiBold)
    if Style.ITALIC in span.style:
        char_format.setFontItalic(True)
    if Style.STRIKETHROUGH in span.style:
        char_format.setFontStrikeOut(True)
    if block.kind is BlockKind.CODE_LINE or span.style & (Style.CODE | Style.FORMULA):
        char_format.setFontFamilies([_get_monospace_family()])
        char_format.setFontPointSize(point_size * _CODE_SCALE)
    if Style.CODE in span.style:
        char_format.setBackground(QColor(theme.get_colours().raised))
    if span.link:
        char_format.setAnchor(True)
        char_format.setAnchorHref(span.link)
        is_citation = parse_citation_link(span.link) is not None
        char_format.setToolTip("Show this source" if is_citation else escape_tooltip(span.link))
        char_format.setForeground(QColor(theme.get_colours().accent))
        char_format.setFontUnderline(not is_citation)
    return char_format


@cache
def _get_monospace_family() -> str:
    return QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont).family()
