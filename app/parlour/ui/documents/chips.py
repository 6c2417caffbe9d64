"""Rows of small buttons and labels for attachments and sources."""

from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QFrame, QWidget

from parlour.chats.records import Attachment, RetrievedChunk
from parlour.documents.prompting import parse_citations
from parlour.services.document_records import to_chunk
from parlour.ui import theme
from parlour.ui.overrides import qt_override
from parlour.ui.widgets.controls import Button, ElidedLabel, Label, escape_mnemonic, escape_tooltip
from parlour.ui.widgets.layouts import create_row

_GAP = 6
_FILE_HEIGHT = 30
_MAX_TEXT_WIDTH = 260
_MAX_SOURCES = 6


class FlowWidget(QWidget):
    """Widgets side by side, in as many rows as they need."""

    def __init__(self, parent: QWidget | None = None, *, is_right_aligned: bool = False) -> None:
        super().__init__(parent)
        self._is_right_aligned = is_right_aligned
        self.chips: list[QWidget] = []

    def show_chips(self, chips: Sequence[QWidget]) -> None:
        """Replace the chips. Call `lay_out` afterwards."""
        for old in self.chips:
            old.hide()
            old.deleteLater()
        self.chips = list(chips)
        for each in chips:
            each.setParent(self)
            each.show()
        self.show()

    def lay_out(self, width: int) -> int:
        """Lay them out, and return the height."""
        rows: list[list[QWidget]] = []
        for each in self.chips:
            each.resize(each.sizeHint())
            if not rows or _get_row_width([*rows[-1], each]) > width:
                rows.append([])
            rows[-1].append(each)
        top = 0
        for line in rows:
            left = width - _get_row_width(line) if self._is_right_aligned else 0
            for each in line:
                each.move(left, top)
                left += each.width() + _GAP
            top += max(each.height() for each in line) + _GAP
        return max(top - _GAP, 0)

    def lay_out_at(self, left: int, top: int, width: int) -> int:
        """Move to (`left`, `top`), lay the chips out for `width`, and return the height."""
        self.setGeometry(left, top, width, self.lay_out(width))
        return self.height()


class FileChips(FlowWidget):
    """The files of a message that has been sent."""

    def __init__(self, parent: QWidget, attachments: Sequence[Attachment]) -> None:
        super().__init__(parent, is_right_aligned=True)
        self.show_chips([FileChip(Path(attachment.path)) for attachment in attachments])


class FileChip(QFrame):
    """A file's name, with any state after it and any buttons."""

    def __init__(self, path: Path, state: str = "", *buttons: Button) -> None:
        super().__init__()
        self.setObjectName("file")
        self.setToolTip(escape_tooltip(str(path)))
        self.setFixedHeight(_FILE_HEIGHT)
        self.name = ElidedLabel(path.name)
        self.name.setMaximumWidth(_MAX_TEXT_WIDTH)
        layout = create_row(self.name, *([Label(state, "caption")] if state else []), *buttons, spacing=6)
        layout.setContentsMargins(30, 0, 2 if buttons else 11, 0)
        self.setLayout(layout)

    @qt_override
    def paintEvent(self, event: QPaintEvent) -> None:
        """Add the icon."""
        super().paintEvent(event)
        with QPainter(self) as painter:
            theme.get_icon("file", theme.get_colours().muted).paint(painter, 10, 0, 16, self.height())


class SourceChips(FlowWidget):
    """A reply's sources. Of many, those that it cites and the first are named."""

    selected = Signal(int)
    _shown: object = None

    def show_sources(self, sources: Sequence[RetrievedChunk], reply: str) -> None:
        """Update the row."""
        cited, numbers = parse_citations(reply, sources), range(1, len(sources) + 1)
        if (sources, cited) == self._shown:
            return
        self._shown = sources, cited
        named = sorted(list(dict.fromkeys([*cited, *numbers]))[: max(_MAX_SOURCES, len(cited))])
        chips = [
            self._create_chip(f"[{number}] {to_chunk(sources[number - 1]).label}", number, cited) for number in named
        ]
        if others := [number for number in numbers if number not in named]:
            chips.append(self._create_chip(f"{len(others):,} more", others[0], cited))
        self.show_chips(chips)

    def _create_chip(self, text: str, number: int, cited: list[int]) -> Button:
        button = Button(f"Source: {text}", "source")
        button.setText(
            escape_mnemonic(self.fontMetrics().elidedText(text, Qt.TextElideMode.ElideMiddle, _MAX_TEXT_WIDTH))
        )
        button.setProperty("cited", str(number in cited))
        button.setProperty("number", number)
        button.clicked.connect(self._emit_selection)
        return button

    def _emit_selection(self) -> None:
        self.selected.emit(self.sender().property("number"))


def _get_row_width(chips: Sequence[QWidget]) -> int:
    return sum(each.width() + _GAP for each in chips) - _GAP
