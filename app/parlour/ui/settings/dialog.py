"""The settings dialog."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

from PySide6.QtCore import QSignalBlocker, Qt, QUrl, Signal
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QDialog, QHBoxLayout, QLayout, QListWidget, QStackedWidget, QWidget

from parlour.chats.backups import Backup
from parlour.settings import Settings
from parlour.ui import theme
from parlour.ui.models.local.directories_dialog import DirectoriesDialog
from parlour.ui.overrides import qt_override
from parlour.ui.settings.about_dialog import AboutDialog
from parlour.ui.settings.server_fields import ServerFields
from parlour.ui.shortcuts import list_shortcuts
from parlour.ui.sidebar.controller import format_backup_date
from parlour.ui.widgets.controls import Button, ElidedLabel, Label, Menu
from parlour.ui.widgets.fields import ComboBox, SpinBox, Switch, create_scroll_area, create_separator
from parlour.ui.widgets.layouts import create_column, create_row
from parlour.utils.formatting import format_size
from parlour.utils.paths import get_data_directory

SERVER_SECTION = "Server"
KEYS_SECTION = "Keys"

_THEMES = {"Like the system": "system", "Light": "light", "Dark": "dark"}
_AUTOMATIC = "Automatic"
_MAX_CONTEXT_LENGTH = 1 << 22
_MAX_LAYERS = 999


class SettingsDialog(QDialog):
    """Shows the settings, and emits `changed` with new ones as each is changed."""

    changed = Signal(object)
    restore_requested = Signal(object)

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Settings")
        self._settings = Settings()
        self._backups: list[Backup] = []
        self.theme = ComboBox("Theme", _THEMES)
        self.zoom = ComboBox("Text size", {f"{zoom}%": zoom for zoom in theme.ZOOMS})
        self.threads = SpinBox("Processor threads", 1, os.cpu_count() or 1, unset=_AUTOMATIC)
        self.use_gpu = Switch("Use the graphics card")
        self.gpu_layers = SpinBox("GPU layers", 1, _MAX_LAYERS, unset="All that fit")
        self.placement = Label(variant="caption", wrap=True)
        self.context_length = SpinBox("Context length", 256, _MAX_CONTEXT_LENGTH, unset=_AUTOMATIC)
        self.mlock = Switch("Keep the model in memory")
        self.disk_cache = Switch("Disk cache")
        self.cache_limit = SpinBox("Most that the cache may hold", 1, 4096)
        self.cache_size = Label(variant="caption")
        self.clear_cache = Button("Clear")
        self.import_chats = Button("Import…")
        self.export_chats = Button("Export…")
        self.restore = Button("Restore…")
        self.model_directories = Button("Change…")
        self.show_directory = Button("Show")
        self.server = ServerFields()
        self.sections = QListWidget()
        self.sections.setObjectName("pages_list")
        self.sections.setAccessibleName("Sections")
        self.sections.ensurePolished()  # or its rows are measured without their padding
        self._pages = QStackedWidget()
        self._spin_boxes = {
            "threads": self.threads,
            "context_length": self.context_length,
            "cache_limit_gib": self.cache_limit,
            "server_port": self.server.port,
        }
        self._add_pages()
        self._lay_out()
        self._connect_signals()

    def show_settings(self, settings: Settings) -> None:
        """Show the current settings."""
        self._settings = settings
        self.theme.select_value(settings.theme if settings.theme in _THEMES.values() else "system")
        self.zoom.select_value(settings.text_zoom)
        for field, number in self._spin_boxes.items():
            number.set_number(getattr(settings, field))
        layers = settings.gpu_layers
        self.gpu_layers.set_number(layers if isinstance(layers, int) and layers else None)
        self.gpu_layers.setEnabled(bool(layers))
        switches = {self.mlock: settings.mlock, self.disk_cache: settings.disk_cache, self.use_gpu: bool(layers)}
        for switch, is_on in switches.items():
            with QSignalBlocker(switch):
                switch.setChecked(is_on)
        self.cache_limit.setEnabled(settings.disk_cache)
        self.server.show_settings(settings)

    def show_cache_size(self, size_bytes: int) -> None:
        """Show the size of the disk cache."""
        self.cache_size.setText(f"It holds {format_size(size_bytes)} now. Your chats are not affected.")

    def show_placement(self, placement: str) -> None:
        """Show the loaded model's device placement."""
        self.placement.setText(placement or "No model is loaded.")

    def show_backups(self, backups: list[Backup]) -> None:
        """Set the backups that can be restored."""
        self._backups = backups
        self.restore.setEnabled(bool(backups))

    def show_section(self, title: str) -> None:
        """Switch to the section `title`."""
        (item,) = self.sections.findItems(title, Qt.MatchFlag.MatchExactly)
        self.sections.setCurrentItem(item)

    def _add_page(self, title: str, *settings: QLayout, note: str = "") -> None:
        lines = [part for setting in settings for part in (create_separator(), setting)][1:]
        top = create_column(Label(title, "heading"), *([Label(note, "caption", wrap=True)] if note else []), spacing=2)
        top.setContentsMargins(0, 0, 0, 6)
        layout = create_column(top, *lines, None, spacing=11)
        layout.setContentsMargins(28, 22, 28, 8)
        self.sections.addItem(title)
        self._pages.addWidget(create_scroll_area(layout))

    @qt_override
    def done(self, result: int) -> None:
        """Commit a number or a key that is still being edited."""
        for number in (*self._spin_boxes.values(), self.gpu_layers):
            number.interpretText()
        self._commit_key()
        super().done(result)

    def _add_pages(self) -> None:
        self._add_page(
            "Appearance",
            _create_setting_row("Theme", "Light, dark, or whichever the system has.", self.theme),
            _create_setting_row("Text size", "Of the messages and the message box.", self.zoom),
        )
        self._add_page(
            "Performance",
            create_column(Label("The model runs on"), self.placement, spacing=1),
            _create_setting_row(
                "Processor threads", "How many cores write a reply. Fewer leave more for other work.", self.threads
            ),
            _create_setting_row(
                "Use the graphics card", "Experimental. It needs an NVIDIA card and a build with CUDA.", self.use_gpu
            ),
            _create_setting_row(
                "GPU layers", "The most that go on the card. The rest run on the processor.", self.gpu_layers
            ),
            _create_setting_row(
                "Context length",
                "How much of a chat the model sees, in tokens (4 are about 3 words). More takes more memory.",
                self.context_length,
            ),
            _create_setting_row(
                "Keep the model in memory", "Stops the system from swapping it out to disk (mlock).", self.mlock
            ),
            note="For models without load options of their own. Changes apply when you close this.",
        )
        self._add_page(
            "Storage",
            _create_setting_row(
                "Disk cache",
                "Keeps what the model has read, so a long chat answers at once after a restart. Only you can read "
                "the files. Turning it off clears them.",
                self.disk_cache,
            ),
            _create_setting_row(
                "Cache size, in GiB", "When it is full, the oldest entries make room.", self.cache_limit
            ),
            _create_setting_row("Clear the cache", self.cache_size, self.clear_cache),
            _create_setting_row("Model folders", "Where Parlour looks for models.", self.model_directories),
            _create_setting_row("Data folder", ElidedLabel(str(get_data_directory()), "caption"), self.show_directory),
        )
        self._add_page(
            "Chats",
            _create_setting_row(
                "Import chats", "From Parlour’s JSON, or ChatGPT’s conversations.json.", self.import_chats
            ),
            _create_setting_row("Export all chats", "As one JSON file, with every branch.", self.export_chats),
            _create_setting_row(
                "Backups", "One a day, for the last seven days of use. Restoring only adds chats.", self.restore
            ),
        )
        server = self.server
        description = "Editors and scripts on this computer can use your models."
        self._add_page(
            SERVER_SECTION,
            create_column(_create_setting_row("API server", description, server.switch), server.error),
            _create_setting_row("Address", server.address, server.copy),
            _create_setting_row("Port", "Change it if another program has this one.", server.port),
            _create_setting_row("Key", "If set, programs must send it.", server.key),
            note="It speaks OpenAI’s API. A program that asks for another model replaces the loaded one.",
        )
        keys = (create_row(Label(action), None, Label(text, "muted")) for action, text in list_shortcuts())
        self._add_page(KEYS_SECTION, create_column(*keys, spacing=9))

    def _lay_out(self) -> None:
        done = Button("Done", "primary")
        done.clicked.connect(self.accept)
        self.about = Button("About Parlour", "quiet")
        self.about.clicked.connect(lambda: AboutDialog(self).open())
        bottom = create_row(self.about, None, done)
        bottom.setContentsMargins(18, 0, 28, 18)
        self.sections.setFixedWidth(168)
        self.sections.setSpacing(1)
        self.sections.setCurrentRow(0)
        self.setLayout(create_row(self.sections, create_column(self._pages, bottom), spacing=0))
        self.resize(720, 550)

    def _connect_signals(self) -> None:
        self.sections.currentRowChanged.connect(self._pages.setCurrentIndex)
        self.theme.selected.connect(lambda value: self._change(theme=value))
        self.zoom.selected.connect(lambda zoom: self._change(text_zoom=zoom))
        for field, number in self._spin_boxes.items():
            number.changed.connect(lambda field=field, number=number: self._change(**{field: number.number}))
        self.use_gpu.toggled.connect(lambda is_on: self._change(gpu_layers="auto" if is_on else None))
        self.gpu_layers.changed.connect(lambda: self._change(gpu_layers=self.gpu_layers.number or "auto"))
        self.mlock.toggled.connect(lambda is_on: self._change(mlock=is_on))
        self.disk_cache.toggled.connect(lambda is_on: self._change(disk_cache=is_on))
        self.server.switch.toggled.connect(self._switch_server)
        self.server.key.editingFinished.connect(self._commit_key)
        self.model_directories.clicked.connect(lambda: DirectoriesDialog(self).open())
        self.show_directory.clicked.connect(lambda: QDesktopServices.openUrl(QUrl.fromLocalFile(get_data_directory())))
        self.restore.clicked.connect(self._show_backup_menu)
        for signal in (self.import_chats.clicked, self.export_chats.clicked, self.restore_requested):
            signal.connect(self.accept)

    def _change(self, **values: Any) -> None:
        self.changed.emit(replace(self._settings, **values))

    def _switch_server(self, is_on: bool) -> None:
        # A click on the switch leaves the focus where it is, so a port or a key may be half typed.
        self.server.port.interpretText()
        self._commit_key()
        self._change(server_on=is_on)

    def _commit_key(self) -> None:
        if self.server.key.isModified():
            self.server.key.setModified(False)
            self._change(server_key=self.server.key.text().strip())

    def _show_backup_menu(self) -> None:
        menu = Menu(self, "Backups")
        for backup in self._backups:
            menu.add_item(format_backup_date(backup), partial(self.restore_requested.emit, backup))
        menu.open_under(self.restore)


def _create_setting_row(title: str, description: str | Label, control: QWidget) -> QHBoxLayout:
    """Return a title over its description, with `control` on the right."""
    label = Label(description, "caption", wrap=True) if isinstance(description, str) else description
    control.setAccessibleDescription(label.text())
    if isinstance(control, Button | ComboBox) and control.property("variant") != "icon":
        control.setMinimumWidth(104 if isinstance(control, Button) else 170)
        control.setAccessibleName(f"{title}: {control.text()}" if isinstance(control, Button) else title)
    layout = create_row(create_column(Label(title), label, spacing=1), control, spacing=24)
    layout.setStretch(0, 1)
    layout.setAlignment(control, Qt.AlignmentFlag.AlignVCenter)
    return layout
