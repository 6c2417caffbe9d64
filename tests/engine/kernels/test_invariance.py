"""A token's logits do not depend on how it got there."""

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from hypothesis import given, settings
from hypothesis import strategies as st

from parlour_engine.backend.batch import SequenceInput
from parlour_engine.families.registry import build_program
from parlour_engine.files.gguf_file import GgufFile
from tests.interpreter import Interpreter, relative_error
from tests.random_model import Shape, write_model

LENGTHS = (290, 70, 5)
PAGES = 5
MIXED = Shape(
    width=96,
    feed_forward=256,
    heads=6,
    head_size=16,
    biases=True,
    types={"attn_q": Type.Q5_0, "attn_v": Type.F16, "ffn_gate": Type.Q4_1, "0.ffn_down": Type.Q6_K, "down": Type.Q4_K},
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = write_model(tmp_path_factory.mktemp("mixed") / "mixed.gguf", MIXED)
    return build_program(GgufFile.open(path))[1], path


@pytest.fixture(scope="module")
def texts():
    rng = np.random.default_rng(3)
    return [rng.integers(0, 256, length).tolist() for length in LENGTHS]


@pytest.fixture(scope="module")
def alone(runner, model, texts):
    return [runner.sequence(*model, text, threads=1) for text in texts]


def test_a_whole_model_matches_the_interpreter(model, texts, alone):
    assert relative_error(alone[0], Interpreter(*model)(texts[0])) < 0.04


def test_logits_are_equal_bit_for_bit_for_any_chunks_threads_and_batch_mates(runner, model, texts, alone):
    @settings(max_examples=2 if runner.is_gpu else 4 if runner.driver else 25)
    @given(st.integers(0, 2**32), st.integers(1, 5), st.booleans())
    def check(seed, threads, repack):
        rng = np.random.default_rng(seed)
        read = [0] * len(texts)
        steps, expected = [], []
        while unfinished := [number for number, text in enumerate(texts) if read[number] < len(text)]:
            steps.append([])
            for number in rng.permutation(unfinished)[: rng.integers(1, 4)].tolist():
                start = read[number]
                end = read[number] = min(start + int(rng.choice([1, 1, 2, 3, 4, 5, 8, 33, 64])), LENGTHS[number])
                outputs = int(rng.integers(0, end - start + 1))
                pages = range(number * PAGES, (number + 1) * PAGES)
                steps[-1].append(SequenceInput(texts[number][start:end], start, pages, outputs))
                expected.append(alone[number][end - outputs : end])

        actual = runner.steps(*model, steps, threads=threads, repack=repack)

        assert actual.tobytes() == np.concatenate(expected).tobytes()

    check()
