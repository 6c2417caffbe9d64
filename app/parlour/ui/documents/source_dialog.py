"""Shows a chunk of a reply's prompt, with its file and page."""

import os
from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import QUrl
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QPlainTextEdit, QWidget

from parlour.chats.records import RetrievedChunk
from parlour.services.document_records import to_chunk
from parlour.ui.widgets.base_dialog import BaseDialog
from parlour.ui.widgets.controls import Button, ElidedLabel, Label, escape_tooltip
from parlour.ui.widgets.layouts import create_column

# The system runs some files when it opens them, and an imported chat can name any.
_SAFE_EXTENSIONS = frozenset({".pdf", ".docx", ".xlsx", ".csv", ".tsv", ".md", ".txt"})


class SourceDialog(BaseDialog):
    """Steps through the sources of one reply."""

    def __init__(self, parent: QWidget, sources: Sequence[RetrievedChunk], number: int) -> None:
        super().__init__(parent, "Source", "Done")
        self._sources = sources
        self._number = number
        self.name = ElidedLabel(variant="strong")
        self.location = ElidedLabel(variant="caption")
        self.chunk = QPlainTextEdit(readOnly=True, tabChangesFocus=True)
        self.chunk.setObjectName("template")
        self.chunk.setAccessibleName("Passage")
        self.previous = Button("Previous source", "icon", "previous")
        self.count = Label(variant="caption")
        self.next = Button("Next source", "icon", "next")
        self.open_file = Button("Open the file")
        extra = (self.previous, self.count, self.next, self.open_file)
        self.set_body(create_column(self.name, self.location, spacing=2), self.chunk, extra=extra)
        self.cancel.hide()
        self.confirm.clicked.connect(self.accept)
        self.previous.clicked.connect(lambda: self._show_source(self._number - 1))
        self.next.clicked.connect(lambda: self._show_source(self._number + 1))
        self.open_file.clicked.connect(self._open_file)
        self._show_source(number)
        self.resize(760, 480)  # wide enough for a PDF's lines

    def _show_source(self, number: int) -> None:
        self._number, source = number, self._sources[number - 1]
        self.name.setText(f"[{number}] {to_chunk(source).label}")
        self.location.setText(source.path)
        self.location.setToolTip(escape_tooltip(source.path))
        self.chunk.setPlainText(source.text)
        self.count.setText(f"{number}/{len(self._sources)}")
        self.previous.setEnabled(number > 1)
        self.next.setEnabled(number < len(self._sources))
        self.open_file.setVisible(Path(source.path).suffix.lower() in _SAFE_EXTENSIONS)
        self.error.hide()

    def _open_file(self) -> None:
        path = Path(self._sources[self._number - 1].path)
        if not os.path.isfile(path):  # noqa: PTH113  (never raises)
            self.show_error("The file is no longer there. This is the text that the model was given.")
        elif not QDesktopServices.openUrl(QUrl.fromLocalFile(path)):
            self.show_error("No program on this computer opens it.")
