"""The page of the models on this computer."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import QEvent, QObject, Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QApplication, QCheckBox, QFileDialog, QLineEdit, QStackedLayout, QWidget

from parlour.library.listing import ModelListing
from parlour.library.local.download_registry import delete_model
from parlour.library.local.search_paths import add_search_paths, remove_search_path
from parlour.library.memory_estimate import FitStatus, SystemResources
from parlour.ui.models.local.details import ModelDetails
from parlour.ui.models.local.directories_dialog import DirectoriesDialog
from parlour.ui.models.local.rows import IN_USE, NOT_FOR_CHAT, ModelRow, build_rows, filter_and_sort_rows
from parlour.ui.models.local.table import ModelTable
from parlour.ui.overrides import qt_override
from parlour.ui.widgets.base_dialog import open_confirmation
from parlour.ui.widgets.controls import Button
from parlour.ui.widgets.indicators import Placeholder
from parlour.ui.widgets.layouts import create_column, create_row
from parlour.utils.formatting import format_size
from parlour_engine import EngineError

_EMPTY_DESCRIPTION = (
    "Download one, or drop a GGUF file or a folder of them here. "
    "Those of LM Studio, Ollama, Jan and GPT4All appear by themselves."
)
_LIST_KEYS = (Qt.Key.Key_Up, Qt.Key.Key_Down, Qt.Key.Key_PageUp, Qt.Key.Key_PageDown)


class LocalPage(QWidget):
    """Shows a listing, and emits `changed` when the user has done something that requires a rescan."""

    selected = Signal(object)
    """With the `Path` to load."""
    unload_requested = Signal()
    changed = Signal()
    failed = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self._rows: list[ModelRow] = []
        self._resources: SystemResources | None = None
        self._is_complete = False
        self._path_to_select: Path | None = None
        """To select whenever it is listed. Until the user has chosen a model, the first is selected."""
        self.filter = QLineEdit(placeholderText="Filter by name, family or quantisation", clearButtonEnabled=True)
        self.filter.setAccessibleName("Filter the models")
        self.open_file = Button("Open file…")
        self.directories = Button("Folders…")
        self.table = ModelTable()
        self.get_model_button = Button("Get a model", "primary")
        self.placeholder = Placeholder(self.get_model_button)
        self.others = QCheckBox()
        self.others.setObjectName("others")
        self.details = ModelDetails()
        self._lay_out()
        self._connect_signals()
        self._refresh()

    def show_listing(
        self,
        listing: ModelListing,
        resources: SystemResources | None,
        in_use: Path | None,
        gpu_statuses: Mapping[Path, FitStatus],
    ) -> None:
        """Update the list in place."""
        self._rows = build_rows(listing, resources, in_use, gpu_statuses)
        self._resources, self._is_complete = resources, listing.is_complete
        self._refresh()

    def select(self, path: Path | None) -> None:
        """Select this model as soon as it is listed, and read its metadata again."""
        self._path_to_select = path
        self.details.show_row(None, self._resources)
        self.filter.clear()
        self._refresh()

    def add_paths(self, paths: Sequence[Path]) -> None:
        """Add files or directories to the list, and select the last file."""
        self._apply_change(lambda: self.select(add_search_paths(paths)))

    @qt_override
    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """The arrow keys move through the list while the filter has the focus."""
        if isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress and event.key() in _LIST_KEYS:
            return QApplication.sendEvent(self.table, event)
        return False

    def _lay_out(self) -> None:
        self._list = QStackedLayout()
        self._list.addWidget(self.table)
        self._list.addWidget(self.placeholder)
        layout = create_column(
            create_row(self.filter, self.open_file, self.directories), self._list, self.others, self.details
        )
        layout.setStretch(1, 1)
        self.setLayout(layout)
        self.setFocusProxy(self.filter)

    def _connect_signals(self) -> None:
        self.filter.installEventFilter(self)
        self.filter.textChanged.connect(self._refresh)
        self.filter.returnPressed.connect(self._activate)
        self.others.clicked.connect(self._toggle_others)
        self.table.header().sortIndicatorChanged.connect(self._refresh)
        self.table.itemSelectionChanged.connect(self._on_selection_changed)
        self.table.itemActivated.connect(self._activate)
        self.open_file.clicked.connect(self._ask_for_file)
        self.directories.clicked.connect(self._edit_directories)
        self.details.failed.connect(self.failed)
        self.details.load.clicked.connect(lambda: self.selected.emit(self._selected_row.model.path))
        self.details.unload.clicked.connect(self.unload_requested)
        self.details.delete.clicked.connect(self._confirm_delete)
        self.details.remove.clicked.connect(
            lambda: self._apply_change(partial(remove_search_path, self._selected_row.model.path))
        )

    @property
    def _selected_row(self) -> ModelRow:
        assert self.details.row is not None
        return self.details.row

    def _refresh(self) -> None:
        others = [each.model.path for each in self._rows if each.state == NOT_FOR_CHAT]
        if self._path_to_select in others:
            self.others.setChecked(True)
        self.others.setText(f"Show embedding models, speech models and projectors ({len(others)})")
        self.others.setVisible(bool(others))
        listed = [each for each in self._rows if self.others.isChecked() or each.state != NOT_FOR_CHAT]
        header = self.table.header()
        is_descending = header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder
        rows = filter_and_sort_rows(listed, self.filter.text(), header.sortIndicatorSection(), is_descending)
        self.table.show_rows(rows, self._path_to_select)
        self._list.setCurrentWidget(self.table if rows else self.placeholder)
        self.get_model_button.setVisible(not listed and self._is_complete)
        if listed:
            self.placeholder.set_text("No model matches", "Try fewer words.")
        elif self._is_complete:
            self.placeholder.set_text("No models on this computer yet", _EMPTY_DESCRIPTION)
        else:
            self.placeholder.set_text("", "Looking for models…")
        self.details.show_row(self.table.selected, self._resources)

    def _toggle_others(self) -> None:
        if self.details.row and self.details.row.state == NOT_FOR_CHAT:
            self._path_to_select = None
        self._refresh()

    def _on_selection_changed(self) -> None:
        selected = self.table.selected
        self._path_to_select = selected.model.path if selected else None
        self.details.show_row(selected, self._resources)

    def _activate(self) -> None:
        """A model that does not fit takes a deliberate press of its button."""
        details = self.details
        if details.row and details.load.isVisible():
            if details.is_too_large:
                details.load.setFocus()
            else:
                self.selected.emit(details.row.model.path)

    def _ask_for_file(self) -> None:
        name, _ = QFileDialog.getOpenFileName(self, "Open a model", "", "GGUF models (*.gguf *.GGUF);;All files (*)")
        if name:
            self.add_paths([Path(name)])

    def _edit_directories(self) -> None:
        dialog = DirectoriesDialog(self)
        dialog.accepted.connect(self.changed)
        dialog.open()

    def _confirm_delete(self) -> None:
        selected = self._selected_row

        def delete() -> None:
            if selected.state == IN_USE:
                self.unload_requested.emit()
            delete_model(selected.model.path)

        question = (
            f"Delete {selected.model.name} from this computer? That frees {format_size(selected.model.size_bytes)}. "
        )
        question += "Your chats stay, and you can download it again."
        open_confirmation(self, "Delete the model", question, "Delete", "destructive").accepted.connect(
            lambda: self._apply_change(delete)
        )

    def _apply_change(self, action: Callable[[], None]) -> None:
        try:
            action()
        except EngineError as error:
            self.failed.emit(str(error))
        self.changed.emit()
