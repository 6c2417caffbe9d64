"""Chatting with a local model uses no network."""

import socket

from tests.app.ui.driver import RICH_MARKDOWN


def test_chatting_makes_no_network_request(launch, model, model_file, monkeypatch):
    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: attempts.append(address))
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: attempts.append(address))
    app = launch(model_file)
    app.wait_for_model()
    app.exchange(model, "Hi", RICH_MARKDOWN)
    app.wait_until_drawn()
    app.quit()
    assert attempts == []
