"""The card under the list: where the selected model is, whether it fits, and what can be done with it."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt, QUrl, Signal
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QFrame, QStackedLayout

from parlour.library.load_options import get_load_options, save_load_options
from parlour.library.local.download_registry import was_downloaded
from parlour.library.local.search_paths import list_added_directories, list_opened_files
from parlour.library.memory_estimate import FitStatus, GpuBudget, MemoryEstimate, SystemResources, estimate_memory
from parlour.settings import LoadOptions, SettingsError, load_settings
from parlour.ui.models.local.memory_panel import MemoryPanel
from parlour.ui.models.local.rows import IN_USE, UNAVAILABLE, ModelRow
from parlour.ui.models.options_dialog import LoadOptionsDialog
from parlour.ui.models.strings import format_unsupported_reason
from parlour.ui.tasks import create_task
from parlour.ui.widgets.controls import Button, ElidedLabel, Label, escape_tooltip, set_style_property
from parlour.ui.widgets.layouts import create_column, create_row
from parlour_engine import EngineError
from parlour_engine.loader.model_info import ModelFileInfo
from parlour_engine.survey import survey


class ModelDetails(QFrame):
    """Saves the load options as they change. The page that holds it connects its other buttons."""

    failed = Signal(str)
    options_changed = Signal()
    """An option that affects the list's fit status has changed."""

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("card")
        self.row: ModelRow | None = None
        self.estimate: MemoryEstimate | None = None
        self.options = self._defaults = LoadOptions()
        self._loaded_options: dict[Path, LoadOptions] = {}
        self._survey: ModelFileInfo | None = None
        self._gpu: GpuBudget | None = None
        self._resources: SystemResources | None = None
        self._survey_task = create_task(self, self._show_unsupported_reason)

        self.title = ElidedLabel(variant="strong")
        self.location = ElidedLabel(variant="caption")
        self.panel = MemoryPanel()
        self.reason = Label(wrap=True)
        self.reason.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.reason.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.reveal = Button("Show its folder", "icon", "model-folder")
        self.delete = Button("Delete from this computer…", "icon", "delete")
        self.remove = Button("Remove from this list", "icon", "close")
        self.edit = Button("Options…")
        self.unload = Button("Unload")
        self.load = Button("Load", "primary")
        self.load.setMinimumWidth(88)
        self._lay_out()
        self.panel.context_selected.connect(self._set_context_length)
        self.edit.clicked.connect(self._edit_options)
        self.reveal.clicked.connect(self._open_directory)

    @property
    def is_too_large(self) -> bool:
        """Whether loading the model with the options that are shown would need more memory than is free."""
        status = self.estimate.status if self.estimate else self.row and self.row.state
        return status == FitStatus.TOO_LARGE and not self._is_up_to_date

    @property
    def _is_up_to_date(self) -> bool:
        return self.row is not None and self._loaded_options.get(self.row.model.path) == self.options

    def set_in_use(self, path: Path | None) -> None:
        """Record the options that a model was loaded with, to detect later changes."""
        self._loaded_options = {path: self._read_options(path)} if path else {}
        self._show_estimate()

    def show_row(self, row: ModelRow | None, resources: SystemResources | None) -> None:
        """Show a row, or nothing."""
        before, self.row, self._resources = self.row, row, resources
        self.setVisible(row is not None)
        if row and (before is None or (before.model.path, before.is_usable) != (row.model.path, row.is_usable)):
            self._show_model(row)
        if row and not row.is_usable:
            self._show_unsupported_reason(format_unsupported_reason(row.model))
        self._show_estimate()

    def _lay_out(self) -> None:
        self._body = QStackedLayout()
        self._body.addWidget(self.panel)
        self._body.addWidget(self.reason)
        heading = create_column(self.title, self.location, spacing=1)
        top = create_row(
            heading, create_row(self.reveal, self.delete, self.remove, spacing=0), self.edit, self.unload, self.load
        )
        top.setStretch(0, 1)
        layout = create_column(top, self._body, spacing=10)
        layout.setContentsMargins(16, 12, 14, 12)
        self.setLayout(layout)

    def _show_model(self, row: ModelRow) -> None:
        model = row.model
        self.title.setText(model.name)
        self.location.setText(f"{model.source} · {model.path}")
        self.location.setToolTip(escape_tooltip(str(model.path)))
        self.reveal.setVisible(row.state != UNAVAILABLE)
        self.options = self._read_options(model.path)
        try:
            self.delete.setVisible(was_downloaded(model.path))
            self.remove.setVisible(model.path in (*list_opened_files(), *list_added_directories()))
        except EngineError as error:
            self.failed.emit(str(error))
        self._start_survey(row)

    def _read_options(self, path: Path) -> LoadOptions:
        try:
            self._defaults = load_settings().load_defaults
            return get_load_options(path, self._defaults)
        except (EngineError, SettingsError) as error:
            self.failed.emit(str(error))
            return self._defaults

    def _start_survey(self, row: ModelRow) -> None:
        self._survey = None
        self._survey_task.cancel()
        if row.is_usable:
            self._body.setCurrentWidget(self.panel)
            kv_type, layers = self.options.kv_type, self.options.gpu_layers
            self._survey_task.run(lambda _: (survey(row.model.path, kv_type), GpuBudget.find(layers)), self._on_survey)

    def _on_survey(self, result: tuple[ModelFileInfo, GpuBudget | None]) -> None:
        self._survey, self._gpu = result
        self._show_estimate()

    def _show_unsupported_reason(self, reason: str) -> None:
        self.reason.setText(reason)
        self._body.setCurrentWidget(self.reason)
        self._show_estimate()

    def _show_estimate(self) -> None:
        self.estimate = None
        if self._survey and self._resources:
            self.estimate = estimate_memory(self._survey, self.options.context_length, self._resources, self._gpu)
            is_automatic = self.options.context_length is None
            self.panel.show_estimate(self.estimate, self._survey.trained_context, is_automatic=is_automatic)
        else:
            self.panel.show_waiting()
        can_load = self.row is not None and self._body.currentWidget() is self.panel
        is_in_use = self.row is not None and self.row.state == IN_USE
        action = "Use" if self._is_up_to_date else "Reload" if is_in_use else "Load"
        self.edit.setVisible(can_load)
        self.unload.setVisible(is_in_use)
        self.load.setVisible(can_load)
        self.load.setText("Load anyway" if self.is_too_large else action)
        self.load.setAccessibleName(self.load.text())
        set_style_property(self.load, "variant", "" if self.is_too_large else "primary")

    def _set_context_length(self, length: int) -> None:
        assert self.row is not None
        self._save_options(self.row.model.path, replace(self.options, context_length=length))

    def _save_options(self, path: Path, options: LoadOptions) -> None:
        try:
            save_load_options(path, options, self._defaults)
        except EngineError as error:
            self.failed.emit(str(error))
        else:
            if self.row and self.row.model.path == path:
                before, self.options = self.options, options
                if (options.kv_type, options.gpu_layers) != (before.kv_type, before.gpu_layers):
                    self._start_survey(self.row)
                    self.options_changed.emit()
        self._show_estimate()

    def _edit_options(self) -> None:
        assert self.row is not None
        model = self.row.model
        dialog = LoadOptionsDialog(self, model, self.options, self._defaults)
        dialog.saved.connect(partial(self._save_options, model.path))
        dialog.open()

    def _open_directory(self) -> None:
        assert self.row is not None
        QDesktopServices.openUrl(QUrl.fromLocalFile(self.row.model.path.parent))
