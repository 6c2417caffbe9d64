"""Pulling and importing from a hub on loopback."""

import errno
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import gguf
import pytest
from huggingface_hub import file_download, hf_hub_download

from parlour.library.download import DEFAULT_MODEL, download_bytes, import_model, pull
from parlour.library.hub import download_job
from parlour.library.hub.client import save_token
from parlour.library.hub.errors import TokenRequiredError
from parlour.library.hub.names import choose_gguf
from parlour.library.listing import list_models
from parlour.library.resolve import resolve_model
from parlour_engine import Cancelled, EngineError
from tests.app.library.mock_hub import TOKEN, MockHub
from tests.app.library.tiny_gguf import MIB, copy_to, write_gguf, write_parts
from tests.engine.convert.tiny_checkpoint import write_checkpoint


def stored_files(home):
    return sorted(
        path.name for path in home.rglob("*") if path.is_file() and path.suffix != ".lock" and "models" in path.parts
    )


def publish_checkpoint(hub, tmp_path, repo="acme/otter", **options):
    directory = write_checkpoint(tmp_path / "published", **options)
    extras = {"README.md": b"Otters", "pytorch_model.bin": b"pickle", "modeling.py": b"code"}
    hub.repos[repo] = {path.name: path.read_bytes() for path in directory.iterdir()} | extras
    return hub.repos[repo]


@pytest.fixture
def ggufs(hub, tmp_path):
    hub.repos["acme/otter-GGUF"] = {
        "otter-Q8_0.gguf": write_gguf(tmp_path / "large.gguf", size=4 * MIB).read_bytes(),
        "small/otter.q4_0.gguf": write_gguf(tmp_path / "small.gguf").read_bytes(),
        "otter-F32-00001-of-00002.gguf": b"part",
        "otter-F16.gguf": b"<html>",
        "otter-Q1_0.gguf": b"never fetched",
    }
    return hub.repos["acme/otter-GGUF"]


@pytest.mark.parametrize(("quant", "file"), [("", "otter-Q8_0.gguf"), (":Q4_0", "small/otter.q4_0.gguf")])
def test_a_gguf_is_downloaded_once_and_then_needs_no_network(hub, ggufs, home, quant, file):
    path = pull(f"acme/otter-GGUF{quant}")
    assert path.read_bytes() == ggufs[file]
    assert hub.fetched == [file]
    assert stored_files(home) == [path.name]
    assert [model.path for model in list_models()] == [path]

    hub.requests = 0
    assert pull(f"acme/otter-gguf{quant.lower()}") == path
    assert hub.requests == 0


@pytest.mark.parametrize(
    ("quant", "expected"),
    [("F16", "m-fp16.gguf"), ("BF16", "m-BF16.gguf"), ("Q4_0", None), ("Q4_K", None), ("Q4_K_M", "m.Q4_K_M.gguf")],
)
def test_a_quantisation_is_not_mistaken_for_one_with_a_similar_name(quant, expected):
    files = ["m-BF16.gguf", "mmproj-F16.gguf", "m-fp16.gguf", "m-Q4_0_4_4.gguf", "m.Q4_K_M.gguf", "m-IQ4_K.gguf"]
    assert choose_gguf(files, quant) == expected


def test_the_usual_quantisation_is_chosen_where_a_repository_has_it(ggufs):
    ggufs["otter-Q4_K_M.gguf"] = ggufs["small/otter.q4_0.gguf"]
    assert pull("acme/otter-GGUF").name == "otter-Q4_K_M.gguf"


def test_a_corrupt_file_is_fetched_again(ggufs):
    path = pull("acme/otter-GGUF")
    path.write_bytes(path.read_bytes()[:MIB])
    assert pull("acme/otter-GGUF").read_bytes() == ggufs["otter-Q8_0.gguf"]


