"""What an empty chat shows: a greeting, or the offer of a first model."""

import threading
from collections.abc import Iterable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QVBoxLayout, QWidget

from parlour.library.catalogue import get_catalogue_download_bytes
from parlour.library.download import DEFAULT_MODEL
from parlour.library.hub.names import HubName
from parlour.library.local.search_paths import list_search_paths
from parlour.ui import theme
from parlour.ui.tasks import create_task
from parlour.ui.widgets.controls import Button, Label, set_style_property
from parlour.ui.widgets.layouts import create_centred_row
from parlour.ui.widgets.progress_panel import ProgressPanel
from parlour.utils.formatting import format_size
from parlour.utils.progress import Progress
lazy from parlour.library.listing import ModelListing, scan_models

_LOGO_SIZE = 56
_DESCRIPTION = "Chat with a language model that runs on this computer."
_GREETING = "The model runs on this computer, and your chats stay here."


class WelcomePage(QWidget):
    """Shown instead of an empty transcript. While no model is selected, it scans for local ones."""

    def __init__(self) -> None:
        super().__init__()
        self._is_offering = False
        self._has_local_model = False
        # Scan errors are reported by the picker, which scans again.
        self._scan_task = create_task(self, lambda _: None)
        logo = Label()
        logo.setPixmap(theme.get_icon("parlour", size=_LOGO_SIZE).pixmap(_LOGO_SIZE))
        self._title = Label(variant="title")
        self._description = Label(variant="muted", wrap=True)
        self.download = Button(f"Download {DEFAULT_MODEL.rpartition('/')[2]}", "primary")
        self.choose = Button("Choose another model…", "quiet")
        self.progress = ProgressPanel()
        for label in (logo, self._title, self._description):
            label.setAlignment(Qt.AlignmentFlag.AlignCenter)

        layout = QVBoxLayout(self)
        layout.setSpacing(10)
        layout.addStretch(4)
        layout.addWidget(logo)
        layout.addWidget(self._title)
        layout.addLayout(create_centred_row(self._description, 440))
        layout.addSpacing(10)
        self._buttons = QVBoxLayout()
        layout.addLayout(self._buttons)
        self._show_offer()
        layout.addLayout(create_centred_row(self.progress, 380))
        layout.addStretch(5)

    def show_state(self, *, has_model: bool, progress: Progress | None, host: str = "") -> None:
        """Show the greeting, or without a model the download offer or its progress.

        `host` is a remote model's server.
        """
        self._title.setText("What’s on your mind?" if has_model else "Welcome to Parlour")
        was_offering, self._is_offering = self._is_offering, not has_model and not progress
        if not self._is_offering:
            self._scan_task.cancel()
            self._description.setText(f"The model runs on {host}, which sees what you send it." if host else _GREETING)
        elif not was_offering:
            self._show_offer()
            self._scan_task.stream(_scan_models, self._on_listing)
        for button in (self.download, self.choose):
            button.setVisible(self._is_offering)
        self.progress.show_progress(progress)

    def _on_listing(self, listing: ModelListing) -> None:
        self._has_local_model = any(
            model.is_for_chat and model.is_inspected and not model.problem for model in listing.models
        )
        if self._has_local_model:
            self._scan_task.cancel()
        if self._has_local_model or listing.is_complete:
            self._show_offer()

    def _show_offer(self) -> None:
        if self._has_local_model:
            self._description.setText(f"{_DESCRIPTION} There is one here already, so you need not download anything.")
        else:
            size = format_size(get_catalogue_download_bytes(HubName(DEFAULT_MODEL)) or 0)
            self._description.setText(f"{_DESCRIPTION} To begin, get a small, quick one. It is a {size} download.")
        self.choose.setText("Choose a model…" if self._has_local_model else "Choose another model…")
        self.choose.setAccessibleName(self.choose.text())
        buttons = (self.choose, self.download) if self._has_local_model else (self.download, self.choose)
        for button, variant in zip(buttons, ("primary", "quiet"), strict=True):
            set_style_property(button, "variant", variant)
            self._buttons.removeWidget(button)
            self._buttons.addWidget(button, alignment=Qt.AlignmentFlag.AlignHCenter)
        self.setTabOrder(*buttons)


def _scan_models(cancel: threading.Event) -> Iterable[ModelListing]:
    return scan_models(list_search_paths(), cancel)
