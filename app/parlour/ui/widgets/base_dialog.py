"""The layout that the small dialogs share."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QLayout, QWidget

from parlour.ui.widgets.controls import Button, Label
from parlour.ui.widgets.layouts import create_column, create_row

_WIDTH = 520


class BaseDialog(QDialog):
    """A heading, a body, a line for an error, and buttons. It deletes itself once it is closed."""

    def __init__(self, parent: QWidget, title: str, action: str, variant: str = "primary") -> None:
        super().__init__(parent)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle(title)
        self.setMinimumWidth(_WIDTH)
        self.error = Label(variant="error", wrap=True)
        self.confirm = Button(action, variant)
        self.cancel = Button("Cancel")
        self.cancel.clicked.connect(self.reject)

    def set_body(self, *body: QWidget | QLayout, extra: tuple[QWidget, ...] = ()) -> None:
        """Lay the dialog out. The `extra` buttons go on the left."""
        heading = Label(self.windowTitle(), "heading")
        self._layout = create_column(
            heading, *body, self.error, create_row(*extra, None, self.cancel, self.confirm), spacing=12
        )
        self._layout.setContentsMargins(24, 20, 24, 20)
        self.setLayout(self._layout)
        self.error.hide()

    def show_error(self, reason: str) -> None:
        """Show why the dialog stays open."""
        self.error.setText(reason)
        self.error.show()
        self.confirm.setEnabled(True)
        self._layout.activate()
        self.resize(self.width(), max(self.height(), self._layout.minimumHeightForWidth(self.width())))


def open_confirmation(parent: QWidget, title: str, question: str, action: str, variant: str = "primary") -> BaseDialog:
    """Open a confirmation dialog with the focus on Cancel. Connect to its `accepted` signal."""
    dialog = BaseDialog(parent, title, action, variant)
    dialog.set_body(Label(question, wrap=True))
    dialog.confirm.clicked.connect(dialog.accept)
    dialog.cancel.setFocus()
    dialog.open()
    return dialog
