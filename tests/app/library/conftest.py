"""Gives each test a home of its own under a non-ASCII path, and a hub on loopback."""

import pytest

from tests.app.library.isolated_home import create_isolated_home
from tests.app.library.mock_hub import run_mock_hub


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    directory = tmp_path / "Zoë 試験 Папка"
    monkeypatch.setenv("PARLOUR_HOME", str(directory))
    return directory


@pytest.fixture(autouse=True)
def isolated_home(tmp_path, monkeypatch):
    return create_isolated_home(tmp_path, monkeypatch)


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch, isolated_home):
    with run_mock_hub(tmp_path, monkeypatch) as server:
        yield server
