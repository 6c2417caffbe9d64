"""The picker's page of servers. They are contacted only while it is shown."""

from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QComboBox, QWidget

from parlour.providers.remote.addresses import describe_destination, get_display_host
from parlour.providers.remote.records import RemoteModel, RemoteServer
from parlour.providers.remote.servers import get_servers, refresh_server, remove_server
from parlour.ui.models.cards import Card, CardList
from parlour.ui.models.server_dialog import ServerDialog
from parlour.ui.overrides import qt_override
from parlour.ui.tasks import create_task
from parlour.ui.widgets.base_dialog import open_confirmation
from parlour.ui.widgets.controls import Button, Label
from parlour.ui.widgets.fields import ComboBox
from parlour.ui.widgets.indicators import Placeholder
from parlour.ui.widgets.layouts import create_column, create_row
from parlour.utils.formatting import format_quantity
from parlour_engine.errors import EngineError

_DESCRIPTION = "Chat with a model that is too large for this computer, on a server that you run or trust."


class ServerCard(Card):
    """Shows the models that the server last listed, and refreshes them."""

    def __init__(self, server: RemoteServer, in_use: RemoteModel | None) -> None:
        super().__init__(get_display_host(server.address), "", "Use")
        self.server = server
        self._in_use_id = in_use.id if in_use and in_use.address == server.address else None
        self.models = ComboBox(f"Model on {get_display_host(server.address)}", {})
        self.models.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.change_key = Button("Change key…" if server.has_key else "Add key…", "quiet")
        self.remove = Button("Remove…", "quiet")
        self.reason = Label(variant="error", wrap=True)
        self.reason.hide()
        self.buttons.removeWidget(self.action)
        for button in (self.change_key, self.remove):
            self.buttons.addWidget(button)
        model_row = create_row(self.models, self.action)
        model_row.setStretch(0, 1)
        self.body.addLayout(model_row)
        self.body.addWidget(self.reason)
        self.action.setProperty("variant", "primary")
        self.highlight.set_status("In use" if self._in_use_id else "")
        self._show_models(server)
        self.status_badge.set_status("Connecting…")
        create_task(self, self._show_failure).run(lambda _: refresh_server(server), self._show_models)

    @property
    def model(self) -> RemoteModel:
        """The selected model."""
        return RemoteModel(self.server.address, self.models.currentData())

    def _show_models(self, server: RemoteServer) -> None:
        selected_id = self.models.currentData() or self._in_use_id
        self.models.clear()
        for listed in server.models:
            self.models.addItem(RemoteModel(server.address, listed.id).name, listed.id)
        self.models.setCurrentIndex(max(self.models.findData(selected_id), 0))
        for control in (self.models, self.action):
            control.setEnabled(bool(server.models))
        count = format_quantity(len(server.models), "model") if server.models else "No chat models"
        self.details.setText(f"{count}  ·  Messages {describe_destination(server.address)}")
        self.status_badge.set_status("")

    def _show_failure(self, reason: str) -> None:
        self.status_badge.set_status("")
        self.reason.setText(reason)
        self.reason.show()


class ServersPage(QWidget):
    """`selected` carries a `RemoteModel`, and `removed` an address."""

    selected = Signal(object)
    removed = Signal(str)
    failed = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.in_use: RemoteModel | None = None
        self.add = Button("Add a server…")
        self.add_first = Button("Add a server…", "primary")
        self.list = CardList()
        self._empty = Placeholder(self.add_first)
        self._empty.set_text("No servers yet", _DESCRIPTION)
        self.setLayout(create_column(self._empty, self.list, create_row(self.add, None)))
        for button in (self.add, self.add_first):
            button.clicked.connect(lambda: self._edit(None))

    @qt_override
    def showEvent(self, event: QShowEvent) -> None:
        """Refresh each server's models."""
        if not event.spontaneous():
            self._refresh()

    def _refresh(self) -> None:
        try:
            cards = [ServerCard(server, self.in_use) for server in get_servers().values()]
        except EngineError as error:
            self.failed.emit(str(error))
            cards = []
        for card in cards:
            card.action.clicked.connect(lambda _=False, card=card: self.selected.emit(card.model))
            card.change_key.clicked.connect(lambda _=False, card=card: self._edit(card.server))
            card.remove.clicked.connect(lambda _=False, card=card: self._confirm_removal(card.server))
        self.list.show_cards(cards)
        self._empty.setVisible(not cards)
        for widget in (self.list, self.add):
            widget.setVisible(bool(cards))
        self.setFocusProxy(cards[0].models if cards else self.add_first)

    def _edit(self, server: RemoteServer | None) -> None:
        dialog = ServerDialog(self, server)
        dialog.accepted.connect(self._refresh)
        dialog.open()

    def _confirm_removal(self, server: RemoteServer) -> None:
        key = " Its key is deleted from the keyring." if server.has_key else ""
        dialog = open_confirmation(
            self,
            f"Remove {get_display_host(server.address)}?",
            f"Your chats with it stay.{key}",
            "Remove",
            "destructive",
        )
        dialog.accepted.connect(partial(self._remove, server))

    def _remove(self, server: RemoteServer) -> None:
        def fail(reason: str) -> None:
            self.failed.emit(reason)
            self._refresh()

        self.removed.emit(server.address)
        create_task(self, fail).run(lambda _: remove_server(server), lambda _: self._refresh())
