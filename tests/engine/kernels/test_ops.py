from dataclasses import replace

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from parlour_engine.backend.batch import SequenceInput
from parlour_engine.families.positions import alibi_slopes, sinusoids
from parlour_engine.program.builder import Kernel
from parlour_engine.program.ops import SIGMOID, SILU, Activation, ActivationKind, AttentionParams, Pairing, Rotary
from tests.interpreter import Interpreter, relative_error, softmax
from tests.random_model import random_matrix

FLOAT_ERROR = 2e-6


def error_of(runner, program, path, count, positions=None, **options):
    actual = runner.sequence(program, path, range(count), positions=positions, **options)
    return relative_error(actual, Interpreter(program, path)(range(count), positions))


def assert_accurate_in_any_chunks(runner, program, path, count, tolerance, **options):
    whole = runner.sequence(program, path, range(count), threads=1, **options)
    pieces = runner.sequence(program, path, range(count), chunks=(1, 2, 61, 1, 5), threads=3, **options)

    assert relative_error(whole, Interpreter(program, path)(range(count))) < tolerance
    np.testing.assert_array_equal(pieces, whole)


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize(("width", "size"), [(2, 2), (24, 24), (67, 67), (576, 576), (60, 20)])
def test_norms_of_rows_and_of_heads(runner, build, rng, width, size, centred):
    tensors = {"norm": rng.normal(1, 0.3, size), "norm.bias": rng.normal(size=size)}
    net, path = build({"rows": rng.normal(0.01, 0.01, (9, width)), **tensors}, epsilon=1e-4, centred=centred)
    program = net.finish(net.norm(net.gather("rows", 9, width), "norm", size))

    assert error_of(runner, program, path, 9) < FLOAT_ERROR


@pytest.mark.parametrize("spread", [1, 200])
@pytest.mark.parametrize("curve", ActivationKind)
def test_each_activation_then_a_product_and_a_sum_on_views(runner, build, rng, spread, curve):
    net, path = build({"rows": rng.normal(0, spread, (9, 3 * 43))})
    rows = net.gather("rows", 9, 3 * 43)
    gated = net.multiply(net.apply(rows.columns(0, 43), Activation(curve, 1.5)), rows.columns(43, 43))
    program = net.finish(net.add(net.multiply(rows.columns(5, 1), gated), rows.columns(86, 43)))

    assert error_of(runner, program, path, 9) < FLOAT_ERROR


def test_no_activation_hides_a_damaged_value(runner, build):
    net, path = build({"rows": np.full((1, 1), np.nan)})
    damaged, total = net.gather("rows", 1, 1), net.fill(np.zeros(len(ActivationKind)))
    results = [net.apply(damaged, Activation(curve, 1.5)) for curve in ActivationKind]
    for result in results:
        program = net.finish(net.add(result, total))

        assert np.isnan(runner.sequence(program, path, [0])).all()


def test_tables_of_tokens_and_positions_are_added_or_concatenated(runner, build, rng):
    words, shapes, places = rng.normal(size=(9, 20)), rng.normal(size=(9, 12)), rng.normal(size=(30, 32))
    net, path = build({"words": words, "shapes": shapes, "places": places})
    joined = net.allocate_tensor(32)
    net.gather("words", 9, 20, into=joined.columns(0, 20))
    net.gather("shapes", 9, 12, into=joined.columns(20, 12))
    program = net.finish(net.add(joined, net.gather("places", 30, 32, by_position=True)))

    actual = runner.sequence(program, path, range(9), positions=range(29, 20, -1))

    assert relative_error(actual, np.hstack([words, shapes]) + places[29:20:-1]) < FLOAT_ERROR


