"""The device's shortlist must lead to the token that the CPU picks from the whole row."""

from dataclasses import replace

import numpy as np
import pytest

from parlour_engine import Model, Sampling
from parlour_engine.backend.batch import SequenceInput
from parlour_engine.backend.kv_layout import BlockCounts
from tests.random_model import Shape, write_model

VOCABULARY = 8500  # more than one round of the threads
SHAPE = Shape(width=32, feed_forward=32, layers=1, heads=2, vocabulary=VOCABULARY)
TOKENS = [5, 8400, 5, 77]


def mask(tokens):
    bits = np.zeros(-(-VOCABULARY // 32) * 32, bool)
    bits[list(tokens)] = True
    return np.packbits(bits, bitorder="little").view(np.int32)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("wide") / "wide.gguf", SHAPE)


def test_shortlists_give_the_tokens_that_whole_rows_give(path):
    hot = Sampling(temperature=3, top_p=1, min_p=0)
    penalised = Sampling(temperature=0, repetition_penalty=1.3, presence_penalty=0.5, frequency_penalty=2.5)
    cases = [
        {"sampling": Sampling(temperature=0)},
        {"sampling": Sampling()},
        *({"sampling": replace(hot, top_k=top_k)} for top_k in (1, 2, 40, 256)),
        {"sampling": penalised, "bias": [(5, 9.0), (8400, 4.0), (8400, 5.0)]},
        {"sampling": penalised, "bias": [(8499, 20.0), (3, 12.0)], "history": [8499] * 9},
        {"sampling": hot, "allowed": mask([3, 4000, 8499])},
        {"sampling": hot, "allowed": mask(range(7, VOCABULARY, 256))},
        {"sampling": hot, "allowed": mask([])},
        {"sampling": hot, "bias": [(token, 1e9) for token in range(100, 3100)]},  # more ties than a shortlist holds
        {"sampling": hot, "bias": [(8300, np.inf)]},
    ]
    runs = [
        SequenceInput(TOKENS, 0, [page], 2, **case | {"sampling": replace(case["sampling"], seed=page)})
        for page, case in enumerate(cases)
    ]
    with Model.load(path, gpu_layers=1) as model:
        pool = model.backend.new_pool(BlockCounts(len(runs)))
        chosen = model.backend.sample(pool, runs)
        rows = np.empty((2, VOCABULARY), np.float32)

        assert chosen == model.backend.sample(pool, [replace(run, logits=rows) for run in runs])
    assert set(chosen[8]) <= {3, 4000, 8499}
    assert chosen[-1] == [-1, -1]


def test_a_decoding_step_is_one_replay_and_leaves_its_logits_on_the_device(path, card):
    with Model.load(path, gpu_layers=1) as model:
        pool = model.backend.new_pool(BlockCounts(1))

        def counts_after(start):
            model.backend.sample(pool, [SequenceInput([start], start, [0], 1, sampling=Sampling(seed=0))])
            return np.array([card.launches, card.replays, card.bytes_to_host])

        _, second, third = map(counts_after, range(3))

    launches, replays, fetched = third - second
    assert (launches, replays) == (0, 1)
    assert fetched < VOCABULARY
