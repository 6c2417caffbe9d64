"""A text document made of blocks, which rewrites only those that changed."""

from dataclasses import dataclass, field

from PySide6.QtCore import QObject, QUrl
from PySide6.QtGui import (
    QFontInfo,
    QFontMetricsF,
    QTextBlock,
    QTextBlockFormat,
    QTextCharFormat,
    QTextCursor,
    QTextDocument,
    QTextImageFormat,
    QTextTable,
)

from parlour.ui import theme
from parlour.ui.markdown import formats
from parlour.ui.markdown.blocks import Block, BlockKind, Span, Spans, Style
from parlour.ui.markdown.columns import compute_column_widths
from parlour.ui.markdown.formulas import Formula, get_formula_renderer
from parlour.ui.overrides import qt_override

_FORMULA_SCALE = 1.12
_SECTION_ROWS = 20
"""Qt lays a table out whole whenever it changes, so a long one is drawn as several with the same columns."""
_SECTION_CELLS = 200
_CONTINUATION_MARK = "\N{WORD JOINER}"
"""Opens a block that continues a line, so that a copy can leave the break out."""
_LATEX_PROPERTY = QTextCharFormat.Property.UserProperty.value
# Qt would end the paragraph at these, or take them for the edge of a table or for an image.
_STRUCTURAL = dict.fromkeys(map(ord, "\r\n\u2029"), "\N{LINE SEPARATOR}") | dict.fromkeys((0xFDD0, 0xFDD1, 0xFFFC), " ")


@dataclass
class Table:
    """One table of the text. Lengths are in pixels."""

    sections: dict[int, QTextTable]
    """By the index of the first row."""
    last: int
    """The index of the last row."""
    widths: list[int] = field(default_factory=list)
    overflow: int = 0
    """By how much it is too wide for the text."""
    offset: int = 0
    """How far it has been scrolled sideways."""


