"""The dialog for the options that one model is loaded with."""

from dataclasses import replace

from PySide6.QtCore import Signal
from PySide6.QtGui import QFontDatabase
from PySide6.QtWidgets import QCheckBox, QLineEdit, QPlainTextEdit, QWidget

from parlour.library.load_options import parse_count, validate_load_options
from parlour.library.local.model_info import LocalModel
from parlour.settings import LoadOptions
from parlour.ui.tasks import create_task
from parlour.ui.widgets.base_dialog import BaseDialog
from parlour.ui.widgets.controls import Button, ElidedLabel, Label
from parlour.ui.widgets.fields import get_raw_text
from parlour.ui.widgets.layouts import create_column, create_row
from parlour_engine import EngineError
from parlour_engine.files.gguf_file import GgufFile


class LoadOptionsDialog(BaseDialog):
    """Emits `saved` with the `LoadOptions`, once they have passed their checks."""

    saved = Signal(object)

    def __init__(self, parent: QWidget, model: LocalModel, options: LoadOptions, defaults: LoadOptions) -> None:
        super().__init__(parent, "Load options", "Save")
        self._path = model.path
        self._task = create_task(self, self.show_error)
        self.context = QLineEdit(placeholderText="Automatic")
        self.context.setAccessibleName("Context length, in tokens")
        self.threads = QLineEdit(placeholderText="Automatic")
        self.threads.setAccessibleName("Threads")
        self.quantized_cache = QCheckBox("Halve the memory that the context takes, at a slight cost in accuracy")
        self.mlock = QCheckBox("Keep the model from being swapped out of memory")
        self.template = QPlainTextEdit(placeholderText="Empty uses the template in the model’s file.")
        self.template.setObjectName("template")
        self.template.setAccessibleName("Chat template")
        self.template.setTabChangesFocus(True)
        self.template.setMinimumHeight(84)
        self.template.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self.copy_template = Button("Start from the model’s own", "link")
        self.reset = Button("Use the defaults")
        self.set_body(
            ElidedLabel(f"For {model.name}. They apply the next time that it loads.", "muted"),
            create_row(
                create_column(Label("Context length, in tokens"), self.context, spacing=4),
                create_column(Label("Threads"), self.threads, spacing=4),
                spacing=12,
            ),
            create_column(self.quantized_cache, self.mlock),
            create_column(
                create_row(Label("Chat template, in Jinja"), None, self.copy_template), self.template, spacing=4
            ),
            extra=(self.reset,),
        )
        self._show_options(options)
        self.confirm.setDefault(True)
        self.confirm.clicked.connect(self._save)
        self.reset.clicked.connect(lambda: self._show_options(defaults))
        self.copy_template.clicked.connect(self._copy_template)
        self.resize(self.minimumWidth(), 440)

    def show_error(self, reason: str) -> None:
        """The engine's advice for a broken template is to come to this dialog, so it is left out."""
        super().show_error(reason.partition(" Override it ")[0])

    def _show_options(self, options: LoadOptions) -> None:
        self._options = options
        self.context.setText(str(options.context_length or ""))
        self.threads.setText(str(options.threads or ""))
        self.quantized_cache.setChecked(options.kv_type == "q8")
        self.mlock.setChecked(options.mlock)
        self.template.setPlainText(options.chat_template or "")

    def _copy_template(self) -> None:
        self._task.run(
            lambda _: GgufFile.open(self._path).metadata.text("tokenizer.chat_template", ""),
            lambda source: self.template.setPlainText(source) if source else self.show_error("Its file has none."),
        )

    def _save(self) -> None:
        template = get_raw_text(self.template)
        try:
            options = replace(
                self._options,
                context_length=parse_count(self.context.text(), "The context length"),
                threads=parse_count(self.threads.text(), "The number of threads"),
                kv_type="q8" if self.quantized_cache.isChecked() else "q16",
                mlock=self.mlock.isChecked(),
                chat_template=template if template.strip() else None,
            )
        except EngineError as error:
            self.show_error(str(error))
        else:
            self.confirm.setEnabled(False)
            self._task.run(lambda _: validate_load_options(self._path, options), lambda _: self._finish(options))

    def _finish(self, options: LoadOptions) -> None:
        if self.isVisible():
            self.saved.emit(options)
            self.accept()