@pytest.mark.parametrize(("pairing", "axis"), [(Pairing.INTERLEAVED, 2), (Pairing.HALF_SPLIT, 1)])
def test_sinusoidal_positions(runner, build, pairing, axis):
    net, path = build({})
    program = net.finish(sinusoids(net, 20, pairing))

    angles = np.arange(9)[:, None] / 10_000 ** (np.arange(10) / 10)
    expected = np.stack([np.sin(angles), np.cos(angles)], axis).reshape(9, 20)
    assert relative_error(runner.sequence(program, path, range(9)), expected) < FLOAT_ERROR


@pytest.mark.parametrize(("kind", "tolerance"), [(Type.F32, FLOAT_ERROR), (Type.MXFP4, 0.04)])
@pytest.mark.parametrize("fused", [False, True])
def test_experts_are_accurate_and_the_same_in_any_chunks(runner, build, rng, kind, tolerance, fused):
    shapes = {"ffn_gate_up_exps": (192, 64)} if fused else {"ffn_gate_exps": (96, 64), "ffn_up_exps": (96, 64)}
    tensors = {"rows": rng.normal(size=(40, 64))}
    for name, (rows, columns) in (shapes | {"ffn_down_exps": (64, 96)}).items():
        tensors[name] = random_matrix(rng, kind, 7 * rows, columns).reshape(7, rows, -1), kind
        tensors[f"{name}.bias"] = rng.normal(0, 0.3, (7, rows))
    net, path = build(tensors)
    rows = net.gather("rows", 40, 64)
    routes = net.route(rows.columns(3, 7), 3, normalised=fused, factors=rng.uniform(0.5, 2, 7))
    program = net.finish(net.experts(rows, routes, 7, 96, SILU))

    assert_accurate_in_any_chunks(runner, program, path, 40, tolerance)


@pytest.mark.parametrize("taps", [1, 2, 4])
def test_a_causal_convolution_carries_its_past_between_steps(runner, build, rng, taps):
    net, path = build({"rows": rng.normal(size=(70, 43)), "conv": rng.normal(size=(43, taps))})
    program = net.finish(net.causal_conv(net.gather("rows", 70, 43), "conv", taps, SILU))

    assert_accurate_in_any_chunks(runner, program, path, 70, FLOAT_ERROR)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(("key_size", "value_size"), [(32, 32), (10, 21), (136, 5)])
def test_the_delta_rule_carries_its_state_between_steps(runner, build, rng, grouped, key_size, value_size):
    keys, values = 2 * key_size, 6 * value_size
    rows = rng.normal(0, key_size**-0.5, (70, 2 * keys + values + 12))
    net, path = build({"rows": rows, "ssm_a": -rng.uniform(0, 0.5, 6), "ssm_dt.bias": rng.normal(size=6)})
    rows = net.gather("rows", *rows.shape)
    inputs = rows.columns(12, keys), rows.columns(12 + keys, keys), rows.columns(12 + 2 * keys, values)
    gates = rows.columns(0, 6), net.apply(rows.columns(6, 6), SIGMOID)
    program = net.finish(net.delta_scan(inputs, gates, 2, grouped=grouped))

    assert_accurate_in_any_chunks(runner, program, path, 70, FLOAT_ERROR)


