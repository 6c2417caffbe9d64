"""The draft's attachments, and their errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QWidget

from parlour.ui.documents.chips import FileChip, FlowWidget
from parlour.ui.overrides import qt_override
from parlour.ui.widgets.controls import Button, Label, set_style_property
from parlour.ui.widgets.layouts import create_column

_MARGIN = 2


@dataclass(frozen=True)
class AttachmentEntry:
    """The state of one attachment."""

    key: str
    path: Path
    state: str = ""
    is_failed: bool = False
    error: str = ""


class AttachmentBar(QWidget):
    """Hidden while it is empty."""

    removed = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.entries: list[AttachmentEntry] = []
        self.flow = FlowWidget()
        self.errors = Label(variant="problem", wrap=True)
        layout = create_column(self.flow, self.errors, spacing=6)
        layout.setContentsMargins(_MARGIN, _MARGIN, _MARGIN, _MARGIN)
        self.setLayout(layout)
        self.hide()

    def show_entries(self, entries: Sequence[AttachmentEntry]) -> None:
        """Replace the entries."""
        if list(entries) == self.entries:
            return
        self.entries = list(entries)
        self.flow.show_chips([self._create_chip(entry) for entry in entries])
        self.errors.setText("\n".join(f"{entry.path.name}: {entry.error}" for entry in entries if entry.error))
        self.errors.setVisible(bool(self.errors.text()))
        self.setVisible(bool(entries))
        self._update_height()

    @qt_override
    def resizeEvent(self, event: QResizeEvent) -> None:
        """Reflow the chips."""
        self._update_height()

    def _update_height(self) -> None:
        self.flow.setFixedHeight(self.flow.lay_out(self.width() - 2 * _MARGIN))

    def _create_chip(self, entry: AttachmentEntry) -> FileChip:
        remove = Button("Remove", "icon", "close")
        remove.setAccessibleName(f"Remove {entry.path.name}")
        remove.setFixedSize(24, 24)
        remove.setProperty("key", entry.key)
        remove.clicked.connect(self._remove)
        chip = FileChip(entry.path, entry.state, remove)
        set_style_property(chip, "failed", str(entry.is_failed))
        return chip

    def _remove(self) -> None:
        self.removed.emit(self.sender().property("key"))