class BlockDocument(QTextDocument):
    """It is built from spans, and loads nothing: its only images are the formulas that it is handed."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.setDocumentMargin(0)
        self.setUndoRedoEnabled(False)
        self.blocks: list[Block] = []
        self.ends: list[int] = []
        """Where each block ends. For a table's row, where the text would go on if it were the last."""
        self.code_blocks: dict[int, int] = {}
        """The index of each code block's last line, keyed by the index of its header."""
        self.tables: dict[int, Table] = {}
        """By the index of the head."""
        self.first_pending_formula: int | None = None
        """The first block with a formula that has yet to be typeset."""
        self.pixel_ratio = 1.0
        self._width = theme.COLUMN_WIDTH

    @qt_override
    def loadResource(self, kind: int, name: QUrl | str) -> None:
        """Load nothing."""

    def get_text_block(self, index: int) -> QTextBlock:
        """Return the `QTextBlock` of the block at `index`."""
        return self.findBlock(self.ends[index])

    def get_table_span(self, head: int) -> tuple[int, int]:
        """Return the y coordinates of a table's top and bottom."""
        sections, bounds = list(self.tables[head].sections.values()), self.documentLayout().frameBoundingRect
        # Qt places a table's rectangle at the text of its first cell.
        top, bottom = bounds(sections[0]).top(), bounds(sections[-1]).bottom()
        return round(top) - formats.ROW_PADDING, round(bottom) - formats.ROW_PADDING

    def get_code(self, head: int) -> str:
        """Return a code block's text."""
        lines = self.blocks[head + 1 : self.code_blocks[head] + 1]
        return "".join(("" if line.continues else "\n") + line.spans[0].text for line in lines)[1:]

    def get_selected_text(self, selection: QTextCursor) -> str:
        """Selected text, with formulas as LaTeX and a tab between cells."""
        pieces = selection.selectedText().split("\N{OBJECT REPLACEMENT CHARACTER}")
        text, found = pieces[0], QTextCursor(self)
        found.setPosition(selection.selectionStart())
        for piece in pieces[1:]:
            found = self.find("\N{OBJECT REPLACEMENT CHARACTER}", found)
            text += found.charFormat().stringProperty(_LATEX_PROPERTY) + piece
        text = text.replace("\N{PARAGRAPH SEPARATOR}" + _CONTINUATION_MARK, "")
        return text.translate({0x2028: "\n", 0x2029: "\n", 0xFDD0: "\t", 0xFDD1: "\n"})

    def count_common_prefix(self, blocks: list[Block]) -> int:
        """How many of these blocks are shown already."""
        pairs = enumerate(zip(blocks, self.blocks, strict=False))
        different = (index for index, (new, old) in pairs if new is not old and new != old)
        return next(different, min(len(blocks), len(self.blocks)))

    def rewrite(self, blocks: list[Block], kept_count: int) -> None:
        """Keep this many leading blocks, and write the rest."""
        cursor = QTextCursor(self)
        cursor.beginEditBlock()
        self._truncate(cursor, kept_count)
        self.blocks = blocks
        for index in range(kept_count, len(blocks)):
            self._write(cursor, index)
            self.ends.append(cursor.position())
        for head, table in self.tables.items():
            if min(table.last + 1, head + _SECTION_ROWS - 1) >= kept_count:
                self._fit_table(head)
        cursor.endEditBlock()

    def set_width(self, width: int) -> None:
        """Fit the tables, and later formulas, to `width`."""
        self._width, cursor = width, QTextCursor(self)
        cursor.beginEditBlock()
        for head in self.tables:
            self._fit_table(head)
        cursor.endEditBlock()

    def scroll_table(self, head: int, offset: int) -> None:
        """Move a table sideways."""
        table, cursor = self.tables[head], QTextCursor(self)
        table.offset = min(offset, table.overflow)
        block_format = formats.get_table_format(formats.get_indent(self.blocks[head]) - table.offset, table.widths)
        cursor.beginEditBlock()
        for section in table.sections.values():
            section.setFormat(block_format)
        cursor.endEditBlock()

    def _fit_table(self, head: int) -> None:
        """Its first rows decide, so that a long one stays still as it grows."""
        table, available_width = self.tables[head], self._width - formats.get_indent(self.blocks[head])
        rows = self.blocks[head : min(table.last + 1, head + _SECTION_ROWS)]
        table.widths = compute_column_widths(rows, available_width, self.defaultFont().pointSizeF())
        table.overflow = max(sum(table.widths) - available_width, 0)
        self.scroll_table(head, table.offset)

    def _truncate(self, cursor: QTextCursor, kept_count: int) -> None:
        del self.ends[kept_count:]
        self.code_blocks = {
            head: min(last, kept_count - 1) for head, last in self.code_blocks.items() if head < kept_count
        }
        self.tables = {head: table for head, table in self.tables.items() if head < kept_count}
        if self.first_pending_formula is not None and self.first_pending_formula >= kept_count:
            self.first_pending_formula = None
        end = self.ends[-1] if kept_count else 0
        if kept_count < len(self.blocks) and self.blocks[kept_count].kind is BlockKind.TABLE_ROW:
            table = next(reversed(self.tables.values()))
            table.sections = {first: section for first, section in table.sections.items() if first < kept_count}
            table.last = kept_count - 1
            first, section = next(reversed(table.sections.items()))
            section.removeRows(kept_count - first, section.rows() - (kept_count - first))
        cursor.setPosition(end)
        block_format, char_format = cursor.blockFormat(), cursor.blockCharFormat()
        cursor.movePosition(QTextCursor.MoveOperation.End, QTextCursor.MoveMode.KeepAnchor)
        cursor.removeSelectedText()
        if cursor.atBlockStart():  # Qt has given the empty paragraph the format of the last one removed
            cursor.setBlockFormat(block_format)
            cursor.setBlockCharFormat(char_format)
            cursor.block().layout().clearFormats()

    def _add_row(self, cursor: QTextCursor, index: int) -> None:
        table = next(reversed(self.tables.values()))
        section, table.last = next(reversed(table.sections.values())), index
        if section.rows() < min(_SECTION_ROWS, _SECTION_CELLS // section.columns()):
            section.appendRows(1)
        else:
            section = table.sections[index] = cursor.insertTable(1, section.columns(), section.format())
        self._write_row(cursor, section, self.blocks[index])

    def _write(self, cursor: QTextCursor, index: int) -> None:
        block = self.blocks[index]
        if block.kind is BlockKind.TABLE_ROW:
            self._add_row(cursor, index)
            return
        char_format = formats.get_char_format(Span(""), block, self.defaultFont().pointSizeF())
        if index:
            cursor.insertBlock(formats.get_block_format(block, self.blocks[index - 1]), char_format)
        else:
            cursor.setBlockFormat(formats.get_block_format(block, None))
            cursor.setBlockCharFormat(char_format)
        if block.kind is BlockKind.TABLE_HEAD:
            section = cursor.insertTable(1, len(block.cells))
            self.tables[index] = Table({index: section}, index)
            self._write_row(cursor, section, block)
            return
        if block.kind in formats.CODE_KINDS:
            self.code_blocks[index if block.kind is BlockKind.CODE_HEAD else next(reversed(self.code_blocks))] = index
        marker = (Span(f"\t{block.marker}\t"),) if block.marker else (Span(_CONTINUATION_MARK),) * block.continues
        self._write_spans(cursor, marker + block.spans, block)

    def _write_row(self, cursor: QTextCursor, table: QTextTable, block: Block) -> None:
        for column, content in enumerate(block.cells):
            cell = table.cellAt(table.rows() - 1, column)
            cell.setFormat(formats.get_cell_format(block, column))
            inside, block_format = cell.firstCursorPosition(), QTextBlockFormat()
            if content.alignment in formats.ALIGNMENTS:
                block_format.setAlignment(formats.ALIGNMENTS[content.alignment])
            inside.setBlockFormat(block_format)
            self._write_spans(inside, content.spans, block)
        cursor.movePosition(QTextCursor.MoveOperation.End)
        cursor.setBlockFormat(formats.get_block_format(block, None))

    def _write_spans(self, cursor: QTextCursor, spans: Spans, block: Block) -> None:
        point_size = self.defaultFont().pointSizeF()
        for span in spans:
            if not (Style.FORMULA in span.style and self._write_formula(cursor, span)):
                cursor.insertText(span.text.translate(_STRUCTURAL), formats.get_char_format(span, block, point_size))

    def _write_formula(self, cursor: QTextCursor, span: Span) -> bool:
        font, is_displayed = self.defaultFont(), Style.DISPLAY in span.style
        size, axis = QFontInfo(font).pixelSize() * _FORMULA_SCALE, QFontMetricsF(font).xHeight() / 4
        formula = Formula(span.text, is_displayed, theme.get_colours().text, size, axis, self.pixel_ratio)
        image = get_formula_renderer().get_image(formula)
        if image is None and self.first_pending_formula is None:
            self.first_pending_formula = len(self.ends)
        if image is None or image.isNull():
            return False
        image_format, extent = QTextImageFormat(), image.deviceIndependentSize()
        image_format.setName(f"formula:{image.cacheKey()}")
        self.addResource(QTextDocument.ResourceType.ImageResource.value, QUrl(image_format.name()), image)
        image_format.setWidth(min(extent.width(), self._width))
        image_format.setHeight(extent.height() * image_format.width() / extent.width())
        image_format.setVerticalAlignment(QTextCharFormat.VerticalAlignment.AlignMiddle)
        image_format.setProperty(_LATEX_PROPERTY, f"\\[{span.text}\\]" if is_displayed else f"\\({span.text}\\)")
        cursor.insertImage(image_format)
        return True
