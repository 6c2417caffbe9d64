"""Shows where a chat's text is sent, and gives new chats the default remote model."""

from msgspec.structs import replace
from PySide6.QtWidgets import QBoxLayout

from parlour.chats.repository import is_new
from parlour.providers.remote import servers
from parlour.providers.remote.addresses import describe_destination
from parlour.providers.remote.consents import ConsentStore
from parlour.providers.remote.records import RemoteModel
from parlour.ui.chat.pane import ChatPane
from parlour.ui.widgets.controls import Label
from parlour_engine.errors import EngineError

_MAX_MENU_MODELS = 20


class RemoteController:
    """`default_model` is the remote model that new chats start with. No existing chat is switched to it."""

    def __init__(self, pane: ChatPane, consents: ConsentStore) -> None:
        self._pane = pane
        self._consents = consents
        self.default_model: RemoteModel | None = None
        self.destination_label = Label(variant="departure", wrap=True)
        layout = pane.composer.layout()
        assert isinstance(layout, QBoxLayout)
        layout.insertWidget(0, self.destination_label)
        self.destination_label.hide()
        try:
            self.default_model = servers.get_default_model()
        except EngineError as error:
            pane.show_error(str(error))
        pane.chat_changed.connect(self._refresh)

    @property
    def model(self) -> RemoteModel | None:
        """The open chat's model, if it is on a server."""
        return RemoteModel.parse(self._pane.conversation.options.model)

    def set_default_model(self, model: RemoteModel | None) -> None:
        """Set the model that new chats start with. None is the local one."""
        self.default_model = model
        try:
            servers.set_default_model(model)
        except EngineError as error:
            self._pane.show_error(str(error))

    def list_models(self) -> list[RemoteModel]:
        """Return as many of the servers' models as fit in a menu."""
        try:
            return servers.list_remote_models()[:_MAX_MENU_MODELS]
        except EngineError as error:
            self._pane.show_error(str(error))
            return []

    def on_server_removed(self, address: str) -> None:
        """Revoke the server's consents, so that its chats ask again if it is added back."""
        self._consents.revoke_server(address)
        if self.default_model and self.default_model.address == address:
            self.set_default_model(None)
            self._refresh()

    def _refresh(self) -> None:
        conversation = self._pane.conversation
        if is_new(conversation.chat_id) and self.model != self.default_model:
            with self._pane.catch_store_errors():
                conversation.set_options(
                    replace(conversation.options, model=self.default_model and str(self.default_model))
                )
        reply = conversation.streaming_reply
        destination = reply.model if reply and isinstance(reply.model, RemoteModel) else self.model
        self.destination_label.setText(f"Messages {describe_destination(destination.address)}." if destination else "")
        self.destination_label.setVisible(destination is not None)
