"""Models in other programs' stores, in the user's directories, in parts, and in places that fail."""

import json
import os
import sys
import threading

import gguf
import pytest

from parlour.library import listing
from parlour.library.listing import get_full_listing, list_models, scan_models
from parlour.library.local import discovery, model_info
from parlour.library.local.file_names import get_model_name
from parlour.library.local.search_paths import (
    add_search_paths,
    list_added_directories,
    list_search_paths,
    remove_search_path,
    set_added_directories,
)
from parlour.library.resolve import find_preferred_local_model, resolve_model
from parlour.utils.paths import get_models_directory
from parlour_engine import EngineError, Model
from tests.app.library.tiny_gguf import copy_to, write_gguf, write_header_only, write_parts


@pytest.fixture
def otter(tmp_path):
    return write_gguf(tmp_path / "otter.gguf")


def publish_in_ollama(store, name, source):
    digest = "sha256:" + "ab" * 32
    manifest = store / "manifests" / "registry.ollama.ai" / name
    manifest.parent.mkdir(parents=True, exist_ok=True)
    layers = [{"mediaType": f"application/vnd.ollama.image.{kind}", "digest": digest} for kind in ("params", "model")]
    manifest.write_text(json.dumps({"layers": layers}))
    (manifest.parent / "broken").write_text("{")
    return copy_to(source, store / "blobs" / digest.replace(":", "-"))


@pytest.mark.skipif(sys.platform != "linux", reason="These are Linux's folders")
def test_every_store_is_found_and_nothing_is_copied(otter, isolated_home, tmp_path, home):
    cached = tmp_path / "hub-cache" / "models--acme--otter-GGUF"
    blob = copy_to(otter, cached / "blobs" / "0123")
    for commit in ("aa", "bb"):
        (cached / "snapshots" / commit).mkdir(parents=True)
        (cached / "snapshots" / commit / "cached.gguf").symlink_to(blob)
    copy_to(otter, isolated_home / ".lmstudio/models/acme/otter-GGUF/studio.gguf")
    (isolated_home / ".lmstudio/settings.json").write_text(json.dumps({"downloadsFolder": str(tmp_path / "moved")}))
    copy_to(otter, tmp_path / "moved/acme/otter-GGUF/moved.gguf")
    copy_to(otter, isolated_home / ".local/share/Jan/data/llamacpp/models/jan-nano/model.gguf")
    for name in ("nomic.gguf", "incomplete-half.gguf"):
        copy_to(otter, isolated_home / ".local/share/nomic.ai/GPT4All" / name)
    ollama = publish_in_ollama(isolated_home / ".ollama/models", "library/otter/3b", otter)
    set_added_directories([copy_to(otter, tmp_path / "Папка" / "mine.gguf").parent])

    found = get_full_listing()
    assert [(model.name, model.source, model.problem) for model in found.models] == [
        ("cached", "Hugging Face", None),
        ("jan-nano", "Jan", None),
        ("mine", "Your folder", None),
        ("moved", "LM Studio", None),
        ("nomic", "GPT4All", None),
        ("otter:3b", "Ollama", None),
        ("studio", "LM Studio", None),
    ]
    assert found.unreadable == []
    assert not list(home.rglob("*.gguf"))
    assert (resolve_model("otter:3b"), get_model_name(ollama)) == (ollama, "otter:3b")


def test_ollamas_store_can_be_moved_or_added_as_a_directory(otter, tmp_path, monkeypatch):
    publish_in_ollama(tmp_path / "store", "acme/otter/latest", otter)
    assert [model.name for model in list_models([tmp_path / "store"])] == ["acme/otter:latest"]
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))
    assert [model.name for model in list_models()] == ["acme/otter:latest"]


def test_a_split_models_entry_writes_what_the_whole_file_does(otter, tmp_path):
    def reply(path):
        with Model.load(path, threads=1) as model:
            return [
                piece.text for piece in model.chat([{"role": "user", "content": "Hi"}], temperature=0, max_tokens=8)
            ]

    (entry,) = list_models([write_parts(otter, tmp_path / "parts")[1].parent])
    assert reply(entry.path) == reply(otter)


def test_a_split_model_is_one_entry_with_the_summed_size_that_names_a_missing_part(otter, tmp_path):
    parts = write_parts(otter, tmp_path / "parts")
    assert add_search_paths([parts[1], parts[2]]) == parts[0]
    for models in (list_models(), list_models([tmp_path / "parts"])):
        (entry,) = models
        assert (entry.name, entry.size_bytes) == ("otter", sum(part.stat().st_size for part in parts))

    parts[2].unlink()
    (entry,) = list_models()
    assert "otter-00003-of-00003.gguf" in entry.problem
    parts[0].unlink()
    (entry,) = list_models([tmp_path / "parts"])
    assert "otter-00001-of-00003.gguf" in entry.problem


