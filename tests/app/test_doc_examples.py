"""The Python examples of the user docs run as they are written, on real models."""

import re
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import soundfile

from parlour.engine_thread import EngineThread
from parlour.server import Server, ServerOptions
from parlour_engine import Model
from parlour_engine.convert import import_checkpoint
from parlour_engine.speech import SAMPLE_RATE
from tests.conftest import download
from tests.engine.parallel.launching import SHAPE, finished
from tests.random_model import write_model
from tests.synthetic_speech import SENTENCES, synthesize_speech
from tests.whisper import tiny_whisper

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def read_examples(page):
    return re.findall(r"^```python\n(.*?)^```", (DOCS_DIRECTORY / page).read_text(), re.DOTALL | re.MULTILINE)


def run_example(source, **variables):
    """Returns the example's global variables."""
    namespace = {"__name__": "example", "Model": Model, **variables}
    exec(compile(source, "example", "exec", dont_inherit=True), namespace)
    return namespace


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, real_model_path):
    monkeypatch.chdir(tmp_path)
    Path("model.gguf").symlink_to(real_model_path)


def test_each_page_with_examples_has_a_test():
    pages = {path.stem for path in DOCS_DIRECTORY.glob("*.md") if read_examples(path.name)}

    assert pages == {"python", "prompts", "structured", "dictation", "library", "server", "parallel"}


def test_python_api(capsys):
    import_checkpoint(download(EMBEDDING_MODEL), Path("all-MiniLM-L6-v2-Q8_0.gguf"), "Q8_0")

    with Model.load("model.gguf") as model:
        _, events, logits, embeddings = (run_example(source, model=model) for source in read_examples("python.md"))

    assert capsys.readouterr().out.strip()
    assert len(events["replies"]) == 2
    assert logits["logits"].shape == (2, 3, model.tokenizer.vocabulary_size)
    assert embeddings["vectors"].shape == (2, 384)


def test_tokenizer():
    (source,) = read_examples("prompts.md")

    assert run_example(source)["text"] == "Hello"


def test_constraints_and_tools(capsys):
    _, tools = map(run_example, read_examples("structured.md"))

    assert capsys.readouterr().out.startswith('{"capital":')
    assert tools["call"].name == "weather"


def test_transcription(capsys):
    Path("whisper-base-Q8_0.gguf").symlink_to(tiny_whisper())
    soundfile.write("talk.flac", synthesize_speech(SENTENCES[0]), SAMPLE_RATE)
    (source,) = read_examples("dictation.md")

    run_example(source)

    assert "market" in capsys.readouterr().out


def test_library():
    download(EMBEDDING_MODEL)  # skips the test if there is no network
    (source,) = read_examples("library.md")

    variables = run_example(source)

    assert variables["path"].is_file()
    assert variables["path"] not in [model.path for model in variables["chat_models"]]


def test_server(real_model_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    (source,) = read_examples("server.md")
    with closing(EngineThread(print)) as engine:
        server = Server(engine)
        url = server.start(ServerOptions(port=0, model=real_model_path))
        try:
            variables = run_example(source.replace("http://127.0.0.1:8080/v1", url))
            variables["client"].close()
        finally:
            server.stop()

    assert variables["answer"].choices[0].message.parsed.city


def test_tensor_parallelism(tmp_path):
    """The real model's three KV heads cannot be divided by two ranks, so this has random weights."""
    path = write_model(tmp_path / "shardable.gguf", replace(SHAPE, context=128))
    (source,) = read_examples("parallel.md")

    result = finished("-n", 2, sys.executable, "-c", source.replace('"model.gguf"', repr(str(path))))

    assert result.returncode == 0, result.stderr
    assert result.stdout.endswith("\n")
