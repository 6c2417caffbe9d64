"""Runs a program in plain NumPy, on weights that the gguf package dequantises. It judges every kernel."""

import math

import gguf
import numpy as np

from parlour_engine.program import ops


def sigmoid(values):
    return (1 + np.tanh(values / 2)) / 2


def softmax(values):
    weights = np.exp(values - values.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


CURVES = {
    ops.ActivationKind.IDENTITY: lambda x, _: x,
    ops.ActivationKind.SCALE: lambda x, factor: x * factor,
    ops.ActivationKind.CLAMP: lambda x, limit: np.clip(x, -limit, limit),
    ops.ActivationKind.SOFT_CAP: lambda x, cap: cap * np.tanh(x / cap),
    ops.ActivationKind.SILU: lambda x, _: x * sigmoid(x),
    ops.ActivationKind.GELU: lambda x, _: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    ops.ActivationKind.GELU_TANH: lambda x, _: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    ops.ActivationKind.RELU: lambda x, _: np.maximum(x, 0),
    ops.ActivationKind.SIGMOID: lambda x, _: sigmoid(x),
    ops.ActivationKind.CAPPED_SWISH: lambda x, limit: np.minimum(x, limit) * sigmoid(1.702 * np.minimum(x, limit)),
    ops.ActivationKind.CLAMP_PLUS_ONE: lambda x, limit: np.clip(x, -limit, limit) + 1,
}


def activate(values, activation):
    return CURVES[activation.curve](values, activation.parameter)


class Interpreter:
    """One whole sequence at a time, with no cache, no pages and no rounding beyond `dtype`."""

    def __init__(self, program, path, dtype=np.float64):
        self.program = program
        self.file = np.memmap(path, np.uint8, "r")
        self.dtype = dtype

    def __call__(self, tokens, positions=None, features=None, source=None):
        """`source` is the `states` that an encoder's interpreter was left with."""
        self.inputs = features
        self.source = source
        self.tokens = np.asarray(tokens)
        self.positions = np.arange(len(tokens)) if positions is None else np.asarray(positions)
        self.buffers = {}
        self.states = {}
        last_use = {value.buffer: op for op in self.program.ops for value in op.operands(op.reads)}
        for op in self.program.ops:
            getattr(self, type(op).__name__.lower())(op)
            for value in op.operands(op.reads):
                if last_use[value.buffer] is op and value.buffer != self.program.output.buffer:
                    self.buffers.pop(value.buffer, None)
        return self.read(self.program.output)

    def read(self, value):
        return self.buffers[value.buffer][:, value.offset : value.offset + value.width].copy()

    def write(self, value, rows):
        buffer = self.buffers.setdefault(value.buffer, np.zeros((len(rows), value.stride), self.dtype))
        buffer[:, value.offset : value.offset + value.width] = rows.reshape(len(rows), -1)

    def constant(self, number):
        return self.program.constants[number].astype(self.dtype)

    def weight(self, number, rows=slice(None), member=0):
        weight = self.program.weights[number]
        start = weight.offset + member * weight.member_stride
        shape = weight.rows, weight.size_bytes // weight.rows
        stored = np.ndarray(shape, np.uint8, self.file, start, (weight.row_stride, 1))
        return gguf.dequantize(np.array(stored[rows]), gguf.GGMLQuantizationType(weight.type)).astype(self.dtype)

    def normalise(self, rows, scaling):
        weight = self.constant(scaling.weight)
        heads = rows.reshape(len(rows), -1, len(weight))
        if scaling.centred:
            heads = heads - heads.mean(axis=-1, keepdims=True)
        heads = heads / np.sqrt((heads**2).mean(axis=-1, keepdims=True) + scaling.epsilon) * weight
        return (heads if scaling.bias is None else heads + self.constant(scaling.bias)).reshape(rows.shape)

    def project(self, rows, projection, member=0):
        result = rows @ self.weight(projection.weight, member=member).T
        if projection.bias is not None:
            result += self.constant(projection.bias).reshape(-1, result.shape[-1])[member]
        return activate(result, projection.activation)

    def gather(self, op):
        self.write(op.output, self.weight(op.weight, self.positions if op.by_position else self.tokens))

    def features(self, op):
        self.write(op.output, np.asarray(self.inputs))

    def unfold(self, op):
        padded = np.pad(self.read(op.input), ((op.padding, op.padding), (0, 0)))
        spans = np.lib.stride_tricks.sliding_window_view(padded, op.dilation * (op.taps - 1) + 1, axis=0)
        taps = spans[:: op.stride, :, :: op.dilation]
        self.tokens = self.positions = np.arange(len(taps))
        self.write(op.output, taps)

    def fill(self, op):
        self.write(op.output, np.tile(self.constant(op.constant), (len(self.tokens), 1)))

    def norm(self, op):
        self.write(op.output, self.normalise(self.read(op.input), op.scaling))

    def matmul(self, op):
        rows = self.normalise(self.read(op.input), op.norm) if op.norm else self.read(op.input)
        for index, projection in enumerate(op.projections):
            result = self.project(rows, projection)
            if op.gated and index == 1:
                result *= self.read(projection.output)
            if op.residual:
                result += self.read(op.residual)
            self.write(projection.output, result)

    def route(self, op):
        chances = softmax(self.read(op.logits))
        chosen = np.argsort(-chances, axis=1, kind="stable")[:, : op.output.width // 2]
        shares = np.take_along_axis(chances, chosen, axis=1)
        if op.normalised:
            shares /= shares.sum(axis=1, keepdims=True)
        if op.factors is not None:
            shares *= self.constant(op.factors)[chosen]
        self.write(op.output, np.hstack([chosen, shares]))

    def expertmatmul(self, op):
        chosen, shares = np.hsplit(self.read(op.routes), 2)
        rows = self.read(op.input)
        rows = rows.reshape(*chosen.shape, -1) if op.mixed else np.repeat(rows[:, None], chosen.shape[1], axis=1)
        results = np.ones((*chosen.shape, self.program.weights[op.projections[0].weight].rows))
        for expert in np.unique(chosen):
            for projection in op.projections:
                results[chosen == expert] *= self.project(rows[chosen == expert], projection, int(expert))
        self.write(op.projections[0].output, (results * shares[..., None]).sum(axis=1) if op.mixed else results)

    def pointwise(self, op):
        result = activate(self.read(op.input), op.activation)
        if op.other:
            result = result + self.read(op.other) if op.join is ops.BinaryOp.ADD else result * self.read(op.other)
        self.write(op.output, result)

    def causalconv(self, op):
        kernel = self.constant(op.kernel).reshape(-1, op.input.width)
        padded = np.pad(self.read(op.input), ((len(kernel) - 1, 0), (0, 0)))
        result = sum(padded[tap : tap + len(self.tokens)] * weights for tap, weights in enumerate(kernel))
        self.write(op.output, activate(result, op.activation))

    def deltascan(self, op):
        count, heads = len(self.tokens), op.steps.width
        owners = np.arange(heads) // (heads // op.key_heads) if op.grouped else np.arange(heads) % op.key_heads
        queries, keys = (
            self.read(value).reshape(count, op.key_heads, 1, -1)[:, owners] for value in (op.queries, op.keys)
        )
        values = self.read(op.values).reshape(count, heads, 1, -1)
        decays = np.exp(self.constant(op.rates) * np.logaddexp(0, self.read(op.steps) + self.constant(op.step_bias)))
        state = np.zeros((heads, keys.shape[-1], values.shape[-1]))
        outputs = []
        for query, key, value, decay, strength in zip(
            queries, keys, values, decays, self.read(op.strengths), strict=True
        ):
            state *= decay[:, None, None]
            state += strength[:, None, None] * key.swapaxes(1, 2) @ (value - key @ state)
            outputs.append(query @ state)
        self.write(op.output, np.array(outputs))

    def rope(self, op):
        heads = self.read(op.input).reshape(len(self.tokens), -1, op.head_size)
        frequencies = self.program.constants[op.rotary.frequencies].astype(np.float64)
        pairs = np.arange(len(frequencies))
        interleaved = op.rotary.pairing is ops.Pairing.INTERLEAVED
        first, second = (2 * pairs, 2 * pairs + 1) if interleaved else (pairs, pairs + len(pairs))
        turn = op.rotary.amplitude * np.exp(1j * self.positions[:, None, None] * frequencies)
        turned = (heads[..., first] + 1j * heads[..., second]) * turn
        heads[..., first], heads[..., second] = turned.real, turned.imag
        self.write(op.output, heads)

    def kvwrite(self, op):
        self.states[op.state] = self.read(op.keys), self.read(op.values)

    def attention(self, op):
        count, state = len(self.tokens), self.program.states[op.state]
        queries, keys, values = (
            rows.reshape(len(rows), state.heads, -1, state.head_size).transpose(1, 2, 0, 3)
            for rows in (self.read(op.queries), *(self.source if op.scoring.cross else self.states)[op.state])
        )
        scoring = op.scoring
        growth = 1 + scoring.growth * np.log1p(self.positions // scoring.growth_period)
        scores = queries @ keys.swapaxes(2, 3) * scoring.scale * growth[:, None]
        scores = activate(scores, ops.limited(ops.ActivationKind.SOFT_CAP, scoring.cap))
        distances = np.subtract.outer(np.arange(count), np.arange(count))
        if scoring.slopes is not None:
            scores -= self.constant(scoring.slopes).reshape(state.heads, -1, 1, 1) * distances
        if scoring.causal and not scoring.cross:
            scores[..., (distances < 0) | (distances >= (state.window or count))] = -np.inf
        sinks = -np.inf if scoring.sinks is None else self.constant(scoring.sinks).reshape(state.heads, -1, 1, 1)
        weights = softmax(np.concatenate([scores, np.broadcast_to(sinks, scores[..., :1].shape)], axis=-1))[..., :-1]
        self.write(op.output, (weights @ values).transpose(2, 0, 1, 3))

    def selectrows(self, op):
        for source, target in zip(op.inputs, op.outputs, strict=True):
            self.write(target, self.read(source))


def relative_error(actual, expected):
    """The worst row's distance from the expected one, over that one's length."""
    return (np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max()


def log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def mean_kl(expected_logits, actual_logits):
    expected, actual = log_softmax(expected_logits), log_softmax(actual_logits)
    return float((np.exp(expected) * (expected - actual)).sum(axis=-1).mean())
