"""A short message that floats over the chat for a while."""

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtWidgets import QFrame, QWidget

from parlour.ui.widgets.controls import Button, Label
from parlour.ui.widgets.layouts import create_row

_TOP = 8
_MAX_WIDTH = 360


class Toast(QFrame):
    """Reports an action, and offers to undo it until `expired` is emitted."""

    expired = Signal()

    def __init__(self, parent: QWidget, seconds: int) -> None:
        super().__init__(parent)
        self.setObjectName("toast")
        self.label = Label()
        self.undo = Button("Undo")
        self.timer = QTimer(self, singleShot=True, interval=seconds * 1000)
        layout = create_row(self.label, self.undo, spacing=16)
        layout.setContentsMargins(16, 7, 8, 7)
        self.setLayout(layout)
        self.timer.timeout.connect(self.dismiss)
        self.timer.timeout.connect(self.expired)
        self.hide()

    def show_message(self, text: str) -> None:
        """Show `text`, and restart the timer."""
        self.label.setText(self.fontMetrics().elidedText(text, Qt.TextElideMode.ElideMiddle, _MAX_WIDTH))
        self.show()
        self.adjustSize()
        self.update_position()
        self.raise_()
        self.timer.start()

    def update_position(self) -> None:
        """Move to the top centre of the parent."""
        if parent := self.parentWidget():
            self.move((parent.width() - self.width()) // 2, _TOP)

    def dismiss(self) -> None:
        """Hide, without expiring."""
        self.timer.stop()
        self.hide()
