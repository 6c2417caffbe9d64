"""The dialog that lists the collections, and chooses those of the open chat."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QDialog, QFrame, QPlainTextEdit, QWidget

from parlour.services.document_records import encode_stored_path
from parlour.ui.documents.strings import format_failures, format_status
from parlour.ui.widgets.banner import Banner
from parlour.ui.widgets.controls import Button, ElidedLabel, Label
from parlour.ui.widgets.fields import Switch, create_scroll_area
from parlour.ui.widgets.indicators import Placeholder, ProgressBar
from parlour.ui.widgets.layouts import create_column, create_row
from parlour.ui.widgets.progress_panel import ProgressPanel
from parlour.utils.formatting import format_quantity
lazy from parlour.documents.collections import CollectionStatus

_DESCRIPTION = "Folders that Parlour keeps indexed. This chat searches those that are switched on."
_FAILURES_HEIGHT = 110


class CollectionCard(QFrame):
    """One directory."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.setObjectName("card")
        shown = Path(encode_stored_path(directory))
        self.use = Switch(f"Search {shown.name} in this chat")
        self.remove = Button("Remove this collection…", "icon", "delete")
        self.remove.setAccessibleName(f"Remove {shown.name}")
        self.state = ElidedLabel(variant="caption")
        self.bar = ProgressBar(f"Indexing {shown.name}")
        self.error = Label(variant="problem", wrap=True)
        self.retry = Button("Try again", "link")
        self.failures = QPlainTextEdit(readOnly=True, tabChangesFocus=True)
        self.failures.setObjectName("failures")
        self.failures.setAccessibleName(f"Files in {shown.name} that could not be read")
        names = create_column(
            ElidedLabel(shown.name, "strong"), ElidedLabel(str(shown), "caption"), self.state, spacing=1
        )
        head, error_row = create_row(names, self.remove, self.use), create_row(self.error, self.retry)
        for line in (head, error_row):
            line.setStretch(0, 1)
        layout = create_column(head, self.bar, error_row, self.failures, spacing=6)
        layout.setContentsMargins(14, 10, 12, 12)
        self.setLayout(layout)

    def show_status(self, status: CollectionStatus | None) -> None:
        """None is a collection that is waiting for the search model."""
        progress = status.progress if status else None
        self.state.setText(format_status(status) if status else "Waiting for the search model")
        self.bar.setVisible(progress is not None)
        self.bar.set_fraction((progress and progress.fraction) or 0)
        count = len(status.failures) if status else 0
        error = (status and status.error) or f"{format_quantity(count, 'file')} could not be read in full" * bool(count)
        self.error.setText(error)
        for part in (self.error, self.retry):
            part.setVisible(bool(error))
        if (text := format_failures(status) if status else "") != self.failures.toPlainText():
            self.failures.setPlainText(text)
        self.failures.setFixedHeight(min(_FAILURES_HEIGHT, 16 + 2 * count * self.fontMetrics().height()))
        self.failures.setVisible(bool(count))


class CollectionsDialog(QDialog):
    """Displays the collections."""

    switched = Signal(object, bool)
    removed = Signal(object)
    retried = Signal()

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Collections")
        self.cards: dict[Path, CollectionCard] = {}
        self.add = Button("Add a folder…")
        self.banner = Banner()
        self.progress = ProgressPanel()
        self._empty = Placeholder()
        self._empty.set_text(
            "No collections yet", "Add a folder of PDF, Word, Excel, HTML or text files to chat about them."
        )
        self._list = create_column(None)
        self._scroll_area = create_scroll_area(self._list)
        done = Button("Done", "primary")
        done.clicked.connect(self.accept)
        top = create_column(Label("Collections", "heading"), Label(_DESCRIPTION, "caption", wrap=True), spacing=2)
        parts = (top, self._empty, self._scroll_area, self.progress, self.banner, create_row(self.add, None, done))
        layout = create_column(*parts, spacing=12)
        layout.setContentsMargins(24, 20, 24, 20)
        for part in (self._empty, self._scroll_area):
            layout.setStretchFactor(part, 1)
        self.setLayout(layout)
        self.resize(620, 480)

    def show_collections(self, statuses: Mapping[Path, CollectionStatus | None], selected: Sequence[str]) -> None:
        """Update the list."""
        for directory in self.cards.keys() - statuses.keys():
            card = self.cards.pop(directory)
            card.hide()
            card.deleteLater()
        for directory, status in statuses.items():
            card = self.cards.get(directory) or self._add_card(directory)
            card.show_status(status)
            card.use.setChecked(str(directory) in selected)
        self._empty.setVisible(not statuses)
        self._scroll_area.setVisible(bool(statuses))

    def _add_card(self, directory: Path) -> CollectionCard:
        card = self.cards[directory] = CollectionCard(directory)
        card.use.clicked.connect(lambda enabled: self.switched.emit(directory, enabled))
        card.remove.clicked.connect(lambda: self.removed.emit(directory))
        card.retry.clicked.connect(self.retried)
        self._list.insertWidget(self._list.count() - 1, card)
        card.show()
        return card
