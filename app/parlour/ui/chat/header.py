"""The bar above the transcript: the chat's model, its progress, and the chat's buttons."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from parlour.ui.widgets.controls import Button, Label, escape_mnemonic, escape_tooltip
from parlour.ui.widgets.layouts import create_row
from parlour.ui.widgets.progress_panel import ProgressPanel

_NAME_WIDTH = 240
_PROGRESS_WIDTH = 260


class Header(QWidget):
    """Shows which model answers."""

    def __init__(self) -> None:
        super().__init__()
        self.sidebar = Button("Show or hide the sidebar", "icon", "sidebar")
        self.model = Button("Choose a model", "quiet", "expand")
        # Puts the arrow after the name.
        self.model.setLayoutDirection(Qt.LayoutDirection.RightToLeft)
        self.device = Label(variant="badge")
        self.device.hide()
        self.progress = ProgressPanel()
        self.progress.setMaximumWidth(_PROGRESS_WIDTH)
        self.temporary = Button("Temporary chat", "icon", "temporary")
        self.options = Button("Chat settings", "icon", "tune")
        self.more = Button("More for this chat", "icon", "more")
        for switch in (self.temporary, self.options):
            switch.setCheckable(True)
        left = (self.sidebar, self.model, self.device, self.progress)
        layout = create_row(*left, None, self.temporary, self.more, self.options, spacing=6)
        layout.setAlignment(self.device, Qt.AlignmentFlag.AlignVCenter)
        layout.setContentsMargins(12, 10, 14, 6)
        layout.setStretchFactor(self.progress, 1)
        self.setLayout(layout)
        self.setFixedHeight(54)

    def show_device(self, device: str, placement: str) -> None:
        """Show `device` as a badge, with `placement` as its tooltip. An empty `device` hides it."""
        self.device.setText(device)
        self.device.setToolTip(escape_tooltip(placement))
        self.device.setAccessibleDescription(placement)
        self.device.setVisible(bool(device))

    def show_model(self, name: str) -> None:
        """Show the model's name, or a prompt to choose one."""
        text = name or "Choose a model"
        self.model.setText(
            escape_mnemonic(self.fontMetrics().elidedText(text, Qt.TextElideMode.ElideMiddle, _NAME_WIDTH))
        )
        self.model.setAccessibleName(f"Model: {name}" if name else text)
