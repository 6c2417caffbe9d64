"""`parlour models` and `parlour pull`, on the library's own code."""

import json
import sys
from argparse import Namespace

import pytest

from parlour.cli import main
from parlour.commands import models
from parlour.commands.progress_line import ProgressLine
from parlour.library.local.search_paths import set_added_directories
from parlour.utils.paths import get_models_directory
from parlour.utils.progress import Progress, Transfer
from tests.app.library.isolated_home import create_isolated_home
from tests.app.library.mock_hub import run_mock_hub
from tests.app.library.tiny_gguf import copy_to, write_gguf


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch, tiny_model_path):
    create_isolated_home(tmp_path, monkeypatch)
    with run_mock_hub(tmp_path, monkeypatch) as server:
        server.repos["acme/otter-GGUF"] = {"otter-Q8_0.gguf": tiny_model_path.read_bytes()}
        yield server


def test_a_pulled_address_is_listed_beside_another_programs_model(hub, tmp_path, tiny_model_path, capsys):
    theirs = copy_to(tiny_model_path, tmp_path / "user/.lmstudio/models/acme/walrus/walrus.gguf")
    set_added_directories([tmp_path / "gone"])
    assert main(["pull", f"{hub.url}/acme/otter-GGUF/blob/main/otter-Q8_0.gguf"]) == 0
    pulled = capsys.readouterr().out.strip()
    assert main(["models", "--json"]) == 0
    printed = capsys.readouterr()
    listed = [(model["path"], model["source"], model["architecture"]) for model in json.loads(printed.out)]
    assert listed == [(pulled, "Parlour", "llama"), (str(theirs), "LM Studio", "llama")]
    assert "gone was not searched" in printed.err


def test_the_table_gives_the_fit_or_the_reason_and_no_control_characters(capsys):
    write_gguf(get_models_directory() / "a-Q8_0.gguf")
    write_gguf(get_models_directory() / "b.gguf", "wal\x1b[2Jrus")
    assert main(["models"]) == 0
    printed = capsys.readouterr().out
    _, runs, cannot, reason = printed.splitlines()
    assert {"a-Q8_0", "llama", "Q8_0", "4K", "Fits"} <= set(runs.split())
    assert "Cannot run" in cannot and "rus" in reason and "\x1b" not in printed


@pytest.mark.parametrize(
    ("query", "expected"), [("", "recommended"), ("otter", "acme/otter-GGUF"), ("acme/otter-GGUF", "otter-GGUF:Q8_0")]
)
def test_the_catalogue_a_search_and_a_repository_are_listed(capsys, query, expected):
    models.run(Namespace(online=query, json=False))
    assert expected in capsys.readouterr().out
    models.run(Namespace(online=query, json=True))
    assert all("/" in entry["name"] for entry in json.loads(capsys.readouterr().out))


def test_a_terminal_is_shown_the_speed_and_the_time_left(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    ProgressLine()(Progress("Downloading otter", 0.25, Transfer(10**9, 4 * 10**9, 25e6)))
    assert capsys.readouterr().err.strip() == "Downloading otter 25% · 1.0 GB of 4.0 GB · 25 MB/s · 2 min left"
