"""The ops that a program is made of. csrc/core/program.h reads these classes by their field names."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class TensorView:
    """Floats, a row per token: `width` columns from `offset` on, in a buffer whose rows are `stride` apart.

    The builder gives each result a buffer of its own. Planning then lets results share them.
    """

    buffer: int
    offset: int
    width: int
    stride: int

    def columns(self, start: int, width: int) -> "TensorView":
        """A view of some of the columns, with no copy."""
        return replace(self, offset=self.offset + start, width=width)


@dataclass(frozen=True, eq=False)
class Weight:
    """A matrix in one of the model's files, one output per row, or a stack of them with one for each expert."""

    type: int
    rows: int
    columns: int
    file: int
    offset: int
    members: int
    member_stride: int
    row_stride: int
    """In bytes. It is more than a row's size if the weight is some columns of a wider matrix."""
    size_bytes: int
    """Of one member."""
    codebook: Floats


@dataclass(frozen=True)
class PagedState:
    """Keys and values, in pages. With a window, only that many of the latest positions are ever read."""

    heads: int
    head_size: int
    window: int = 0


class ActivationKind(IntEnum):
    """A function of x, with a parameter p."""

    IDENTITY = 0
    SCALE = 1  # p x
    CLAMP = 2  # between -p and p
    SOFT_CAP = 3  # p tanh(x / p)
    SILU = 4
    GELU = 5
    GELU_TANH = 6
    RELU = 7
    SIGMOID = 8
    CAPPED_SWISH = 9  # g sigmoid(1.702 g), where g = min(x, p)
    CLAMP_PLUS_ONE = 10


@dataclass(frozen=True)
class Activation:
    """A curve with its parameter."""

    curve: ActivationKind = ActivationKind.IDENTITY
    parameter: float = 0.0


IDENTITY = Activation()
SILU = Activation(ActivationKind.SILU)
GELU = Activation(ActivationKind.GELU)
GELU_TANH = Activation(ActivationKind.GELU_TANH)
SIGMOID = Activation(ActivationKind.SIGMOID)


def scaled(factor: float) -> Activation:
    """Multiplies by `factor`."""
    return IDENTITY if factor == 1 else Activation(ActivationKind.SCALE, factor)


def limited(curve: ActivationKind, limit: float) -> Activation:
    """A clamp or a soft cap. Files switch one off with a limit of 0."""
    return Activation(curve, limit) if limit else IDENTITY


@dataclass(frozen=True)
class Op:
    """A kernel-sized piece of work. `reads` and `writes` name the fields that hold its values."""

    reads: ClassVar[tuple[str, ...]] = ()
    writes: ClassVar[tuple[str, ...]] = ("output",)
    is_stateful: ClassVar[bool] = False
    """Whether it changes the state or joins rows, and so has to see every token."""

    def operands(self, names: tuple[str, ...]) -> list[TensorView]:
        """The values in the named fields."""
        return [value for name in names for value in _flatten(getattr(self, name))]

    def with_operands(self, change: Callable[[TensorView], TensorView], names: tuple[str, ...]) -> Self:
        """A copy with `change` applied to each value in the named fields."""
        return replace(self, **{name: _changed(getattr(self, name), change) for name in names})


@dataclass(frozen=True)
class Gather(Op):
    """Each token's row of a table, or its position's."""

    weight: int
    by_position: bool
    output: TensorView


@dataclass(frozen=True)
class Features(Op):
    """The rows of floats that each run brings. Only a program's first op may be this."""

    output: TensorView


@dataclass(frozen=True)
class Unfold(Op):
    """Gives each output row its inputs for a 1-D convolution, as [channels, taps].

    A run can end up with fewer rows, which later ops number afresh from 0. Padding is at most half the kernel's span.
    """

    reads = ("input",)
    is_stateful = True
    input: TensorView
    taps: int
    stride: int
    padding: int
    dilation: int
    output: TensorView


@dataclass(frozen=True)
class AllReduce(Op):
    """Sums a value over the processes that share a model."""

    reads = ("input",)
    input: TensorView
    output: TensorView


@dataclass(frozen=True)
class Fill(Op):
    """The same constant in every row."""

    constant: int
    output: TensorView


@dataclass(frozen=True)
class NormParams:
    """RMS norm, or layer norm if `centred`, of each range of a row that is as long as the constant `weight`."""

    weight: int
    bias: int | None
    epsilon: float
    centred: bool


@dataclass(frozen=True)
class Norm(Op):
    """Normalises each row, or each head of it."""

    reads = ("input",)
    input: TensorView
    scaling: NormParams
    output: TensorView


@dataclass(frozen=True)
class Projection:
    """One matrix of a product. The bias is a constant, with a row for each member of the weight."""

    weight: int
    bias: int | None
    activation: Activation
    output: TensorView


@dataclass(frozen=True)
class Matmul(Op):
    """Matrices times one input. The builder leaves out the extras; fusion adds them."""

    reads = ("input", "residual")
    writes = ("projections",)
    input: TensorView
    projections: tuple[Projection, ...]
    norm: NormParams | None = None
    gated: bool = False
    """Two projections share an output, which is their product."""
    residual: TensorView | None = None


@dataclass(frozen=True)
class Route(Op):
    """Chooses each token's experts. The output holds their numbers, best first, and then their shares.

    Shares are a softmax over the chosen if `normalised`, or else over all, times each expert's entry in `factors`.
    """

    reads = ("logits",)
    logits: TensorView
    normalised: bool
    factors: int | None
    output: TensorView


