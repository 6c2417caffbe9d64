"""A file appears whole or not at all."""

import os

import pytest

from parlour_engine.files.atomic_write import atomic_write


def test_the_old_contents_stay_until_the_block_has_succeeded(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as pending:
        pending.write_text("half")
        raise KeyboardInterrupt
    with atomic_write(path) as pending:
        pending.write_text("new")
        assert path.read_text() == "old"
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["new"]


@pytest.mark.skipif(os.name != "posix", reason="permission bits")
def test_a_private_file_is_never_open_to_others(tmp_path):
    with atomic_write(tmp_path / "file", private=True) as pending:
        assert pending.stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o600
