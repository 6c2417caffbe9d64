import numpy as np
import pytest
from numpy.testing import assert_array_equal

from parlour_engine import ContextOverflow, EngineError, Model
from parlour_engine.convert import import_checkpoint
from parlour_engine.families.registry import build_program
from parlour_engine.files.gguf_file import GgufFile
from tests.chatting import letters, user
from tests.conftest import download
from tests.engine.convert.tiny_checkpoint import write_json
from tests.engine.families.record_references import REAL_ENCODER, SENTENCES
from tests.engine.families.variants import import_variant, references
from tests.interpreter import Interpreter, relative_error

TEXTS = [letters(length, length) for length in (1, 200, 7, 64, 65, 3, 130, 20, 20)]


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def pooled_by(folder, name, *modules, **flags):
    (folder / name / "1_Pooling").mkdir(parents=True)
    listed = [{"type": f"sentence_transformers.models.{kind}", "path": f"1_{kind}"} for kind in ("Pooling", *modules)]
    write_json(folder / name / "modules.json", listed)
    write_json(folder / name / "1_Pooling" / "config.json", {f"pooling_mode_{key}": on for key, on in flags.items()})
    return import_variant(folder, name)


@pytest.mark.parametrize(("quant", "minimum"), [("F16", 0.999), ("Q8_0", 0.995)])
def test_a_real_model_matches_transformers(tmp_path, quant, minimum):
    import_checkpoint(download(REAL_ENCODER), tmp_path / "m.gguf", quant)

    with Model.load(tmp_path / "m.gguf") as model:
        vectors = model.embed(SENTENCES)

    assert (vectors * unit(references()["real_vectors"])).sum(axis=1).min() > minimum
    assert not model.notices


@pytest.mark.parametrize("name", ["bert", "nomic-bert", "qwen3", "gemma3", "qwen35"])
def test_a_vector_does_not_depend_on_its_batch_mates(tmp_path, name):
    with Model.load(import_variant(tmp_path, name, "Q8_0")) as model:
        together = model.embed(TEXTS)

        assert (together.shape, together.dtype) == ((len(TEXTS), model.embedding_width), np.float32)
        np.testing.assert_allclose(np.linalg.norm(together, axis=1), 1, rtol=1e-6)
        assert_array_equal(together, np.vstack([model.embed([text]) for text in TEXTS]))


@pytest.mark.parametrize("name", ["bert", "qwen3"])
@pytest.mark.parametrize(
    ("flag", "pool"),
    [
        ("mean_tokens", lambda rows: rows.mean(axis=0)),
        ("cls_token", lambda rows: rows[0]),
        ("lasttoken", lambda rows: rows[-1]),
    ],
)
def test_rows_are_pooled_as_the_checkpoint_says(tmp_path, name, flag, pool):
    path = pooled_by(tmp_path, name, "Normalize", max_tokens=False, **{flag: True})
    interpret = Interpreter(build_program(GgufFile.open(path))[1], path)

    with Model.load(path) as model:
        rows = [interpret(model.tokenizer.encode(text, add_special=True)) for text in TEXTS]

        assert relative_error(model.embed(TEXTS), unit(np.array([pool(each) for each in rows]))) < 2e-3
        assert relative_error(model.embed(TEXTS, pooling="none"), np.vstack(rows)) < 5e-3
        with pytest.raises(EngineError, match="embedding model"):
            list(model.chat([user("Hello")]))


def test_a_chat_model_gives_the_row_that_its_logits_are_made_from(tmp_path):
    path = import_variant(tmp_path, "qwen3")

    with Model.load(path) as model:
        row = model.embed(["a hen"], pooling="none")[-1]
        logits = model.context().forward([model.tokenizer.encode("a hen")], last_only=True)[0]

        np.testing.assert_allclose(model.embed(["a hen"])[0], unit(row), atol=1e-6)
    assert relative_error(logits, (GgufFile.open(path).read_tensor("output.weight") * row).sum(axis=1)) < 1e-5


def test_a_long_text_is_an_error_unless_it_may_be_cut(tmp_path):
    with Model.load(import_variant(tmp_path, "bert")) as model:
        with pytest.raises(ContextOverflow, match=r"300 tokens.*256"):
            model.embed(["a" * 300])

        assert_array_equal(model.embed(["a" * 300], truncate=True), model.embed(["a" * 256]))
        assert model.embed([]).shape == (0, 96)


@pytest.mark.parametrize(
    ("texts", "pooling", "message"),
    [("hen", None, "list of strings"), ([3], None, "list of strings"), (["a"], "max", "pooling must")],
)
def test_bad_arguments_are_named(tiny, texts, pooling, message):
    with pytest.raises(EngineError, match=message):
        tiny.embed(texts, pooling)


def test_a_checkpoint_that_would_give_other_vectors_is_refused(tmp_path):
    with pytest.raises(EngineError, match="Dense module"):
        pooled_by(tmp_path / "a", "bert", "Dense", mean_tokens=True)
    with pytest.raises(EngineError, match="pooling that Parlour lacks"):
        pooled_by(tmp_path / "b", "bert", max_tokens=True)
