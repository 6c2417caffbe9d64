"""The dialog that explains a gated model, and takes the access token that it needs."""

from PySide6.QtCore import QUrl
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QLineEdit, QWidget

from parlour.ui.tasks import create_task
from parlour.ui.widgets.base_dialog import BaseDialog
from parlour.ui.widgets.controls import Button, Label
from parlour.ui.widgets.layouts import create_row
lazy from parlour.library.hub import client

_TOKEN_STORAGE_NOTE = "It is stored where Hugging Face’s own tools keep it. If HF_TOKEN is set, that is used instead."


class TokenDialog(BaseDialog):
    """Is accepted once the hub has accepted the token."""

    def __init__(self, parent: QWidget, repo: str) -> None:
        super().__init__(parent, "This model needs an access token", "Save and retry")
        self.token = QLineEdit(placeholderText="hf_…", echoMode=QLineEdit.EchoMode.Password)
        self.token.setAccessibleName("Access token")
        self.licence = Button("Open its page", "link")
        self.settings = Button("Open token settings", "link")
        self.set_body(
            Label(
                f"The makers of {repo} ask you to accept their licence first. An account is free.", "muted", wrap=True
            ),
            create_row(Label("1.  Sign in to Hugging Face and accept the licence."), None, self.licence),
            create_row(Label("2.  Make a token that can read."), None, self.settings),
            Label("3.  Paste it here."),
            self.token,
            Label(_TOKEN_STORAGE_NOTE, "caption", wrap=True),
        )
        self._save_task = create_task(self, self.show_error)
        self.token.setFocus()
        self.confirm.setDefault(True)
        self.confirm.clicked.connect(self._save)
        self.licence.clicked.connect(lambda: QDesktopServices.openUrl(QUrl(client.get_page_url(repo))))
        self.settings.clicked.connect(lambda: QDesktopServices.openUrl(QUrl(client.get_page_url("settings/tokens"))))

    def _save(self) -> None:
        token = self.token.text().strip()
        self.confirm.setEnabled(False)
        self._save_task.run(lambda _: client.save_token(token), lambda _: self.accept())
