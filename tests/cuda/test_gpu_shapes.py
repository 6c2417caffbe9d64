"""Shapes that take paths of their own on the GPU: heads of several slices, and rows of many stages."""

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from parlour_engine import Model
from parlour_engine.families.registry import build_program
from parlour_engine.files.gguf_file import GgufFile
from tests.engine.families.variants import import_variant
from tests.interpreter import Interpreter, relative_error
from tests.kernel_runner import KernelRunner
from tests.random_model import Shape, write_model

WIDE = Shape(32, 1120, layers=1, heads=2, kv_heads=1, head_size=272, weight_type=Type.Q4_0, types={"up": Type.F16})
TOKENS = range(67)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = write_model(tmp_path_factory.mktemp("wide") / "wide.gguf", WIDE)
    return build_program(GgufFile.open(path))[1], path


@pytest.fixture(scope="module")
def whole(model):
    return KernelRunner("cuda").sequence(*model, TOKENS)


def test_wide_heads_and_rows_are_accurate_and_the_same_when_decoding(model, whole):
    assert relative_error(whole, Interpreter(*model)(TOKENS)) < 3e-3
    np.testing.assert_array_equal(KernelRunner("cuda").sequence(*model, TOKENS, chunks=(65, 1, 1)), whole)


@pytest.mark.parametrize(("capability", "shared_kib"), [(75, 64), (89, 99)])
def test_an_older_card_that_refuses_to_pin_memory_computes_the_same(model, whole, card, capability, shared_kib):
    card.capability, card.shared_bytes, card.refuses_pinning = capability, shared_kib << 10, 1

    np.testing.assert_array_equal(KernelRunner("cuda").sequence(*model, TOKENS), whole)


@pytest.mark.parametrize(("name", "max_layer_launches"), [("llama", 7), ("qwen3", 7), ("qwen35", 8), ("mixtral", 10)])
def test_decoding_takes_few_launches_for_each_layer(tmp_path, card, name, max_layer_launches):
    extra_launches = 6  # for selecting the last row, and the output matrix
    with Model.load(import_variant(tmp_path, name), gpu_layers="auto") as model:
        before = card.launches
        model.context().forward([[1]])

        assert card.launches - before <= max_layer_launches * model.layers + extra_launches


def test_a_long_context_decodes_as_it_prefills(tmp_path):
    shape = Shape(32, 32, layers=1, heads=1, kv_heads=1, head_size=32, context=16_384)
    position_count = 130 * 64  # more pages than are merged at once
    with Model.load(write_model(tmp_path / "long.gguf", shape), gpu_layers="auto", context_length=16_384) as model:
        tokens = np.random.default_rng(0).integers(0, 256, (1, position_count))
        context = model.context()
        context.forward(tokens[:, :-65], last_only=True)
        context.save(tmp_path / "state")
        prefilled = context.forward(tokens[:, -65:])
        context.restore(tmp_path / "state")
        context.forward(tokens[:, -65:-1], last_only=True)

        np.testing.assert_array_equal(context.forward(tokens[:, -1:])[0, 0], prefilled[0, -1])
