"""Adding servers, and where their keys go."""

import pytest

from parlour.providers.remote import servers
from parlour.providers.remote.addresses import describe_destination, normalize_address
from parlour.providers.remote.consents import ConsentStore
from parlour.providers.remote.records import RemoteModel
from parlour_engine import EngineError
from tests.app.providers.mock_server import run_mock_server

KEY = "sk-walrus-417"


@pytest.mark.parametrize(
    ("typed", "address"),
    [
        (" 192.168.1.20:8080\n", "http://192.168.1.20:8080/v1"),
        ("Attic:11434/", "http://attic:11434/v1"),
        ("[::1]:8080/v1/", "http://[::1]:8080/v1"),
        ("example.com:8000", "https://example.com:8000/v1"),
        ("HTTPS://Example.com:443/api/v1/chat/completions", "https://example.com/api/v1"),
        ("http://attic.local/v1/models", "http://attic.local/v1"),
    ],
)
def test_an_address_has_one_spelling_however_it_was_typed(typed, address):
    assert normalize_address(typed) == address
    model = RemoteModel(address, "a/b#c:7b")
    assert RemoteModel.parse(str(model)) == model


@pytest.mark.parametrize(
    "typed", ["", "two words", "attic:port", "attic:99999", "ftp://attic", "http://me:secret@attic", "attic?key=1", "["]
)
def test_what_is_no_address_is_refused(typed):
    with pytest.raises(EngineError, match="address"):
        normalize_address(typed)


def test_a_path_is_never_taken_for_a_remote_model():
    assert not any(map(RemoteModel.parse, [None, "/models/http://a/b#c.gguf", r"C:\models\a#b.gguf"]))


def test_the_sign_says_whether_text_travels_in_the_clear():
    assert describe_destination("http://attic/v1") == "leave this computer for attic, unencrypted"
    assert describe_destination("https://example.com/v1") == "leave this computer for example.com"


def test_the_key_is_in_the_keyring_and_in_no_file_until_the_server_is_removed(server, ring, parlour_home):
    server.key = KEY
    server.models += [{"id": "minilm", "purpose": "embedding"}]

    added = servers.add_server(server.host, f" Bearer {KEY}\n")

    assert servers.list_remote_models() == [RemoteModel(server.address, "otter")]
    assert ring.kept == {("Parlour", server.address): KEY}
    assert not any(KEY.encode() in path.read_bytes() for path in parlour_home.rglob("*") if path.is_file())
    server.models = [{"id": "walrus"}]
    servers.refresh_server(added)
    assert servers.list_remote_models() == [RemoteModel(server.address, "walrus")]
    servers.remove_server(added)
    assert not ring.kept and not servers.get_servers()


@pytest.mark.parametrize(("key", "reason"), [("", "needs a key"), ("sk-no", "not accept the key"), ("clé", "ASCII")])
def test_a_server_is_not_added_with_a_wrong_key(server, ring, key, reason):
    server.key = KEY
    with pytest.raises(EngineError, match=reason):
        servers.add_server(server.host, key)
    assert not ring.kept and not servers.get_servers()


def test_a_keyring_that_is_only_a_file_gets_no_key(server, ring):
    ring.priority = 0.5
    with pytest.raises(EngineError, match="only in the system keyring"):
        servers.add_server(server.host, KEY)
    assert not ring.kept and not servers.get_servers()
    assert servers.add_server(server.host).models


@pytest.mark.parametrize(
    "body", [b"<html>", {"status": "ok"}, b'{"data": [{"id": "\xff"}]}', b'{"a":' * 100_000], ids=len
)
def test_another_kind_of_server_is_named_as_such(server, body):
    server.answers.append((200, body))
    with pytest.raises(EngineError, match="does not answer in OpenAI"):
        servers.add_server(server.host)


def test_a_server_that_is_down_or_has_no_https_says_so(server):
    with run_mock_server() as gone:
        pass
    with pytest.raises(EngineError, match="cannot be reached"):
        servers.add_server(gone.host)
    with pytest.raises(EngineError, match="does not speak https"):
        servers.add_server(f"https://{server.host}")


def test_a_consent_lasts_for_its_chat_and_server_alone():
    consents = ConsentStore()
    consents.grant("a", "http://one/v1", ["notes.pdf"], persistent=True)
    consents.grant("b", "http://one/v1", [], persistent=True)
    consents.grant("temporary", "http://one/v1", [], persistent=False)
    consents.revoke_chat("b")

    later = ConsentStore()
    assert later.get_approved_documents("a", "http://one/v1") == {"notes.pdf"}
    assert later.get_approved_documents("a", "http://two/v1") is None
    assert (
        later.get_approved_documents("b", "http://one/v1")
        is later.get_approved_documents("temporary", "http://one/v1")
        is None
    )
    later.revoke_server("http://one/v1")
    assert ConsentStore().get_approved_documents("a", "http://one/v1") is None
