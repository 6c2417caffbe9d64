"""A model's file that goes, or shrinks, while the model is loaded."""

import os
import signal
import subprocess
import sys

import pytest

from parlour_engine import EngineError, Model
from parlour_engine.backend import hardware
from parlour_engine.backend.cpu import Backend
from parlour_engine.files.fingerprint import Fingerprint
from tests.chatting import finish, get_generated_tokens, user
from tests.random_model import write_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse, or raise other signals")


@pytest.fixture(params=[8 << 30, 100 << 20], ids=["repacked", "from the file"])
def path(request, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "get_available_memory", lambda: request.param)
    return write_model(tmp_path / "m.gguf")


def test_a_deleted_file_keeps_working_and_its_states_can_be_saved(path, tiny, tmp_path):
    with Model.load(path) as model:
        path.unlink()
        context = model.context()
        context.forward([[1, 2]])
        context.save(tmp_path / "saved")

        assert get_generated_tokens(finish(model, "Hi")) == get_generated_tokens(finish(tiny, "Hi"))
    tiny.context().restore(tmp_path / "saved")


def test_a_file_that_cannot_be_read_in_the_middle_of_a_step_fails_that_model_alone(path, tiny, monkeypatch):
    expected = get_generated_tokens(finish(tiny, "Hi"))
    monkeypatch.setattr(Fingerprint, "check", lambda _: None)  # as if it had just passed
    with Model.load(path, threads=3) as model, Model.load(write_model(path.with_stem("other"))) as other:
        os.truncate(path, 0)
        for _ in range(2):
            with pytest.raises(EngineError, match="has changed"):
                next(model.chat([user("Hi")]))

        assert get_generated_tokens(finish(other, "Hi")) == expected


def test_a_file_that_is_cut_short_while_it_is_repacked_fails_the_load(tmp_path, monkeypatch):
    path, repack = write_model(tmp_path / "m.gguf"), Backend.repack
    monkeypatch.setattr(
        Backend, "repack", lambda backend, _, spare: repack(backend, lambda _: os.truncate(path, 0), spare)
    )

    with pytest.raises(EngineError, match="has changed"):
        Model.load(path, threads=3)


def test_a_file_that_goes_before_it_is_held_open_is_named(tmp_path):
    with pytest.raises(EngineError, match=r"gone\.gguf does not exist"):
        Fingerprint(tmp_path / "gone.gguf")


@pytest.mark.parametrize("options", [[], ["-X", "faulthandler"]])
def test_a_bus_error_of_the_programs_own_still_ends_it(tiny_model_path, tmp_path, options):
    script = """
import mmap, sys
from parlour_engine import Model
with Model.load(sys.argv[1]), open(sys.argv[2], "w+b") as file:
    file.truncate(100)
    mapped = mmap.mmap(file.fileno(), 0)
    file.truncate(0)
    mapped[0]
"""
    command = [sys.executable, *options, "-c", script, tiny_model_path, tmp_path / "own"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=tmp_path)

    assert done.returncode == -signal.SIGBUS
    assert ("Bus error" in done.stderr) == bool(options)
