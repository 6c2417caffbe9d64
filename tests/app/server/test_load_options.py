"""What a model is loaded with when a request, and not the command line, brings it in."""

import subprocess
import sys

import openai
import pytest

from parlour.library.load_options import save_load_options
from parlour.settings import LoadOptions
from parlour_engine import Model
from tests.app.server.client import HI


def test_the_first_model_keeps_its_flags_when_it_comes_back_after_another(marked_path, copy_to_library):
    copy_to_library(marked_path, "other")
    save_load_options(marked_path, LoadOptions(context_length=4096), LoadOptions())
    command = [sys.executable, "-m", "parlour", "serve", "-m", marked_path, "--port", "0", "--context", "128"]
    with subprocess.Popen([*command, "--no-disk-cache"], stdout=subprocess.PIPE, text=True) as process:
        try:
            direct = openai.DefaultHttpxClient(trust_env=False)
            with openai.OpenAI(base_url=process.stdout.readline().strip(), api_key="no", http_client=direct) as client:
                client.chat.completions.create(model="other", messages=HI, max_tokens=1)
                with pytest.raises(openai.BadRequestError, match="the context holds 128"):
                    client.chat.completions.create(model="marked", messages=HI * 40, max_tokens=1)
        finally:
            process.terminate()


def test_embeddings_use_the_loaded_model_and_load_another_with_its_threads(
    serve, marked_path, copy_to_library, monkeypatch
):
    save_load_options(copy_to_library(marked_path, "other"), LoadOptions(threads=3), LoadOptions())
    served, loads, load = serve(), [], Model.load
    served.chat(max_tokens=1)
    monkeypatch.setattr(Model, "load", lambda path, **options: loads.append(options["threads"]) or load(path))

    own, other = (served.client.embeddings.create(model=name, input="Hi").data for name in (served.name, "other"))

    assert loads == [3]
    assert own == other
