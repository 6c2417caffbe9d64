"""Highlights a document's code blocks in time slices, so that a long one never blocks the GUI thread."""

import time
from collections.abc import Iterator

from PySide6.QtCore import QObject, QTimer
from PySide6.QtGui import QColor, QTextBlock, QTextLayout

from parlour.ui import theme
from parlour.ui.markdown.document import BlockDocument
from parlour.ui.markdown.lexing import get_lexer, lex_lines

_SLICE_SECONDS = 0.003
_LEXER_POLL_MILLISECONDS = 15
_MAX_BACKTRACK_LINES = 40


class SyntaxHighlighter(QObject):
    """While a code block grows, only its last lines are lexed. Once it is complete, it is lexed again from the top."""

    def __init__(self, document: BlockDocument) -> None:
        super().__init__(document)
        self._document = document
        self._highlighted_count = 0
        """The blocks before this one have their colours."""
        self._restart_lines: set[int] = set()
        """Lines at which lexing can begin."""
        self._first_approximate: int | None = None
        """The header of the first code block that was not lexed from its top."""
        self._is_growing = False
        self._changed_blocks: list[QTextBlock] = []
        self._work: Iterator[int] = iter(())
        self._timer = QTimer(self, singleShot=True)
        self._timer.timeout.connect(self._run_time_slice)

    @property
    def is_busy(self) -> bool:
        """Whether some lines still wait for their colours."""
        return self._timer.isActive()

    def invalidate_from(self, changed: int) -> None:
        """Invalidate the blocks from the index `changed` on."""
        self._highlighted_count, self._work = min(self._highlighted_count, changed), iter(())

    def highlight(self, *, is_growing: bool) -> None:
        """Start highlighting the lines that have no colours."""
        self._is_growing = is_growing
        if not is_growing and self._first_approximate is not None:
            self._highlighted_count, self._first_approximate = (
                min(self._highlighted_count, self._first_approximate),
                None,
            )
        self._work = self._highlight_code_blocks()
        self._run_time_slice()

    def _run_time_slice(self) -> None:
        deadline = time.perf_counter() + _SLICE_SECONDS
        for pause in self._work:
            if pause or time.perf_counter() > deadline:
                self._timer.start(pause)
                break
        if self._changed_blocks:
            # Once a slice, since Qt then goes through the whole document.
            first, last = self._changed_blocks[0], self._changed_blocks[-1]
            self._document.markContentsDirty(first.position(), last.position() + last.length() - first.position())
            self._changed_blocks = []

    def _highlight_code_blocks(self) -> Iterator[int]:
        """Yields, after each step, how many milliseconds to wait before the next."""
        document, palette = self._document, theme.get_colours()
        for head, last in list(document.code_blocks.items()):
            if last < max(self._highlighted_count, head + 1) or not document.blocks[head].language:
                continue
            lexer = get_lexer(document.blocks[head].language)
            while not lexer.done():
                yield _LEXER_POLL_MILLISECONDS
            first = self._find_start_line(head)
            lines = ["" if block.continues else block.spans[0].text for block in document.blocks[first : last + 1]]
            for index, line in zip(range(first, last + 1), lex_lines(lexer.result(), lines), strict=False):
                ranges = []
                for start, length, colour in line.colours:
                    span = QTextLayout.FormatRange()
                    span.start, span.length = start, length
                    span.format.setForeground(QColor(getattr(palette, colour)))
                    ranges.append(span)
                paragraph = document.get_text_block(index)
                if ranges != paragraph.layout().formats():
                    paragraph.layout().setFormats(ranges)
                    self._changed_blocks.append(paragraph)
                (self._restart_lines.add if line.ends_at_top_level else self._restart_lines.discard)(index + 1)
                self._highlighted_count = index + 1
                yield 0

    def _find_start_line(self, head: int) -> int:
        earliest = max(head + 1, self._highlighted_count - _MAX_BACKTRACK_LINES) if self._is_growing else head + 1
        latest = self._highlighted_count if self._is_growing else earliest
        first = next((index for index in range(latest, earliest, -1) if index in self._restart_lines), earliest)
        if first > head + 1 and self._first_approximate is None:
            self._first_approximate = head
        return first