def test_a_file_that_parlour_did_not_download_is_never_replaced(hub, ggufs, home):
    theirs = home / "models/acme/otter-GGUF/otter-Q8_0.gguf"
    theirs.parent.mkdir(parents=True)
    theirs.write_bytes(b"A fine-tune that Parlour cannot run")
    path = pull("acme/otter-GGUF")
    assert theirs.read_bytes() == b"A fine-tune that Parlour cannot run"
    assert path.read_bytes() == ggufs["otter-Q8_0.gguf"]
    assert pull("acme/otter-GGUF") == path and len(hub.fetched) == 1


@pytest.mark.parametrize("shards", [1, 2])
def test_a_checkpoint_is_imported_from_only_its_needed_files_and_not_kept(hub, home, tmp_path, shards):
    files = publish_checkpoint(hub, tmp_path, shards=shards)
    reports = []
    path = pull("acme/otter", reports.append)

    assert gguf.GGUFReader(path).fields["general.file_type"].contents() == gguf.LlamaFileType.MOSTLY_Q8_0
    assert sorted(hub.fetched) == sorted(name for name in files if name.endswith((".json", ".safetensors")))
    assert stored_files(home) == ["otter-Q8_0.gguf"]
    assert not (tmp_path / "hub-cache").exists()
    last = {report.stage: report.fraction for report in reports}
    assert last == {
        "Looking up acme/otter": None,
        "Downloading otter": 1,
        "Checking the download": 1,
        "Converting to Q8_0": 1,
    }


def test_a_checkpoint_in_the_hugging_face_cache_is_used_with_no_network_and_left_there(hub, tmp_path):
    publish_checkpoint(hub, tmp_path)
    for file in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        hf_hub_download("acme/otter", file)
    before = sorted((tmp_path / "hub-cache").rglob("*"))
    hub.requests = 0
    assert pull("acme/otter:f16").name == "otter-F16.gguf"
    assert hub.requests == 0
    assert sorted((tmp_path / "hub-cache").rglob("*")) == before


def test_a_directory_and_its_hub_name_import_to_the_same_file(hub, home, tmp_path):
    publish_checkpoint(hub, tmp_path)
    import_model("acme/otter", tmp_path / "a" / "модель 🦦.gguf", "q4_0")
    import_model(str(tmp_path / "published"), tmp_path / "b" / "модель 🦦.gguf", "Q4_0")
    assert (tmp_path / "a" / "модель 🦦.gguf").read_bytes() == (tmp_path / "b" / "модель 🦦.gguf").read_bytes()
    assert stored_files(home) == []
    with pytest.raises(EngineError, match="neither a folder nor"):
        import_model(str(tmp_path / "absent"), tmp_path / "out.gguf")


def test_an_output_that_cannot_be_written_is_reported_before_downloading(hub, tmp_path):
    publish_checkpoint(hub, tmp_path)
    with pytest.raises(EngineError, match="is a folder"):
        import_model("acme/otter", tmp_path)
    with pytest.raises(EngineError, match="Cannot write"):
        import_model("acme/otter", tmp_path / "published" / "config.json" / "model.gguf")
    assert hub.requests == 0


def test_a_checkpoint_is_not_downloaded_without_room_to_convert_it(hub, tmp_path, monkeypatch):
    weights = publish_checkpoint(hub, tmp_path)["model.safetensors"]
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=len(weights) * 1.2))
    with pytest.raises(EngineError, match="disk is too full"):
        pull("acme/otter")
    assert "model.safetensors" not in hub.fetched


def test_with_no_model_the_default_is_fetched(hub, tmp_path):
    publish_checkpoint(hub, tmp_path, DEFAULT_MODEL)
    assert resolve_model(None).name == "SmolLM2-360M-Instruct-Q8_0.gguf"


def test_an_unsupported_family_is_refused_before_its_weights_are_fetched(hub, ggufs, tmp_path):
    publish_checkpoint(hub, tmp_path, model_type="walrus")
    hub.architectures["acme/otter-GGUF"] = "walrus"
    for repo in ("acme/otter", "acme/otter-GGUF"):
        with pytest.raises(EngineError, match='"walrus" models'):
            pull(repo)
    assert hub.fetched == ["config.json"]


