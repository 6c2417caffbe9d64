"""A history in a directory of its own."""

from contextlib import closing

import pytest

from parlour.chats.repository import ChatRepository


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def history(directory):
    with closing(ChatRepository(directory)) as opened:
        yield opened


@pytest.fixture
def store(history):
    return history.persistent_store