@pytest.mark.parametrize("pairing", Pairing)
@pytest.mark.parametrize(("head_size", "rotated"), [(64, 64), (80, 20), (6, 6)])
def test_rope(runner, build, rng, pairing, head_size, rotated):
    net, path = build({"rows": rng.normal(size=(9, 3 * head_size))})
    rotary = Rotary(net.constant(1e4 ** -np.linspace(0, 1, rotated // 2)), pairing, amplitude=1.25)
    turned = net.rope(net.gather("rows", 9, 3 * head_size), head_size, rotary)
    program = net.finish(net.rope(turned, head_size, rotary))

    assert error_of(runner, program, path, 9, rng.integers(0, 200_000, 9)) < FLOAT_ERROR


def test_a_fused_feed_forward_with_biases(runner, build, rng):
    shapes = {"gate": (75, 50), "up": (75, 50), "down": (50, 75)}
    tensors = {name: rng.normal(0, 0.2, shape) for name, shape in shapes.items()}
    tensors |= {f"{name}.bias": rng.normal(size=shape[0]) for name, shape in shapes.items()}
    net, path = build({**tensors, "rows": rng.normal(size=(11, 50)), "norm": rng.normal(1, 0.3, 50)})
    rows = net.gather("rows", 11, 50)
    normed = net.norm(rows, "norm")
    gated = net.multiply(net.linear(normed, "gate", 75, SILU), net.linear(normed, "up", 75))
    program = net.finish(net.add(rows, net.linear(gated, "down", 50)))

    assert error_of(runner, program, path, 11) < FLOAT_ERROR


def attention(build, queries, keys, values, head_size, window=0, slopes=None, sinks=None, **scoring):
    rows = np.concatenate([queries, keys, values], axis=1)
    net, path = build({"rows": rows})
    fused = net.gather("rows", *rows.shape)
    width, kv_width = queries.shape[1], keys.shape[1]
    state = net.write_kv_cache(
        fused.columns(width, kv_width), fused.columns(width + kv_width, kv_width), head_size, window
    )
    scoring |= {name: net.constant(row) for name, row in (("slopes", slopes), ("sinks", sinks)) if row is not None}
    return net.finish(net.attention(fused.columns(0, width), state, AttentionParams(head_size**-0.5, **scoring))), path


@pytest.mark.parametrize(("kv_type", "tolerance"), [("q16", 2e-3), ("q8", 0.04)])
@pytest.mark.parametrize(("heads", "kv_heads", "size"), [(2, 2, 64), (6, 2, 80), (7, 1, 128), (2, 1, 10), (50, 1, 16)])
def test_attention_is_accurate_and_the_same_in_any_chunks(
    runner, build, rng, heads, kv_heads, size, kv_type, tolerance
):
    count = 300 if heads * size > 500 else 600
    keys, values = rng.normal(size=(2, count, kv_heads * size))
    program, path = attention(build, rng.normal(size=(count, heads * size)), keys, values, size)

    assert_accurate_in_any_chunks(runner, program, path, count, tolerance, kv_type=kv_type)


@pytest.mark.parametrize(
    "options",
    [
        *({"window": window} for window in (1, 40, 64, 300)),
        {"cap": 1.5},
        {"slopes": alibi_slopes(6)},
        {"sinks": [-50, 0, 1, 3, 5, 8]},
        {"growth": 0.3, "growth_period": 100},
        {"window": 130, "cap": 2.0, "slopes": alibi_slopes(6), "sinks": np.arange(6)},
    ],
    ids=" ".join,
)
def test_each_way_of_scoring_is_accurate_and_the_same_in_any_chunks(runner, build, rng, options):
    program, path = attention(build, rng.normal(size=(600, 6 * 24)), *rng.normal(size=(2, 600, 2 * 24)), 24, **options)

    assert_accurate_in_any_chunks(runner, program, path, 600, 2e-3)


@pytest.mark.parametrize("runner", ["cuda"], indirect=True)
@pytest.mark.parametrize("head_size", [64, 160])
def test_unscaled_scores_do_not_show_the_gpus_rounding_to_fp16(runner, build, rng, head_size):
    program, path = attention(build, *rng.normal(size=(3, 130, head_size)), head_size)
    *others, last = program.ops
    program = replace(program, ops=(*others, replace(last, scoring=AttentionParams(1.0))))

    assert_accurate_in_any_chunks(runner, program, path, 130, 2e-3)


@pytest.mark.parametrize("count", [1, 70, 300])
def test_attention_without_a_mask_sees_its_whole_run(runner, build, rng, count):
    program, path = attention(build, *rng.normal(size=(3, count, 64)), 32, causal=False)

    assert error_of(runner, program, path, count, chunks=(count,)) < 2e-3


def test_attention_does_not_overflow_when_everything_is_equal_and_extreme(runner, build):
    rows = np.full((130, 256), -3.0)
    program, path = attention(build, rows, rows, rows, 256)

    assert error_of(runner, program, path, 130) < 1e-3


@pytest.mark.parametrize("sink_value", [0, 1e-4])
def test_a_sink_with_almost_no_value_does_not_hide_the_faint_weights_beside_it(runner, build, rng, sink_value):
    queries, keys, values = rng.normal(size=(3, 400, 64))
    queries[:, 0], keys[:, 0] = 12, 0
    keys[0, 0], values[0] = 10, sink_value
    program, path = attention(build, queries, keys, values, 64)

    actual = runner.sequence(program, path, range(400))

    assert relative_error(actual[1:], Interpreter(program, path)(range(400))[1:]) < 3e-3


@pytest.mark.parametrize(
    "kernel",
    [Kernel(1), Kernel(3, padding=1), Kernel(3, stride=2, padding=1), Kernel(4, 3, 2, dilation=2, groups=3)],
    ids=str,
)
def test_conv1d_on_two_runs_at_once(runner, build, rng, kernel):
    weight, bias = rng.normal(size=(21, 12 // kernel.groups, kernel.taps)), rng.normal(size=21)
    net, path = build({"conv": weight.reshape(21, -1), "conv.bias": bias})
    program = net.finish(net.conv1d(net.features(12), "conv", 21, kernel, Activation(ActivationKind.RELU)))
    signals = [rng.standard_normal((length, 12), np.float32) for length in (30, 17)]

    def convolved(signal):
        groups = np.pad(signal, ((kernel.padding,) * 2, (0, 0))).reshape(-1, kernel.groups, 12 // kernel.groups)
        span = kernel.dilation * (kernel.taps - 1) + 1
        filters = weight.reshape(kernel.groups, -1, *weight.shape[1:])
        starts = range(0, len(groups) - span + 1, kernel.stride)
        sums = [np.einsum("tgc,goct->go", groups[start : start + span : kernel.dilation], filters) for start in starts]
        return np.maximum(np.reshape(sums, (-1, 21)) + bias, 0)

    expected = [convolved(signal) for signal in signals]
    runs = [
        SequenceInput([0] * len(signal), 0, [0], len(rows), features=signal)
        for signal, rows in zip(signals, expected, strict=True)
    ]
    assert relative_error(runner.steps(program, path, [runs]), np.vstack(expected)) < FLOAT_ERROR
    assert relative_error(Interpreter(program, path)(range(30), features=signals[0]), expected[0]) < FLOAT_ERROR


def test_cross_attention_reads_what_another_run_wrote(runner, build, rng):
    queries, keys, values = rng.normal(size=(3, 300, 32))
    program, path = attention(build, queries, keys, values, 32, cross=True)
    source = {"source_pages": range(5), "source_length": 300}
    steps = [[SequenceInput(range(300), 0, range(5), 0, **source)], [SequenceInput([7, 8], 0, [5], 2, **source)]]

    expected = softmax(queries[7:9] @ keys.T / 32**0.5) @ values
    assert relative_error(runner.steps(program, path, steps), expected) < 2e-3


def test_a_weight_may_be_some_columns_of_a_matrix(runner, build, rng):
    stored = random_matrix(rng, Type.Q8_0, 21, 96)
    net, path = build({"rows": rng.normal(size=(9, 96)), "matrix": (stored, Type.Q8_0)})
    program = net.finish(net.linear(net.gather("rows", 9, 96), "matrix", 21))
    (table, whole), (gather, matmul) = program.weights, program.ops
    part = replace(whole, columns=64, offset=whole.offset + 34, size_bytes=21 * 68)
    program = replace(program, weights=(table, part), ops=(gather, replace(matmul, input=matmul.input.columns(32, 64))))

    assert max(error_of(runner, program, path, 9, repack=repack) for repack in (False, True)) < 0.02