def test_progress_counts_bytes_and_cancel_does_not_wait_for_a_stalled_connection(hub, ggufs, home):
    hub.stall_at = MIB
    cancel = threading.Event()

    def progress(report):
        assert list_models() == []
        if report.fraction == pytest.approx(0.25, abs=0.01):
            cancel.set()

    with pytest.raises(Cancelled):
        pull("acme/otter-GGUF", progress, cancel)
    assert not hub.resume.is_set()

    hub.resume.set()
    assert pull("acme/otter-GGUF").read_bytes() == ggufs["otter-Q8_0.gguf"]
    assert hub.starts == [0, MIB]
    assert stored_files(home) == ["otter-Q8_0.gguf"]


def test_a_split_model_is_downloaded_whole_and_listed_once(hub, tmp_path):
    parts = write_parts(write_gguf(tmp_path / "otter-Q8_0.gguf"), tmp_path / "parts")
    hub.repos["acme/split"] = {f"Q8_0/{part.name}": part.read_bytes() for part in parts}
    path = pull("acme/split")
    assert [(model.path, model.problem) for model in list_models()] == [(path, None)]
    assert len(hub.fetched) == 3
    assert pull("acme/split:Q8_0") == path
    path.with_name(parts[-1].name).unlink()
    assert pull("acme/split") == path


@pytest.mark.parametrize(
    "directory", ["hub-cache/models--acme--otter-GGUF/snapshots/c0", "user/.lmstudio/models/acme/otter-GGUF"]
)
def test_a_copy_that_another_program_fetched_is_used_and_not_downloaded_again(hub, ggufs, tmp_path, directory):
    theirs = copy_to(tmp_path / "large.gguf", tmp_path / directory / "otter-Q8_0.gguf")
    assert (pull("acme/otter-GGUF:Q8_0"), download_bytes("acme/otter-GGUF:Q8_0"), hub.requests) == (theirs, 0, 0)


def test_the_size_of_a_download_is_known_beforehand(hub, ggufs):
    assert download_bytes("sentence-transformers/all-MiniLM-L6-v2") == pytest.approx(91e6, rel=0.02)
    assert download_bytes(DEFAULT_MODEL) == pytest.approx(726e6, rel=0.02)
    assert hub.requests == 0
    assert download_bytes("acme/otter-GGUF:Q4_0") == len(ggufs["small/otter.q4_0.gguf"])
    assert hub.fetched == []


def test_the_files_that_say_how_to_use_an_encoder_come_with_its_checkpoint(hub, tmp_path, monkeypatch):
    extras = ["modules.json", "sentence_bert_config.json", "1_Pooling/config.json", "preprocessor_config.json"]
    publish_checkpoint(hub, tmp_path).update(dict.fromkeys(extras, b"{}"))
    seen = []
    monkeypatch.setattr(
        download_job,
        "import_checkpoint",
        lambda directory, *_: seen.extend((directory / name).is_file() for name in extras),
    )
    import_model("acme/otter", tmp_path / "out.gguf")
    assert seen == [True] * 4


def test_a_listed_name_cannot_lead_out_of_the_directory(hub, ggufs, home):
    hub.repos["acme/sly"] = dict.fromkeys(["../../a.gguf", "..\\\\b.gguf", "C:c.gguf"], ggufs["small/otter.q4_0.gguf"])
    with pytest.raises(EngineError, match="no safetensors checkpoint"):
        pull("acme/sly")
    assert hub.fetched == []


def test_a_gated_model_comes_once_a_good_token_is_saved(hub, ggufs):
    hub.gated.add("acme/otter-GGUF")
    with pytest.raises(TokenRequiredError, match="Accept its licence"):
        pull("acme/otter-GGUF")
    for wrong in ("hf_walrus", "", "hf_ö\n"):
        with pytest.raises(TokenRequiredError, match="token"):
            save_token(wrong)
    save_token(TOKEN)
    assert pull("acme/otter-GGUF").read_bytes() == ggufs["otter-Q8_0.gguf"]


