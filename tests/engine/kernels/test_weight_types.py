import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from parlour_engine.program.weight_types import WEIGHT_TYPES
from tests.interpreter import relative_error
from tests.random_model import random_matrix

FLOAT_TYPES = {Type.F32, Type.F16, Type.BF16}
each_type = pytest.mark.parametrize("kind", sorted(WEIGHT_TYPES), ids=lambda kind: kind.name)
# Rounding an input to 255 levels per 32 values costs about 0.6% of a product's length.
BYTE_INPUT_ERROR = 0.012


def product(runner, build, stored, kind, inputs, **options):
    net, path = build({"inputs": inputs, "matrix": (stored, kind)})
    program = net.finish(net.linear(net.gather("inputs", *inputs.shape), "matrix", len(stored)))
    return runner.sequence(program, path, range(len(inputs)), **options)


def test_every_type_that_the_gguf_package_decodes_can_be_run():
    assert {kind for kind in Type if hasattr(gguf.quants, kind.name)} | {Type.F32, Type.F16} == WEIGHT_TYPES


@each_type
def test_rows_are_read_as_the_gguf_package_dequantises_them(runner, build, rng, kind):
    stored = random_matrix(rng, kind, 37, 512)
    net, path = build({"table": (stored, kind), "zeros": np.zeros((37, 512))})
    program = net.finish(net.add(net.gather("table", 37, 512), net.gather("zeros", 37, 512)))

    rows = runner.sequence(program, path, range(37))

    np.testing.assert_allclose(rows, gguf.dequantize(stored, kind), rtol=1e-6, atol=1e-9)


@each_type
def test_a_product_is_accurate_and_the_same_however_it_is_computed(runner, build, rng, kind):
    columns = 2311 if kind in FLOAT_TYPES else 2304 + gguf.GGML_QUANT_SIZES[kind][0]
    stored = random_matrix(rng, kind, 141, columns)
    inputs = rng.standard_normal((28, columns), np.float32)

    whole = product(runner, build, stored, kind, inputs)
    from_file = product(runner, build, stored, kind, inputs, chunks=range(1, 8), threads=3, repack=False)

    expected = inputs.astype(np.float64) @ gguf.dequantize(stored, kind).T
    assert relative_error(whole, expected) < (2e-6 if kind in FLOAT_TYPES else BYTE_INPUT_ERROR)
    np.testing.assert_array_equal(from_file, whole)


@pytest.mark.parametrize("kind", [Type.Q4_0, Type.Q5_0, Type.Q5_1, Type.Q8_0, Type.Q5_K, Type.Q6_K, Type.IQ4_NL])
def test_extreme_codes_and_inputs_do_not_overflow(runner, build, rng, kind):
    fills = np.uint8([0x00, 0x7F, 0x80, 0xFF])
    blocks = np.repeat(fills, 256 // gguf.GGML_QUANT_SIZES[kind][0] * gguf.GGML_QUANT_SIZES[kind][1])
    blocks = blocks.reshape(-1, gguf.GGML_QUANT_SIZES[kind][1])
    scales = {Type.Q6_K: slice(208, 210), Type.Q5_1: slice(0, 4), Type.Q5_K: slice(0, 4)}.get(kind, slice(0, 2))
    blocks[:, scales].view(np.float16)[:] = 0.001
    stored = blocks.reshape(4, -1)
    near_constant = rng.uniform(0.97, 1, (40, 256))
    inputs = np.concatenate([np.ones((1, 256)), -np.ones((1, 256)), near_constant, -near_constant]).astype(np.float32)

    actual = product(runner, build, stored, kind, inputs)

    # Equal inputs all round the same way, by up to half of a step that may be 1/15 of their size.
    assert relative_error(actual, inputs @ gguf.dequantize(stored, kind).T) < 0.035


@pytest.mark.parametrize("kind", [Type.Q8_0, Type.Q4_K])
def test_an_outlier_does_not_drown_the_other_inputs(runner, build, rng, kind):
    stored = random_matrix(rng, kind, 64, 1024)
    stored[:, : gguf.GGML_QUANT_SIZES[kind][1]] = 0
    inputs = rng.standard_normal((4, 1024), np.float32)
    inputs[:, 3] = 3000
    inputs *= np.float32([[1], [1e-12], [1e12], [0]])

    actual = product(runner, build, stored, kind, inputs)

    assert relative_error(actual[:3], inputs[:3].astype(np.float64) @ gguf.dequantize(stored, kind).T) < 0.02
    assert not actual[3].any()


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_an_input_that_is_not_finite_is_not_rounded_away(runner, build, rng, poison):
    inputs = rng.standard_normal((2, 64), np.float32)
    inputs[0, 40] = poison

    actual = product(runner, build, random_matrix(rng, Type.Q8_0, 8, 64), Type.Q8_0, inputs)

    assert not np.isfinite(actual[0]).any()
    assert np.isfinite(actual[1]).all()
