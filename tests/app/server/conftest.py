import shutil
from contextlib import ExitStack, closing

import pytest

from parlour.engine_thread import EngineThread
from parlour.library.local import search_paths
from parlour.server import Server, ServerOptions
from parlour.settings import LoadOptions
from parlour.utils.paths import get_models_directory
from tests.app.server.client import ServerClient


@pytest.fixture(autouse=True)
def only_own_library(monkeypatch):
    monkeypatch.setattr(search_paths, "list_third_party_paths", list)


@pytest.fixture
def serve(marked_path):
    """Starts a server on a free loopback port. Other keywords are its options."""
    with ExitStack() as stack:

        def start(model=marked_path, template=None, context=None, **options):
            engine_errors = []
            engine = stack.enter_context(closing(EngineThread(engine_errors.append)))
            engine.load(model, LoadOptions(1, context_length=context, chat_template=template), use_disk_cache=False)
            server = Server(engine)
            server.start(ServerOptions(port=0, model=model, **options))
            stack.callback(server.stop)
            return stack.enter_context(closing(ServerClient(server, engine, model.stem)))

        yield start


@pytest.fixture
def copy_to_library():
    return lambda path, name: shutil.copy(path, get_models_directory() / f"{name}.gguf")