def test_a_redirect_to_storage_is_followed_without_the_token(hub, ggufs):
    hub.gated.add("acme/otter-GGUF")
    save_token(TOKEN)
    with MockHub() as storage:
        storage.repos, hub.storage = hub.repos, storage
        threading.Thread(target=storage.handle_request, daemon=True).start()
        assert pull("acme/otter-GGUF").read_bytes() == ggufs["otter-Q8_0.gguf"]
    assert storage.tokens == {None}


@pytest.mark.parametrize(("status", "remedy"), [(403, "token"), (429, "too many requests"), (503, "later")])
def test_a_refusal_of_the_hub_comes_with_its_remedy(hub, status, remedy):
    hub.status = status
    with pytest.raises(EngineError, match=f"{status}.*{remedy}"):
        pull("acme/otter")


def test_a_file_over_the_limit_is_refused_before_it_is_fetched(hub, ggufs, monkeypatch):
    monkeypatch.setattr("parlour.library.hub.client.MAX_FILE_BYTES", MIB)
    with pytest.raises(EngineError, match="over the limit"):
        pull("acme/otter-GGUF")
    assert hub.fetched == []


@pytest.mark.parametrize(("file", "content"), [("model.safetensors", bytes(MIB)), ("config.json", b"{}")], ids=range(2))
def test_a_checkpoint_that_cannot_be_imported_is_not_kept(hub, home, tmp_path, file, content):
    publish_checkpoint(hub, tmp_path)[file] = content
    with pytest.raises(EngineError, match=f"acme/otter.{file}"):
        pull("acme/otter")
    assert stored_files(home) == []


def test_two_pulls_at_once_download_once(hub, ggufs):
    hub.stall_at = MIB

    def progress(report):
        if report.stage.startswith("Waiting"):
            hub.resume.set()

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(pull, ["acme/otter-GGUF"] * 2, [progress] * 2)
    assert first == second
    assert hub.fetched == ["otter-Q8_0.gguf"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("acme/absent", "no model named acme/absent"),
        ("acme/gated", "gated.*HF_TOKEN"),
        ("acme/pickled", "no safetensors checkpoint"),
        ("acme/otter:IQ2_S", 'cannot import a model as "IQ2_S"'),
        ("acme/otter-GGUF:Q2_K", "no Q2_K file. It has: F16, F32, Q1_0, Q4_0, Q8_0"),
        ("acme/otter-GGUF:F32", "lacks otter-F32-00002-of-00002.gguf"),
        ("acme/otter-GGUF:F16", "^otter-F16.gguf in acme/otter-GGUF is not a GGUF file"),
        ("acme/otter-GGUF:Q1_0", "cannot run Q1_0 weights"),
        ("../otter", "not the name of a Hugging Face model"),
    ],
)
def test_a_model_that_cannot_be_had_gives_one_plain_message(hub, ggufs, home, tmp_path, spec, message):
    hub.repos["acme/gated"] = publish_checkpoint(hub, tmp_path)
    hub.gated.add("acme/gated")
    hub.repos["acme/pickled"] = {"config.json": b"{}", "pytorch_model.bin": b"pickle"}
    with pytest.raises(EngineError, match=message) as caught:
        pull(spec)
    assert "\n" not in str(caught.value)
    assert stored_files(home) == []


def test_no_network_gives_one_plain_message(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(EngineError, match=r"Cannot reach Hugging Face.*internet connection"):
        pull("acme/otter")


def test_a_full_disk_is_reported_before_downloading(hub, ggufs, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    with pytest.raises(EngineError, match="needs 4 MB, and 1 MB are free"):
        pull("acme/otter-GGUF")
    assert hub.fetched == []


def test_a_disk_that_fills_while_downloading_is_reported(ggufs, home, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(file_download, "http_get", fail)
    with pytest.raises(EngineError, match="disk became full"):
        pull("acme/otter-GGUF")
    assert stored_files(home) == []
