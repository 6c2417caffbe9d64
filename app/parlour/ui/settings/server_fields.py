"""The controls of the settings dialog's page for the server."""

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QLineEdit

from parlour.server.controller import ServerState
from parlour.settings import Settings
from parlour.ui.widgets.controls import CopyButton, Label
from parlour.ui.widgets.fields import SpinBox, Switch

_KEY_WIDTH = 190


class ServerFields:
    """Displays the API server's settings and state."""

    def __init__(self) -> None:
        self.switch = Switch("API server")
        self.port = SpinBox("Port", 1, 2**16 - 1)
        self.key = QLineEdit(placeholderText="None", echoMode=QLineEdit.EchoMode.PasswordEchoOnEdit)
        self.key.setAccessibleName("Key")
        self.key.setFixedWidth(_KEY_WIDTH)
        self.address = Label(variant="caption")
        self.address.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.copy = CopyButton("Copy the address", self.address.text)
        self.error = Label(variant="error", wrap=True)
        self._state = ServerState()

    def show_settings(self, settings: Settings) -> None:
        """Show `settings`, except for a key that is being edited."""
        with QSignalBlocker(self.switch):
            self.switch.setChecked(settings.server_on)
        if not self.key.isModified():
            self.key.setText(settings.server_key)
        self.show_state(self._state)

    def show_state(self, state: ServerState) -> None:
        """Show the server's URL, or its error."""
        self._state = state
        is_starting = self.switch.isChecked() and not state.error
        self.address.setText(state.url or ("Starting…" if is_starting else "The server is not running."))
        self.copy.setEnabled(bool(state.url))
        self.error.setText(state.error)
        self.error.setVisible(bool(state.error))
