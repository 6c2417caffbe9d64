"""The servers that the user has added, and the model on one of them that new chats start with."""

import threading

from msgspec import Struct
from msgspec.structs import replace

from parlour.providers.remote.addresses import normalize_address
from parlour.providers.remote.records import RemoteModel, RemoteServer
from parlour.utils.json_store import JsonFile
from parlour.utils.paths import get_data_directory
from parlour_engine.errors import Cancelled
lazy from parlour.providers.remote import client, keys


class _StoredServers(Struct, frozen=True):
    servers: dict[str, RemoteServer] = {}
    chosen: str | None = None


def get_servers() -> dict[str, RemoteServer]:
    """By address, in the order that they were added."""
    return _get_store().read().servers


def list_remote_models() -> list[RemoteModel]:
    """Return the models that the servers last listed, without a network request."""
    return [RemoteModel(server.address, model.id) for server in get_servers().values() for model in server.models]


def add_server(typed_address: str, typed_key: str = "", cancel: threading.Event | None = None) -> RemoteServer:
    """Save a server once it has listed its models. For a saved server, this replaces the key."""
    address, key = normalize_address(typed_address), keys.normalize_key(typed_key)
    server = RemoteServer(address, bool(key), client.list_models(address, key))
    if cancel and cancel.is_set():
        raise Cancelled("The server was not added.")
    if key:
        keys.save_key(address, key)
    elif (known := get_servers().get(address)) and known.has_key:
        keys.delete_key(address)
    _get_store().update(lambda stored: replace(stored, servers=stored.servers | {address: server}))
    return server


def refresh_server(server: RemoteServer) -> RemoteServer:
    """Fetch a server's list of models again."""
    refreshed = replace(server, models=client.list_models(server.address, keys.get_key(server)))

    def change(stored: _StoredServers) -> _StoredServers:
        # It may have been removed or changed meanwhile.
        return replace(
            stored, servers={name: refreshed if old == server else old for name, old in stored.servers.items()}
        )

    if refreshed != server:
        _get_store().update(change)
    return refreshed


def remove_server(server: RemoteServer) -> None:
    """Delete a server, and then its key."""

    def change(stored: _StoredServers) -> _StoredServers:
        return replace(stored, servers={name: old for name, old in stored.servers.items() if name != server.address})

    _get_store().update(change)
    if server.has_key:
        keys.delete_key(server.address)


def get_default_model() -> RemoteModel | None:
    """None if new chats start with a model on this computer."""
    return RemoteModel.parse(_get_store().read().chosen)


def set_default_model(model: RemoteModel | None) -> None:
    """Set the model that new chats start with. None is the local one."""
    if model != get_default_model():
        _get_store().update(lambda stored: replace(stored, chosen=str(model) if model else None))


def _get_store() -> JsonFile[_StoredServers]:
    return JsonFile(get_data_directory() / "servers.json", _StoredServers)
