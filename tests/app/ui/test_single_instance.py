"""One window has the data directory, and no crash locks the next one out."""

import os
from contextlib import closing

import pytest

from parlour.chats.database import StoreError
from parlour.ui.single_instance import SingleInstance


@pytest.mark.parametrize("content", ["", "4242\nparlour\nanother-computer\n0123\n4567\n"])
def test_a_lock_that_was_never_filled_in_or_came_from_another_computer_is_taken_over(qapp, tmp_path, content):
    lock = tmp_path / "window.lock"
    lock.write_text(content)
    os.utime(lock, (1e9, 1e9))
    with closing(SingleInstance(tmp_path)) as instance:
        assert instance.acquire(None)


def test_a_lock_left_in_a_read_only_directory_is_not_blamed_on_another_window(qapp, tmp_path, monkeypatch):
    (tmp_path / "window.lock").touch()
    monkeypatch.setattr(os, "access", lambda *_: False)  # permissions do not bind the root user
    with closing(SingleInstance(tmp_path)) as instance, pytest.raises(StoreError, match="cannot write in"):
        instance.acquire(None)


def test_the_lock_of_a_running_window_holds_however_old_it_is(qapp, tmp_path):
    with closing(SingleInstance(tmp_path)) as first, closing(SingleInstance(tmp_path)) as second:
        assert first.acquire(None)
        os.utime(tmp_path / "window.lock", (1e9, 1e9))
        assert not second.acquire(None)
