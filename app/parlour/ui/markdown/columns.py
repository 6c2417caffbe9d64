"""Chooses the widths of a table's columns. Left to itself, Qt would break words to make any table fit."""

import math
from collections.abc import Sequence
from functools import cache

from PySide6.QtGui import QFontMetricsF

from parlour.ui import theme
from parlour.ui.markdown import formats
from parlour.ui.markdown.blocks import Block, BlockKind, Cell, Span, Style

_MAX_WORD_WIDTH = 160
"""In pixels, before zooming. A wider one may be broken."""
_MEASURED_CHARACTERS = 200


def compute_column_widths(rows: Sequence[Block], available_width: int, point_size: float) -> list[int]:
    """With their padding. They add up to more than `available_width` only if words would otherwise be broken."""
    minimums, maximums = [], []
    for column, cells in enumerate(zip(*(row.cells for row in rows), strict=True)):
        words, lines = zip(
            *(_measure_cell(cell, row.kind, point_size) for cell, row in zip(cells, rows, strict=True)), strict=True
        )
        padding = sum(formats.get_cell_padding(column)) + 2
        minimums.append(math.ceil(min(max(words), theme.apply_zoom(_MAX_WORD_WIDTH))) + padding)
        maximums.append(math.ceil(max(lines)) + padding)
    fraction = min(max((available_width - sum(minimums)) / max(sum(maximums) - sum(minimums), 1), 0), 1)
    return [low + int((high - low) * fraction) for low, high in zip(minimums, maximums, strict=True)]


def _measure_cell(cell: Cell, kind: BlockKind, point_size: float) -> tuple[float, float]:
    """The widths of a cell's longest word and of its text on one line."""
    word = line = 0.0
    for span in cell.spans[:_MEASURED_CHARACTERS]:
        text, advance = (
            span.text[:_MEASURED_CHARACTERS],
            _get_font_metrics(span.style, kind, point_size).horizontalAdvance,
        )
        word = max([word, *map(advance, [text] if Style.FORMULA in span.style else text.split())])
        line += advance(text)
    return word, line


@cache
def _get_font_metrics(style: Style, kind: BlockKind, point_size: float) -> QFontMetricsF:
    font = theme.get_message_font()
    font.setPointSizeF(point_size)
    return QFontMetricsF(formats.get_char_format(Span("", style), Block(kind), point_size).font().resolve(font))
