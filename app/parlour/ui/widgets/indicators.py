"""Read-only status widgets: a badge, a progress bar, and the placeholder of an empty list."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QProgressBar, QSizePolicy, QWidget

from parlour.ui.widgets.controls import Label, set_style_property
from parlour.ui.widgets.layouts import create_column, create_row

_BAR_STEPS = 1000


class Badge(Label):
    """A word on a coloured background. It is hidden while its text is empty."""

    def __init__(self) -> None:
        super().__init__(variant="badge")
        self.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        self.hide()

    def set_status(self, status: str) -> None:
        """Set the text, by which the style sheet also selects the colours."""
        self.setText(status)
        self.setVisible(bool(status))
        set_style_property(self, "word", status)


class ProgressBar(QProgressBar):
    """A thin bar."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setTextVisible(False)

    def set_fraction(self, fraction: float | None) -> None:
        """None shows a busy indicator."""
        self.setMaximum(0 if fraction is None else _BAR_STEPS)
        self.setValue(round(_BAR_STEPS * min(fraction or 0, 1)))


class Placeholder(QWidget):
    """Shown instead of an empty list."""

    def __init__(self, *extra: QWidget) -> None:
        super().__init__()
        self.title = Label(variant="heading")
        self.description = Label(variant="muted", wrap=True)
        for label in (self.title, self.description):
            label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        layout = create_column(None, self.title, self.description, create_row(None, *extra, None), None, spacing=10)
        layout.setContentsMargins(90, 0, 90, 24)
        self.setLayout(layout)

    def set_text(self, title: str, description: str = "") -> None:
        """Replace the title and the description."""
        self.title.setText(title)
        self.description.setText(description)