@dataclass(frozen=True)
class ExpertMatmul(Op):
    """Multiplies each token by the members that `routes` names. Two projections share an output, their product.

    The results lie side by side. If `mixed`, the inputs do, and the results are summed by their shares.
    """

    reads = ("input", "routes")
    writes = ("projections",)
    input: TensorView
    routes: TensorView
    projections: tuple[Projection, ...]
    mixed: bool


class BinaryOp(IntEnum):
    """How a `Pointwise` takes in its other value."""

    NONE = 0
    ADD = 1
    MULTIPLY = 2


@dataclass(frozen=True)
class Pointwise(Op):
    """activation(input), joined with `other`. An input of one column serves all."""

    reads = ("input", "other")
    input: TensorView
    activation: Activation
    join: BinaryOp
    other: TensorView | None
    output: TensorView


class Pairing(IntEnum):
    """Which two values of a head turn together."""

    INTERLEAVED = 0
    HALF_SPLIT = 1


@dataclass(frozen=True)
class Rotary:
    """`frequencies` is a constant: radians per position, one for each rotated pair."""

    frequencies: int
    pairing: Pairing
    amplitude: float


@dataclass(frozen=True)
class Rope(Op):
    """Rotates the start of each head by its token's position."""

    reads = ("input",)
    input: TensorView
    head_size: int
    rotary: Rotary
    output: TensorView


@dataclass(frozen=True)
class KvWrite(Op):
    """Appends keys and values to a state."""

    reads = ("keys", "values")
    writes = ()
    is_stateful = True
    state: int
    keys: TensorView
    values: TensorView


@dataclass(frozen=True)
class AttentionParams:
    """How a query and a key make a score."""

    scale: float
    causal: bool = True
    cap: float = 0.0
    slopes: int | None = None
    """A constant: what each head's score loses per position of distance (ALiBi)."""
    sinks: int | None = None
    """A constant: for each head, a score that has no value."""
    growth: float = 0.0
    """The scale is times 1 + growth * ln(1 + position // growth_period)."""
    growth_period: int = 1
    cross: bool = False
    """Reads all of the run's source, which is the same state in pages that an encoder wrote."""


@dataclass(frozen=True)
class Attention(Op):
    """Attention over a state. Query heads are shared out evenly among the state's heads."""

    reads = ("queries",)
    state: int
    queries: TensorView
    scoring: AttentionParams
    output: TensorView


@dataclass(frozen=True)
class CausalConv(Op):
    """Convolves each column with its own past. `kernel` is a constant, [taps, columns], oldest tap first."""

    reads = ("input",)
    is_stateful = True
    state: int
    """Where its part of the recurrent state starts, in floats."""
    input: TensorView
    kernel: int
    activation: Activation
    output: TensorView


@dataclass(frozen=True)
class DeltaScan(Op):
    """The gated delta rule. Per value head: S *= decay, S += strength k (v - k S), output = q S.

    The decay is exp(rate * softplus(step + step_bias)), where `rates` and `step_bias` are constants.
    """

    reads = ("queries", "keys", "values", "steps", "strengths")
    is_stateful = True
    state: int
    queries: TensorView
    keys: TensorView
    values: TensorView
    steps: TensorView
    strengths: TensorView
    rates: int
    step_bias: int
    key_heads: int
    grouped: bool
    """Neighbouring value heads share a key head. Otherwise they take the key heads in turn."""
    output: TensorView


@dataclass(frozen=True)
class SelectRows(Op):
    """Keeps the rows whose outputs are wanted. Every later op works on those rows alone."""

    reads = ("inputs",)
    writes = ("outputs",)
    inputs: tuple[TensorView, ...]
    outputs: tuple[TensorView, ...]


@dataclass(frozen=True, eq=False)
class Program:
    """A forward pass. `buffer_strides` holds the widest stride that each buffer is used with."""

    weights: tuple[Weight, ...]
    constants: tuple[Floats, ...]
    states: tuple[PagedState, ...]
    fixed_floats: int
    """The size of the state that a sequence has whatever its length."""
    buffer_strides: tuple[int, ...]
    ops: tuple[Op, ...]
    output: TensorView

    @property
    def window(self) -> int:
        """The widest window, or 0."""
        return max((state.window for state in self.states), default=0)

    def weight_uses(self, ops: Iterable[Op]) -> Iterator[Weight]:
        """The matrices that those ops multiply one token by, with a stack once for each chosen expert."""
        for op in ops:
            if isinstance(op, Matmul | ExpertMatmul):
                uses = op.routes.width // 2 if isinstance(op, ExpertMatmul) else 1
                yield from [self.weights[projection.weight] for projection in op.projections] * uses


_Holder = TensorView | Projection | tuple[TensorView, ...] | tuple[Projection, ...] | None


def _flatten(holder: _Holder) -> list[TensorView]:
    if isinstance(holder, tuple):
        return [value for item in holder for value in _flatten(item)]
    if isinstance(holder, Projection):
        return [holder.output]
    return [] if holder is None else [holder]


def _changed(holder: _Holder, change: Callable[[TensorView], TensorView]) -> Any:
    if isinstance(holder, tuple):
        return tuple(_changed(item, change) for item in holder)
    if isinstance(holder, Projection):
        return replace(holder, output=change(holder.output))
    return None if holder is None else change(holder)
