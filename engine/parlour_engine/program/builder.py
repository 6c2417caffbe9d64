"""What a family's forward pass is written against. Each call checks its tensors and records its ops."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike

from parlour_engine import _native
from parlour_engine.program import ops
from parlour_engine.program.ops import IDENTITY, Activation, BinaryOp, Floats, TensorView
from parlour_engine.program.tensors import ModelFile, Tensors


@dataclass(frozen=True)
class Kernel:
    """The shape of a 1-D convolution, in PyTorch's terms."""

    taps: int
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    groups: int = 1


class Builder:
    """Records ops over the tensors of one file. Names follow `prefix`, and leave out `.weight` and `.bias`.

    `epsilon` and `centred` describe the family's norms: layer norms if centred, and RMS norms if not.
    """

    def __init__(self, file: ModelFile, epsilon: float = 1e-5, *, centred: bool = False) -> None:
        self.prefix = ""
        self._epsilon = epsilon
        self._centred = centred
        self._tensors = Tensors(file)
        self._constants: list[Floats] = []
        self._states: list[ops.PagedState] = []
        self._fixed_floats = 0
        self._strides: list[int] = []
        self._ops: list[ops.Op] = []

    def has(self, name: str) -> bool:
        """Whether the file has this weight."""
        return self.shape(f"{name}.weight") is not None

    def shape(self, tensor: str) -> tuple[int, ...] | None:
        """The shape of a tensor, by its name with the suffix, or None if the file lacks it."""
        return self._tensors.shape(self.prefix + tensor)

    def read(self, tensor: str, *shape: int) -> Floats:
        """The values of a small tensor, by its name with the suffix."""
        return self._tensors.values(self.prefix + tensor, shape)

    def ignore(self, *names: str) -> None:
        """Allow the file to have tensors whose names start with these."""
        self._tensors.ignore(tuple(self.prefix + name for name in names))

    def constant(self, values: ArrayLike) -> int:
        """Hand a small table to the kernels."""
        self._constants.append(np.asarray(values, np.float32).ravel())
        return len(self._constants) - 1

    def allocate_tensor(self, width: int) -> TensorView:
        """Allocate a result. Tables that are gathered into its columns end up concatenated."""
        self._strides.append(width)
        return TensorView(len(self._strides) - 1, 0, width, width)

    def gather(
        self, name: str, rows: int, width: int, *, by_position: bool = False, into: TensorView | None = None
    ) -> TensorView:
        """Look each token, or its position, up in a table."""
        weight = self._tensors.weight(f"{self.prefix}{name}.weight", (rows, width), range(rows))
        return self._record(ops.Gather(weight, by_position, into or self.allocate_tensor(width)))

    def fill(self, row: ArrayLike) -> TensorView:
        """The same values for every token."""
        return self._record(ops.Fill(self.constant(row), self.allocate_tensor(np.size(row))))

    def features(self, width: int) -> TensorView:
        """The floats that a run brings in place of tokens."""
        return self._record(ops.Features(self.allocate_tensor(width)))

    def conv1d(
        self, value: TensorView, name: str, width: int, kernel: Kernel, activation: Activation = IDENTITY
    ) -> TensorView:
        """A convolution along the rows. Its weight is stored as [width, channels in a group * taps]."""
        unfolded = self.allocate_tensor(value.width * kernel.taps)
        self._ops.append(ops.Unfold(value, kernel.taps, kernel.stride, kernel.padding, kernel.dilation, unfolded))
        output, rows, columns = self.allocate_tensor(width), width // kernel.groups, unfolded.width // kernel.groups
        for group, (weight, bias) in enumerate(self._slices(name, (), [rows] * kernel.groups, columns)):
            projection = ops.Projection(weight, bias, activation, output.columns(group * rows, rows))
            self._ops.append(ops.Matmul(unfolded.columns(group * columns, columns), (projection,)))
        return output

    def norm(self, value: TensorView, name: str, size: int | None = None) -> TensorView:
        """The family's norm with its learned scale and any bias, over the whole row or over heads of `size`."""
        size = size or value.width
        weight = self.constant(self.read(f"{name}.weight", size))
        bias = self.constant(bias_values) if (bias_values := self._bias(name, size)) is not None else None
        return self._norm(value, ops.NormParams(weight, bias, self._epsilon, self._centred))

    def rms_norm(self, value: TensorView, weights: ArrayLike, epsilon: float | None = None) -> TensorView:
        """RMS norm over heads as long as `weights`, which are not the file's own."""
        epsilon = self._epsilon if epsilon is None else epsilon
        return self._norm(value, ops.NormParams(self.constant(weights), None, epsilon, False))

    def linear(self, value: TensorView, name: str, width: int, activation: Activation = IDENTITY) -> TensorView:
        """Multiply by a matrix, and add its bias if the file has one."""
        return self.linear_parts(value, name, [(self.allocate_tensor(width), activation)])[0]

    def linear_parts(
        self, value: TensorView, name: str, parts: Sequence[tuple[TensorView, Activation]]
    ) -> list[TensorView]:
        """Multiply by a matrix whose rows are several projections, one after another, each with its own output."""
        widths = [output.width for output, _ in parts]
        projections = tuple(
            ops.Projection(weight, bias, activation, output)
            for (weight, bias), (output, activation) in zip(
                self._slices(name, (), widths, value.width), parts, strict=True
            )
        )
        self._ops.append(ops.Matmul(value, projections))
        return [output for output, _ in parts]

    def route(
        self, logits: TensorView, chosen: int, *, normalised: bool = True, factors: ArrayLike | None = None
    ) -> TensorView:
        """Choose each token's experts."""
        constant = None if factors is None else self.constant(factors)
        return self._record(ops.Route(logits, normalised, constant, self.allocate_tensor(2 * chosen)))

    def experts(
        self, value: TensorView, routes: TensorView, count: int, width: int, gate: Activation, up: Activation = IDENTITY
    ) -> TensorView:
        """Pass each token through its experts, which are gated feed-forwards of that width, and sum them."""
        if self.has("ffn_gate_up_exps"):
            halves = self._slices("ffn_gate_up_exps", (count,), [width, width], value.width)
        else:
            halves = [
                self._slices(name, (count,), [width], value.width)[0] for name in ("ffn_gate_exps", "ffn_up_exps")
            ]
        inner, output = self.allocate_tensor(routes.width // 2 * width), self.allocate_tensor(value.width)
        gated = (ops.Projection(*halves[0], gate, inner), ops.Projection(*halves[1], up, inner))
        down = ops.Projection(*self._slices("ffn_down_exps", (count,), [value.width], width)[0], IDENTITY, output)
        self._ops += [ops.ExpertMatmul(value, routes, gated, False), ops.ExpertMatmul(inner, routes, (down,), True)]
        return output

    def apply(self, value: TensorView, activation: Activation) -> TensorView:
        """activation(value)."""
        if activation == IDENTITY:
            return value
        return self._record(ops.Pointwise(value, activation, BinaryOp.NONE, None, self.allocate_tensor(value.width)))

    def add(self, left: TensorView, right: TensorView) -> TensorView:
        """left + right. It costs nothing when `right` is the product just made."""
        return self._record(ops.Pointwise(left, IDENTITY, BinaryOp.ADD, right, self.allocate_tensor(right.width)))

    def multiply(self, left: TensorView, right: TensorView) -> TensorView:
        """left * right. `left` may be one column."""
        return self._record(ops.Pointwise(left, IDENTITY, BinaryOp.MULTIPLY, right, self.allocate_tensor(right.width)))

    def rope(self, value: TensorView, head_size: int, rotary: ops.Rotary | None) -> TensorView:
        """Rotate each head by its token's position, if the layer does."""
        return self._record(ops.Rope(value, head_size, rotary, self.allocate_tensor(value.width))) if rotary else value

    def write_kv_cache(
        self, keys: TensorView, values: TensorView, head_size: int, window: int = 0, state: int | None = None
    ) -> int:
        """Append keys and values to a new paged state, or write over those of a `state` that is done with."""
        if state is None:
            state = len(self._states)
            self._states.append(ops.PagedState(keys.width // head_size, head_size, window))
        self._ops.append(ops.KvWrite(state, keys, values))
        return state

    def attention(self, queries: TensorView, state: int, scoring: ops.AttentionParams) -> TensorView:
        """Attention over a state."""
        return self._record(ops.Attention(state, queries, scoring, self.allocate_tensor(queries.width)))

    def causal_conv(self, value: TensorView, name: str, taps: int, activation: Activation = IDENTITY) -> TensorView:
        """Convolve each column with its own latest values."""
        kernel = self.constant(self.read(f"{name}.weight", value.width, taps).T)
        state = self._fixed((taps - 1) * value.width)
        return self._record(ops.CausalConv(state, value, kernel, activation, self.allocate_tensor(value.width)))

    def delta_scan(
        self,
        inputs: tuple[TensorView, TensorView, TensorView],
        gates: tuple[TensorView, TensorView],
        key_heads: int,
        *,
        grouped: bool,
    ) -> TensorView:
        """The gated delta rule, on queries, keys and values, with steps and strengths for each value head."""
        (_, keys, values), heads = inputs, gates[0].width
        columns = -(-values.width // heads // _native.STRIP_COLUMNS) * _native.STRIP_COLUMNS
        state = self._fixed(heads * columns * keys.width // key_heads)
        rates, bias = (self.constant(self.read(name, heads)) for name in ("ssm_a", "ssm_dt.bias"))
        output = self.allocate_tensor(values.width)
        return self._record(ops.DeltaScan(state, *inputs, *gates, rates, bias, key_heads, grouped, output))

    def finish(self, output: TensorView) -> ops.Program:
        """The program as it was described."""
        self._tensors.check_all_used()
        return ops.Program(
            tuple(self._tensors.weights),
            tuple(self._constants),
            tuple(self._states),
            self._fixed_floats,
            tuple(self._strides),
            tuple(self._ops),
            output,
        )

    def _record(self, op: ops.Op) -> TensorView:
        self._ops.append(op)
        return op.operands(op.writes)[0]

    def _norm(self, value: TensorView, scaling: ops.NormParams) -> TensorView:
        return self._record(ops.Norm(value, scaling, self.allocate_tensor(value.width)))

    def _fixed(self, floats: int) -> int:
        start = self._fixed_floats
        self._fixed_floats += floats + -floats % _native.STRIP_COLUMNS
        return start

    def _bias(self, name: str, *shape: int) -> Floats | None:
        return None if self.shape(f"{name}.bias") is None else self.read(f"{name}.bias", *shape)

    def _slices(
        self, name: str, stack: tuple[int, ...], widths: list[int], columns: int
    ) -> list[tuple[int, int | None]]:
        """The weight and the bias for each range of a matrix's rows."""
        shape = (*stack, sum(widths), columns)
        row_ranges = [range(end - width, end) for width, end in zip(widths, accumulate(widths), strict=True)]
        weights = [self._tensors.weight(f"{self.prefix}{name}.weight", shape, rows) for rows in row_ranges]
        bias = self._bias(name, *shape[:-1])
        return [
            (weight, None if bias is None else self.constant(bias[..., rows.start : rows.stop]))
            for weight, rows in zip(weights, row_ranges, strict=True)
        ]