def test_the_facts_come_from_the_file_and_not_its_name():
    def edit(writer, _):
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)

    path = write_gguf(get_models_directory() / "plain.gguf", context=8192, edit=edit)
    (model,) = list_models()
    assert (model.architecture, model.quantisation, model.trained_context) == ("llama", "Q8_0", 8192)
    assert model.parameters == sum(tensor.n_elements for tensor in gguf.GGUFReader(path).tensors)


def test_projectors_and_embedding_models_are_never_chosen_for_chat():
    write_header_only(get_models_directory() / "a-mmproj.gguf", "clip")
    write_header_only(get_models_directory() / "b.gguf", "walrus", lambda writer: writer.add_causal_attention(False))
    assert [model.purpose for model in list_models()] == ["projector", "embedding"]
    assert find_preferred_local_model() is None


def test_the_first_listing_needs_no_survey_and_a_later_scan_surveys_only_what_changed(otter, monkeypatch):
    surveyed = []
    survey = model_info.survey
    monkeypatch.setattr(model_info, "survey", lambda path: surveyed.append(path.name) or survey(path))
    paths = [copy_to(otter, get_models_directory() / name) for name in ("a-Q8_0.gguf", "b-Q8_0.gguf")]
    listings = scan_models(list_search_paths())
    first = next(listings)
    assert [(model.architecture, model.trained_context) for model in first.models] == [("llama", 4096)] * 2
    assert surveyed == [] and not first.is_complete
    assert list(listings)[-1].is_complete

    paths[1].write_bytes(otter.read_bytes()[:-100])
    assert [model.problem is None for model in list_models()] == [True, False]
    assert surveyed == ["a-Q8_0.gguf", "b-Q8_0.gguf", "b-Q8_0.gguf"]


def test_a_corrupt_cache_costs_nothing_but_time(otter, home):
    copy_to(otter, get_models_directory() / "a.gguf")
    before = list_models()
    (home / "cache" / "models.json").write_text("[[[")
    assert list_models() == before


def test_a_gone_an_unreadable_and_a_silent_directory_each_affect_only_their_own_entry(otter, tmp_path, monkeypatch):
    good, locked, silent = (copy_to(otter, tmp_path / name / f"{name}.gguf").parent for name in ("a", "a/b", "c"))
    set_added_directories([tmp_path / "gone", silent, good])
    answers = threading.Event()
    scandir = os.scandir

    def open_directory(directory):
        if directory == locked:
            raise PermissionError(13, "Permission denied")
        if directory == silent:
            answers.wait()
        return scandir(directory)

    monkeypatch.setattr(os, "scandir", open_directory)
    monkeypatch.setattr(listing, "SEARCH_TIMEOUT_SECONDS", 1)
    found = get_full_listing()
    answers.set()
    assert [(model.name, model.problem) for model in found.models] == [("a", None)]
    reasons = {each.path: each.reason for each in found.unreadable}
    assert len(reasons) == 3
    assert "connect the drive" in reasons[tmp_path / "gone"]
    assert "Permission denied" in reasons[locked] and "does not answer" in reasons[silent]


def test_a_directory_with_too_many_directories_says_so(otter, tmp_path, monkeypatch):
    monkeypatch.setattr(discovery, "MAX_DIRECTORIES", 2)
    for name in "abc":
        copy_to(otter, tmp_path / "disk" / name / f"{name}.gguf")
    found = get_full_listing([tmp_path / "disk"])
    assert [model.name for model in found.models] == ["a"]
    assert "more than 2 folders" in found.unreadable[0].reason


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such a name")
def test_a_name_that_is_not_utf_8_is_listed_and_remembered(otter, tmp_path):
    path = copy_to(otter, tmp_path / os.fsdecode(b"caf\xe9 100%41") / os.fsdecode(b"\xe9.gguf"))
    add_search_paths([path.parent])
    assert list_added_directories() == [path.parent]
    assert [model.path for model in list_models()] == [model.path for model in list_models()] == [path]
    remove_search_path(path.parent)
    assert list_models() == [] and path.exists()


def test_parlours_own_model_wins_a_name_and_two_elsewhere_are_an_error(otter, tmp_path):
    set_added_directories([copy_to(otter, tmp_path / name / "twin.gguf").parent for name in "ab"])
    with pytest.raises(EngineError, match="Several models"):
        resolve_model("twin")
    own = copy_to(otter, get_models_directory() / "twin.gguf")
    assert resolve_model("twin") == own
