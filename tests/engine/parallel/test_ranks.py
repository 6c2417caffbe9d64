"""Real jobs of two and four ranks, against one process."""

import pickle
import sys
from dataclasses import replace

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from parlour_engine import FinishReason, Model
from tests.engine.parallel import on_ranks
from tests.engine.parallel.launching import SHAPE, finished
from tests.interpreter import relative_error
from tests.random_model import write_model


@pytest.fixture(scope="module", params=[2, 4])
def seen(request, tmp_path_factory):
    folder, shape = tmp_path_factory.mktemp("ranks"), replace(SHAPE, weight_type=Type.F32)
    (folder / "last").mkdir()
    for name in ("dense", "other", "missing", "copied", "last/copied"):
        write_model(folder / f"{name}.gguf", shape)
    write_model(folder / "last/other.gguf", shape, seed=1)
    job = finished("-n", request.param, sys.executable, "-m", "mpi4py", "-m", on_ranks.__name__, folder)
    assert job.returncode == 0, job.stderr
    with Model.load(folder / "dense.gguf") as model:
        alone = {"alone": on_ranks.logits(model), "reply_alone": on_ranks.reply(model, on_ranks.QUESTION)}
    return pickle.loads((folder / "seen.pickle").read_bytes()) | alone | {"last": request.param - 1}


def test_logits_are_within_rounding_of_one_processes(seen):
    assert relative_error(seen["logits"], seen["alone"]) < 1e-4  # keys and values are rounded to 16 bits
    np.testing.assert_allclose(seen["chosen"][:, 0], seen["alone"][:, -1, [258, 3]], atol=1e-3)


def test_a_token_takes_two_all_reduces_a_layer_and_one_for_its_logits(seen):
    assert seen["sums"] == 2 * SHAPE.layers + 1


def test_a_cancelled_step_stops_at_the_next_all_reduce_and_spoils_nothing(seen):
    assert seen["cancelled"] == (2, FinishReason.CANCELLED)
    assert seen["replies"][0] == seen["reply_alone"]


def test_a_branch_in_the_middle_of_a_page_is_copied_on_every_rank(seen):
    text, reused = seen["replies"][1]
    assert reused > 64 and reused % 64
    assert (text, 0) == seen["cold_reply"]


def test_what_is_refused_says_why_and_leaves_the_ranks_in_step(seen):
    assert "outside the vocabulary" in seen["bad_step"]
    assert "cannot be saved" in seen["saving"]
    assert "cannot embed" in seen["embedding"]
    np.testing.assert_array_equal(seen["logits_after"], seen["logits"])


def test_a_rank_whose_file_differs_is_missing_or_changes_is_named(seen):
    assert seen["other"].startswith(f"Rank {seen['last']}'s file differs")
    assert seen["missing"].startswith(f"Rank {seen['last']}: ") and "missing.gguf" in seen["missing"]
    assert seen["changed"].startswith(f"Rank {seen['last']}: The model's file has changed")
