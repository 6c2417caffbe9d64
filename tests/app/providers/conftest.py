"""No test reaches the system's keyring."""

import pytest

from tests.app.providers.mock_server import install_memory_keyring, run_mock_server


@pytest.fixture(autouse=True)
def ring(monkeypatch):
    return install_memory_keyring(monkeypatch)


@pytest.fixture
def server():
    with run_mock_server() as running:
        yield running
