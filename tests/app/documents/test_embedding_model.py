"""`parlour search` and the engine thread, with the real embedding model."""

import json
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from parlour.cli import main
from parlour.documents.embedder import DEFAULT_EMBEDDING_MODEL, ModelEmbedder
from parlour.documents.records import Document, Section
from parlour.documents.sources import ChunkRetriever, plan_sources
from parlour.engine_thread import EngineThread
from parlour_engine.convert import import_checkpoint
from tests.app.documents.samples import make_filler_text, write_mixed_directory, write_pdf
from tests.conftest import download


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("embedding") / "model.gguf"
    import_checkpoint(download(DEFAULT_EMBEDDING_MODEL), path, "Q8_0")
    return path


def test_search_prints_chunks_and_lists_what_it_could_not_read(tmp_path, model, capsys):
    write_mixed_directory(tmp_path)
    pdf = write_pdf(tmp_path / "site.pdf", ["Hard hats must be worn", "The gate opens at 06:40"])
    assert main(["search", "earliest time of entry", str(tmp_path), str(pdf), "-m", str(model), "--json"]) == 0
    output = capsys.readouterr()
    best, *others = json.loads(output.out)
    assert best == {"text": "The gate opens at 06:40", "path": str(pdf), "page": 2, "score": best["score"]}
    assert len(others) == 4 and all(0 < other["score"] <= best["score"] for other in others)
    assert f"Not read: {tmp_path / 'cut.docx'}: It is damaged" in output.err

    assert main(["search", "三階", str(tmp_path), "-m", str(model), "-k", "1"]) == 0
    output = capsys.readouterr()
    assert output.out.startswith(f"[1] {tmp_path / '倉庫.txt'} (score ") and output.out.endswith("\n    倉庫は三階\n")
    assert "Indexing" not in output.err and "cut.docx" in output.err


def test_search_takes_more_files_than_can_be_open_at_once(tmp_path, model, capsys):
    resource = pytest.importorskip("resource")
    files = [tmp_path / f"{number}.txt" for number in range(60)]
    for file in files:
        file.write_text("The note on the walrus" if file.stem == "7" else "The note")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 60, limits[1]))
    try:
        assert main(["search", "the walrus note", *map(str, files), "-m", str(model), "--json"]) == 0
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert json.loads(capsys.readouterr().out)[0]["path"] == str(files[7])


def test_search_names_what_is_wrong(tmp_path, model, tiny_model_path, capsys):
    for query, path, chosen, cause in (
        (" ", tmp_path, model, "nothing to search for"),
        ("gate", tmp_path / "absent", model, "no file or folder"),
        ("gate", tmp_path, tiny_model_path, "not an embedding model"),
        ("gate", tmp_path, model, "no text to search"),
    ):
        assert main(["search", query, str(path), "-m", str(chosen)]) == 1
        assert cause in capsys.readouterr().err


def test_a_long_attachment_is_searched_through_the_engines_thread(model):
    text = f"{make_filler_text(150)}\n\nThe spare key hangs behind the boiler [SEP].\n\n{make_filler_text(150, 150)}"
    with closing(EngineThread(lambda report: None)) as engine, closing(ModelEmbedder(model, engine)) as embedder:
        plan = plan_sources("Where is the key?", [Document(Path("a"), (Section(text),))], 2048, embedder.count_tokens)
        with closing(ChunkRetriever(embedder)) as finder:
            sources = finder.retrieve("Where is the key?", plan)
    assert plan.searched and "behind the boiler [SEP]" in sources[0].text
