"""The dialog for the directories that Parlour looks in."""

from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFileDialog, QListWidget, QWidget

from parlour.library.local.search_paths import list_added_directories, set_added_directories
from parlour.ui.widgets.base_dialog import BaseDialog
from parlour.ui.widgets.controls import Button, ElidedLabel, Label
from parlour.utils.paths import get_models_directory
from parlour_engine import EngineError

_DESCRIPTION = (
    "Parlour finds the models of Hugging Face, LM Studio, Ollama, Jan and GPT4All by itself. Add any other folder "
    "that holds GGUF files. They are used where they are, and never copied, changed or deleted."
)


class DirectoriesDialog(BaseDialog):
    """Saves the list when it is accepted."""

    def __init__(self, parent: QWidget) -> None:
        self._directories: list[Path] = []
        super().__init__(parent, "Model folders", "Save")
        self.list = QListWidget()
        self.list.setObjectName("folders")
        self.list.setAccessibleName("Added folders")
        self.list.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.add = Button("Add a folder…")
        self.remove = Button("Remove")
        downloads = ElidedLabel(f"Downloads go to {get_models_directory()}", "caption")
        self.set_body(Label(_DESCRIPTION, "muted", wrap=True), self.list, downloads, extra=(self.add, self.remove))
        self.add.clicked.connect(self._add)
        self.remove.clicked.connect(self._remove)
        self.confirm.clicked.connect(self._save)
        self.resize(self.minimumWidth(), 360)
        try:
            self._directories = list_added_directories()
        except EngineError as error:
            self.show_error(str(error))
            self.confirm.setEnabled(False)
        self._refresh()

    def _refresh(self) -> None:
        self.list.clear()
        self.list.addItems([str(directory) for directory in self._directories])
        self.list.setCurrentRow(len(self._directories) - 1)
        self.remove.setEnabled(bool(self._directories))

    def _add(self) -> None:
        name = QFileDialog.getExistingDirectory(self, "Add a folder of models")
        if name and Path(name) not in self._directories:
            self._directories.append(Path(name))
            self._refresh()

    def _remove(self) -> None:
        del self._directories[self.list.currentRow()]
        self._refresh()

    def _save(self) -> None:
        try:
            set_added_directories(self._directories)
        except EngineError as error:
            self.show_error(str(error))
        else:
            self.accept()
