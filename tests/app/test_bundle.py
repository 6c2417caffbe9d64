"""What the app from an installer does as it starts."""

import os
import platform
import sys
from pathlib import Path

import pytest

from parlour.bundle import portable, processor, start
from parlour.settings import Settings, load_settings, save_settings
from parlour.utils.paths import get_cache_directory, get_models_directory


@pytest.fixture
def no_home(monkeypatch):
    monkeypatch.setenv("PARLOUR_HOME", "")


def test_a_portable_copy_keeps_everything_beside_itself(tmp_path, no_home):
    (data := tmp_path / "parlour-data").mkdir()
    portable.use_portable_directory(tmp_path / "parlour")
    assert (get_models_directory(), get_cache_directory()) == (data / "models", data / "cache")


def test_without_the_directory_nothing_changes(tmp_path, no_home):
    portable.use_portable_directory(tmp_path / "parlour")
    assert not os.environ["PARLOUR_HOME"]


def test_a_home_that_was_asked_for_wins(tmp_path, parlour_home):
    (tmp_path / "parlour-data").mkdir()
    portable.use_portable_directory(tmp_path / "parlour")
    assert get_models_directory().parent == parlour_home


def test_a_moved_copy_still_has_its_last_model(tmp_path, no_home):
    (tmp_path / "here/parlour-data").mkdir(parents=True)
    portable.use_portable_directory(tmp_path / "here/parlour")
    (get_models_directory() / "a.gguf").touch()
    save_settings(Settings(last_model=str(get_models_directory() / "a.gguf"), theme="dark"))
    moved = (tmp_path / "here").rename(tmp_path / "Zoë 試験")
    os.environ["PARLOUR_HOME"] = ""
    portable.use_portable_directory(moved / "parlour")
    assert load_settings() == Settings(last_model=str(moved / "parlour-data/models/a.gguf"), theme="dark")


@pytest.mark.parametrize(
    ("ecx", "lacking"),
    [(0x0098E3BD, []), (0x0008E3FD, ["SSE4.2", "POPCNT"]), (0x00802009, ["SSSE3", "SSE4.1", "SSE4.2"])],
    ids=["Nehalem", "Penryn", "Phenom"],
)
def test_what_a_cpu_lacks_is_named(ecx, lacking):
    assert processor.decode_missing_features(ecx) == lacking


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="only x86-64 Linux is checked")
def test_this_cpu_is_judged_as_the_kernel_judges_it():
    assert ("SSE4.2" not in processor.find_missing_features()) == ("sse4_2" in Path("/proc/cpuinfo").read_text())


def test_other_programs_get_the_users_own_library_path():
    theirs = {"LD_LIBRARY_PATH": "/app/_internal:/mine", "LD_LIBRARY_PATH_ORIG": "/mine"}
    none = {"LD_LIBRARY_PATH": "/app/_internal"}
    start.restore_environment(theirs)
    start.restore_environment(none)
    assert (theirs["LD_LIBRARY_PATH"], none.get("LD_LIBRARY_PATH")) == ("/mine", None)
