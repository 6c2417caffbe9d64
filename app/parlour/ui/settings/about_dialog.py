"""The About dialog: the version, and the licence of every library."""

lazy from importlib.metadata import version

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QLabel, QListWidget, QTextEdit, QWidget

from parlour.ui import theme
from parlour.ui.widgets.controls import Button, Label
from parlour.ui.widgets.fields import create_separator
from parlour.ui.widgets.layouts import create_column, create_row
lazy from parlour.licences import list_notices

_ICON_SIZE = 48


class AboutDialog(QDialog):
    """Deletes itself when it is closed."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("About Parlour")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._notices = list_notices()
        self.heading = Label(f"Parlour {version('parlour')}", "heading")
        self.libraries = QListWidget()
        self.libraries.setObjectName("pages_list")
        self.libraries.setAccessibleName("Libraries")
        self.libraries.ensurePolished()  # or its rows are measured without their padding
        self.libraries.setFixedWidth(230)
        self.libraries.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.libraries.addItems([notice.title for notice in self._notices])
        self.terms = QTextEdit(readOnly=True, tabChangesFocus=True)
        self.terms.setAccessibleName("Licence")
        self.terms.setFont(theme.get_caption_font())
        self.libraries.currentRowChanged.connect(self._show_terms)
        self.libraries.setCurrentRow(0)
        self._lay_out()

    def _show_terms(self, index: int) -> None:
        self.terms.setPlainText(self._notices[index].text)

    def _lay_out(self) -> None:
        icon = QLabel()
        icon.setPixmap(theme.get_icon("parlour", size=_ICON_SIZE).pixmap(_ICON_SIZE))
        description = Label(
            "Free software, built on the libraries listed here. Choose one to read its licence.", "caption"
        )
        top = create_row(icon, create_column(None, self.heading, description, None, spacing=2), None, spacing=14)
        done = Button("Done", "primary")
        done.clicked.connect(self.accept)
        page = create_column(top, create_separator(), self.terms, create_row(None, done), spacing=12)
        page.setStretchFactor(self.terms, 1)
        page.setContentsMargins(28, 22, 28, 18)
        self.setLayout(create_row(self.libraries, page, spacing=0))
        self.resize(860, 560)
