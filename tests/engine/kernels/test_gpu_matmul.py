"""The GPU has matmul kernels for batches of 1, 8, 64 and 128 tokens, and all must give the same bits."""

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from parlour_engine.program.ops import IDENTITY, SIGMOID, SILU
from parlour_engine.program.weight_types import WEIGHT_TYPES
from tests.interpreter import Interpreter, relative_error
from tests.kernel_runner import ON_REAL_GPU, KernelRunner
from tests.random_model import HALF_FIELDS, random_matrix

pytestmark = pytest.mark.parametrize("runner", [KernelRunner("cuda")], ids=["cuda"])


def assert_equal_in_each_kernel(runner, program, path, count, pieces):
    whole = runner.sequence(program, path, range(count), chunks=(count,))

    assert relative_error(whole, Interpreter(program, path)(range(count))) < 2e-3
    np.testing.assert_array_equal(runner.sequence(program, path, range(sum(pieces)), pieces), whole[: sum(pieces)])


@pytest.mark.parametrize("kind", sorted(WEIGHT_TYPES), ids=lambda kind: kind.name)
def test_each_weight_type(runner, build, rng, kind):
    net, path = build({"rows": rng.normal(size=(66, 1280)), "matrix": (random_matrix(rng, kind, 70, 1280), kind)})
    program = net.finish(net.linear(net.gather("rows", 66, 1280), "matrix", 70))

    assert_equal_in_each_kernel(runner, program, path, 66, (1, 9, 40))


@pytest.mark.parametrize("up", [Type.Q4_0, Type.Q8_0, Type.F16], ids=lambda kind: kind.name)
def test_a_gate_of_the_same_type_or_another(runner, build, rng, up):
    kinds = {"gate": (Type.Q4_0, 160, 96), "up": (up, 160, 96), "down": (Type.Q4_0, 96, 160)}
    matrices = {name: (random_matrix(rng, *shape), shape[0]) for name, shape in kinds.items()}
    net, path = build({"rows": rng.normal(size=(140, 96)), "norm": rng.normal(1, 0.2, 96), **matrices})
    rows = net.gather("rows", 140, 96)
    normed = net.norm(rows, "norm")
    gated = net.multiply(net.linear(normed, "gate", 160, SILU), net.linear(normed, "up", 160))
    program = net.finish(net.add(rows, net.linear(gated, "down", 96)))

    assert_equal_in_each_kernel(runner, program, path, 140, (1, 9))


@pytest.mark.parametrize("pieces", [(1, 9), (100,)], ids=["unsorted", "two batches"])
def test_experts_with_many_tokens_each(runner, build, rng, pieces):
    tensors = {"rows": rng.normal(size=(150, 64))}
    for name, (rows, columns) in {"gate": (96, 64), "up": (96, 64), "down": (64, 96)}.items():
        tensors[f"ffn_{name}_exps"] = random_matrix(rng, Type.Q4_0, 3 * rows, columns).reshape(3, rows, -1), Type.Q4_0
    net, path = build(tensors)
    rows = net.gather("rows", 150, 64)
    program = net.finish(net.experts(rows, net.route(rows.columns(3, 3), 2, normalised=True), 3, 96, SILU))

    assert_equal_in_each_kernel(runner, program, path, 150, pieces)


@pytest.mark.parametrize("kind", [Type.Q4_0, Type.Q4_K, Type.Q6_K], ids=lambda kind: kind.name)
def test_a_matrix_with_enough_rows_for_wide_batches_on_any_gpu(runner, build, rng, kind):
    row_count = 10_240 if ON_REAL_GPU else 272
    net, path = build(
        {"rows": rng.normal(size=(130, 1024)), "matrix": (random_matrix(rng, kind, row_count, 1024), kind)}
    )
    program = net.finish(net.linear(net.gather("rows", 130, 1024), "matrix", row_count))

    assert_equal_in_each_kernel(runner, program, path, 130, (1, 9, 40))


def test_a_row_too_long_for_shared_memory(runner, build, rng):
    net, path = build({"rows": rng.normal(size=(3, 20_000)), "matrix": rng.normal(size=(5, 20_000))})
    program = net.finish(net.linear(net.gather("rows", 3, 20_000), "matrix", 5))

    assert_equal_in_each_kernel(runner, program, path, 3, (1, 2))


def test_interleaved_parts_of_a_matrix_keep_their_own_outputs_and_activations(runner, build, rng):
    matrix = random_matrix(rng, Type.Q8_0, 6 * 32, 64)
    net, path = build({"rows": rng.normal(size=(66, 64)), "matrix": (matrix, Type.Q8_0)})
    output = net.allocate_tensor(6 * 32)
    halves = ((0, IDENTITY), (3, SIGMOID))
    parts = [(output.columns(32 * (first + head), 32), curve) for head in range(3) for first, curve in halves]
    net.linear_parts(net.gather("rows", 66, 64), "matrix", parts)
    program = net.finish(net.apply(output, SILU))

    assert_equal_in_each_kernel(runner, program, path, 66, (1, 9))


@pytest.mark.parametrize("kind", [Type.Q4_0, Type.Q4_1, Type.Q8_0, Type.Q4_K, Type.Q6_K], ids=lambda kind: kind.name)
def test_an_outlier_block_leaves_the_other_weights_of_its_row_accurate(runner, build, rng, kind):
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    stored = random_matrix(rng, kind, 32, 512)
    for offset in HALF_FIELDS.get(kind, (0,)):
        stored[:, offset : offset + 2].view(np.float16)[:] *= 200
    inputs = rng.normal(size=(4, 512))
    inputs[:, :block_size] = 0
    net, path = build({"rows": inputs, "matrix": (stored, kind)})
    program = net.finish(net.linear(net.gather("rows", 4, 512), "matrix", 32))

    expected = inputs[:, block_size:] @ gguf.dequantize(stored[:, block_bytes:].copy(), kind).T
    assert relative_error(runner.sequence(program, path, range(4)), expected) < 2e-3
