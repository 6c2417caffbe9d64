"""Parlour's directories, the models in them, and what a model's name resolves to."""

import os
import subprocess
import sys

import numpy as np
import pytest
from gguf import GGMLQuantizationType

from parlour.library.download import DEFAULT_MODEL
from parlour.library.listing import list_models
from parlour.library.resolve import resolve_model
from parlour.utils.paths import get_cache_directory, get_data_directory, get_models_directory
from parlour_engine import EngineError
from tests.app.library.tiny_gguf import write_gguf


def test_parlour_home_holds_every_directory_and_they_are_private(home):
    directories = [get_models_directory(), get_cache_directory(), get_data_directory()]
    assert directories == [home / "models", home / "cache", home]
    assert all(directory.is_dir() for directory in directories)
    if os.name == "posix":
        assert {directory.stat().st_mode & 0o777 for directory in directories} == {0o700}


@pytest.mark.skipif(sys.platform != "linux", reason="XDG folders are Linux's")
def test_without_parlour_home_the_usual_directories_are_used(tmp_path, monkeypatch):
    monkeypatch.delenv("PARLOUR_HOME")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert (get_models_directory(), get_cache_directory()) == (
        tmp_path / "data/parlour/models",
        tmp_path / "cache/parlour",
    )


def test_a_home_that_cannot_be_made_gives_a_plain_message(home):
    home.write_text("a file")
    with pytest.raises(EngineError, match="PARLOUR_HOME"):
        get_data_directory()


def test_a_bad_file_affects_only_its_own_entry():
    good = write_gguf(get_models_directory() / "nested" / "модель 🦦.GGUF")
    write_gguf(get_models_directory() / "other.gguf", "walrus")
    (get_models_directory() / "Cut.gguf").write_bytes(good.read_bytes()[:-40])
    (get_models_directory() / "empty.gguf").touch()
    (get_models_directory() / "notes.txt").touch()

    cut, empty, other, usable = list_models()
    assert (usable.name, usable.path, usable.size_bytes) == ("модель 🦦", good, len(good.read_bytes()))
    assert (usable.architecture, usable.problem) == ("llama", None)
    assert "Cut.gguf" in cut.problem
    assert "not a GGUF file" in empty.problem
    assert other.architecture == "walrus" and "walrus" in other.problem


@pytest.mark.skipif(os.name != "posix", reason="Links need a privilege on Windows")
def test_loops_broken_links_and_missing_or_repeated_directories_do_no_harm(tmp_path):
    directory = write_gguf(tmp_path / "mine" / "good.gguf").parent
    (directory / "loop").symlink_to(directory)
    (directory / "gone.gguf").symlink_to(tmp_path / "absent")
    (directory / "knot.gguf").symlink_to(directory / "knot.gguf")
    os.mkfifo(directory / "pipe.gguf")
    (directory / "elsewhere").symlink_to(write_gguf(tmp_path / "other" / "linked.gguf").parent)
    models = list_models([directory, directory, tmp_path / "absent"])
    runs = {model.name: model.problem is None for model in models}
    assert len(models) == 5
    assert runs == {"gone": False, "good": True, "knot": False, "linked": True, "pipe": False}


def test_weights_that_the_engine_cannot_run_are_listed_with_the_reason():
    def edit(_, tensors):
        tensors["output.weight"] = (np.zeros((259, 18), np.uint8), GGMLQuantizationType.Q1_0)

    write_gguf(get_models_directory() / "small.gguf", width=128, edit=edit)
    assert "Q1_0" in list_models()[0].problem


def test_a_model_resolves_by_path_by_library_name_and_by_hub_name_with_no_network(hub, tmp_path):
    outside = write_gguf(tmp_path / "модель 🦦.gguf")
    inside = write_gguf(get_models_directory() / "acme" / "otter" / "Otter-1.5B-Q8_0.gguf")
    assert resolve_model(str(outside)) == outside
    for name in ("Otter-1.5B-Q8_0", "otter-1.5b-q8_0.gguf", "acme/otter", "acme/otter:q8_0"):
        assert resolve_model(name) == inside
    assert hub.requests == 0


def test_with_no_name_the_default_model_is_preferred_to_any_other_that_runs():
    write_gguf(get_models_directory() / "a.gguf", "walrus")
    other = write_gguf(get_models_directory() / "b.gguf")
    assert resolve_model(None) == other
    default = write_gguf(get_models_directory() / DEFAULT_MODEL / "SmolLM2-360M-Instruct-Q8_0.gguf")
    assert resolve_model(None) == default


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("acme/absent.gguf", "no such file: acme/absent.gguf"),
        ("absent.GGUF", "no such file"),
        ("absent", 'no file or model named "absent"'),
        ("", "no file or model named"),
        ("x" * 5000, "no file or model named"),
        (".", "is a folder"),
        ("twin", "Several models"),
    ],
    ids=lambda text: text[:20],
)
def test_a_name_that_means_no_one_file_is_an_error_and_never_a_download(hub, name, message):
    write_gguf(get_models_directory() / "a" / "twin.gguf")
    write_gguf(get_models_directory() / "b" / "twin.gguf")
    with pytest.raises(EngineError, match=message):
        resolve_model(name)
    assert hub.requests == 0


def test_resolving_a_local_model_loads_no_download_library():
    write_gguf(get_models_directory() / "otter.gguf")
    script = (
        "import sys; from parlour.library.resolve import resolve_model; resolve_model(None);"
        "assert not {'huggingface_hub', 'safetensors', 'PySide6'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
