"""Pulling a checkpoint from the real hub, which is asked for only the end of the weights."""

import shutil

import pytest

from parlour.library.download import pull
from parlour.library.hub import checkpoints
from parlour.library.hub import client as hub_calls
from parlour.library.hub.browsing import browse_hub
from parlour.library.local.model_info import describe_model
from parlour_engine import EngineError
from tests.conftest import REAL_MODEL

TAIL_BYTES = 1 << 20


@pytest.fixture
def hub():
    """In place of the mock."""


def test_a_checkpoint_is_resumed_checked_and_imported(real_checkpoint, monkeypatch):
    try:
        candidate = browse_hub(f"https://huggingface.co/{REAL_MODEL}").default
    except EngineError as error:
        if "Cannot reach" not in str(error) and "OFFLINE" not in str(error):
            raise
        pytest.skip(str(error))
    append_rest = hub_calls.resume_download

    def after_an_earlier_try(repository, file, stream, *rest):
        if file.is_large:
            with (real_checkpoint / file.path).open("rb") as cached:
                shutil.copyfileobj(cached, stream)
            stream.seek(stream.truncate(file.size_bytes - TAIL_BYTES))
        append_rest(repository, file, stream, *rest)

    monkeypatch.setattr(checkpoints, "find_cached_checkpoint", lambda _: None)
    monkeypatch.setattr(hub_calls, "resume_download", after_an_earlier_try)
    model = describe_model(pull(str(candidate.name)))
    assert (model.problem, model.parameters, model.quantisation) == (None, 134_515_008, "Q8_0")
    assert candidate.file_bytes == pytest.approx(model.size_bytes, rel=0.05)
