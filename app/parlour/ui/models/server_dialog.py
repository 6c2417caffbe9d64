"""The dialog that adds a server, or changes its key."""

from PySide6.QtWidgets import QLineEdit, QWidget

from parlour.providers.remote.errors import CHANGE_KEY_ADVICE
from parlour.providers.remote.records import RemoteServer
from parlour.providers.remote.servers import add_server
from parlour.ui.tasks import create_task
from parlour.ui.widgets.base_dialog import BaseDialog
from parlour.ui.widgets.controls import Label
from parlour.ui.widgets.layouts import create_column

_DESCRIPTION = "Another Parlour, vLLM, SGLang, llama.cpp, Ollama, or any server that speaks OpenAI’s protocol."
_KEY_STORAGE_NOTE = (
    "The key is kept in the system keyring. Unless the address starts with https://, it travels unencrypted."
)


class ServerDialog(BaseDialog):
    """Is accepted once the server has listed its models."""

    def __init__(self, parent: QWidget, known: RemoteServer | None = None) -> None:
        super().__init__(parent, "Change the key" if known else "Add a server", "Connect")
        self.address = QLineEdit(known.address if known else "", placeholderText="192.168.1.20:8080")
        self.address.setAccessibleName("Address")
        self.address.setReadOnly(known is not None)
        self.key = QLineEdit(placeholderText="Only if the server asks for one", echoMode=QLineEdit.EchoMode.Password)
        self.key.setAccessibleName("Key")
        self.set_body(
            *([] if known else [Label(_DESCRIPTION, "muted", wrap=True)]),
            create_column(Label("Address"), self.address, spacing=4),
            create_column(Label("Key"), self.key, spacing=4),
            Label(_KEY_STORAGE_NOTE, "caption", wrap=True),
        )
        self._connect_task = create_task(self, lambda reason: self.show_error(reason.removesuffix(CHANGE_KEY_ADVICE)))
        (self.key if known else self.address).setFocus()
        self.confirm.setDefault(True)
        self.confirm.clicked.connect(self._connect)
        self.rejected.connect(self._connect_task.cancel)  # a server that responds later is not added

    def _connect(self) -> None:
        address, key = self.address.text(), self.key.text()
        self.confirm.setEnabled(False)
        self._connect_task.run(lambda cancel: add_server(address, key, cancel), lambda _: self.accept())
