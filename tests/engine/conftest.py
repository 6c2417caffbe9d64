import pytest

from parlour_engine import Model
from tests.engine.families.variants import import_variant


@pytest.fixture
def tiny(tiny_model_path):
    with Model.load(tiny_model_path, threads=2) as model:
        yield model


@pytest.fixture(scope="module")
def real(real_model_path):
    with Model.load(real_model_path) as model:
        yield model


@pytest.fixture(scope="session", params=["llama", "gemma3", "mistral", "lfm2", "qwen35"])
def any_state_path(request, tmp_path_factory):
    """Pages alone, windows beside them, windows alone, and both kinds of recurrent layer."""
    folder = tmp_path_factory.mktemp(request.param)
    return import_variant(folder, request.param, max_position_embeddings=4096)


@pytest.fixture
def any_state(any_state_path):
    with Model.load(any_state_path, threads=2) as model:
        yield model
