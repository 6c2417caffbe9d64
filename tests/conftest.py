"""Models for tests, and a home folder of its own for each test."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.random_model import write_model

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

os.environ["QT_QPA_PLATFORM"] = "offscreen"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def parlour_home(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("PARLOUR_HOME", str(home))
    return home


@pytest.fixture(scope="session")
def tiny_model_path(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("tiny") / "tiny.gguf")


@pytest.fixture(scope="session")
def marked_path(tmp_path_factory):
    from tests.engine.generation.forced_decoding import write_marked_model

    return write_marked_model(tmp_path_factory.mktemp("marked") / "marked.gguf")


def download(name):
    """A checkpoint's folder in the Hugging Face cache. Without a network its tests are skipped, except in CI."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    import parlour.library.hub.client  # noqa: F401  (configures the hub's client, and limits its timeouts)

    try:
        return Path(snapshot_download(name, allow_patterns=["*.json", "model.safetensors"], ignore_patterns="onnx/*"))
    except LocalEntryNotFoundError:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"{name} cannot be downloaded")


@pytest.fixture(scope="session")
def real_checkpoint():
    return download(REAL_MODEL)


@pytest.fixture(scope="session")
def real_model_path(real_checkpoint, tmp_path_factory):
    from parlour_engine.convert import import_checkpoint

    path = tmp_path_factory.mktemp("real") / "SmolLM2-135M-Instruct-Q8_0.gguf"
    import_checkpoint(real_checkpoint, path, "Q8_0")
    return path
