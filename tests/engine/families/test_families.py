"""Checkpoints, imported and run, against what transformers computes from them."""

import numpy as np
import pytest

from parlour_engine import Model
from parlour_engine.convert import import_checkpoint
from parlour_engine.families.registry import FAMILIES, build_program
from parlour_engine.files.gguf_file import GgufFile
from tests.conftest import download
from tests.engine.families.record_references import REAL_DECODERS, TEXT, kept
from tests.engine.families.variants import DECODERS, VARIANTS, import_variant, prompt_for, references
from tests.interpreter import Interpreter, log_softmax, mean_kl, relative_error


def test_every_family_has_a_variant():
    covered = {config["model_type"] for config in VARIANTS.values()} | {"whisper"}  # which tests/engine/speech has

    assert covered == {name for family in FAMILIES.values() for name in family.import_rules.model_types}


@pytest.mark.parametrize("name", VARIANTS)
def test_the_described_pass_is_the_one_in_transformers(tmp_path, name):
    path = import_variant(tmp_path, name)
    tokens, context_length = prompt_for(name)

    rows = Interpreter(build_program(GgufFile.open(path), context_length)[1], path)(tokens)

    assert relative_error(kept(rows), references()[name]) < 2e-5


@pytest.mark.parametrize("name", DECODERS)
def test_logits_match_transformers_and_do_not_depend_on_the_chunks(tmp_path, name):
    tokens, context_length = prompt_for(name)

    with Model.load(import_variant(tmp_path, name), context_length=context_length) as model:
        whole = model.context().forward([tokens])[0]
        context = model.context()
        pieces = [context.forward([piece])[0] for piece in np.split(tokens, [1, 2, 45, 46, 60])]

    assert relative_error(kept(whole), references()[name]) < 5e-3  # keys and values are rounded to 16 bits
    np.testing.assert_array_equal(np.concatenate(pieces), whole)


def with_the_rest(log_chances):
    rest = np.maximum(1 - np.exp(log_chances.astype(np.float64)).sum(axis=1, keepdims=True), 1e-9)
    return np.concatenate([log_chances, np.log(rest)], axis=1)


@pytest.mark.parametrize("name", REAL_DECODERS)
def test_a_real_model_in_f16_matches_transformers(tmp_path, name):
    import_checkpoint(download(REAL_DECODERS[name]), tmp_path / "m.gguf", "F16")

    with Model.load(tmp_path / "m.gguf") as model:
        tokens = model.tokenizer.encode(TEXT)
        logits = model.context().forward([tokens])[0]

    likeliest = np.take_along_axis(log_softmax(logits), references()[f"real_{name}_likeliest"], axis=1)
    assert tokens == references()[f"real_{name}_tokens"].tolist()
    assert mean_kl(with_the_rest(references()[f"real_{name}_log_chances"]), with_the_rest(likeliest)) < 1e-5
