"""The pass that turns a planned program into one rank's share of it.

A product that starts a stream keeps some rows of its matrices. One that ends a stream keeps the matching columns,
and so gives a part of its result, which an all-reduce completes. The output matrix is dealt out by rows.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from parlour_engine.errors import EngineError
from parlour_engine.parallel.sharding_analysis import ShardingAnalysis
from parlour_engine.program import ops
from parlour_engine.program.ops import ActivationKind, Matmul, Op, Program, Projection, TensorView, Weight

_MAX_SUGGESTED = 64
_ALONE = "Run it in one process."


class _Indivisible(EngineError):
    """Another number of ranks might do."""


def shard_program(program: Program, ranks: int) -> list[Program]:
    """Each rank's share. A model or a number of ranks that does not allow it is an error that says why."""
    if any(isinstance(op, ops.ExpertMatmul) for op in program.ops):
        raise EngineError(f"Tensor parallelism covers dense models, and this is a mixture of experts. {_ALONE}")
    if program.fixed_floats:
        raise EngineError(f"Tensor parallelism does not cover this model's recurrent layers. {_ALONE}")
    if any(isinstance(op, ops.Features) for op in program.ops):
        raise EngineError(f"Tensor parallelism does not cover speech models. {_ALONE}")
    streams = ShardingAnalysis(program)
    try:
        return [_ProgramSharder(program, streams, rank, ranks).program() for rank in range(ranks)]
    except _Indivisible as error:
        fitting = [str(count) for count in range(2, _MAX_SUGGESTED + 1) if _divides(program, streams, count)]
        remedy = f"Use {' or '.join(fitting)} ranks." if fitting else _ALONE
        raise EngineError(f"{error} {remedy}") from None


def _divides(program: Program, streams: ShardingAnalysis, ranks: int) -> bool:
    try:
        _ProgramSharder(program, streams, 0, ranks).program()
    except _Indivisible:
        return False
    return True


class _ProgramSharder:
    """Values keep their buffers, and a share lies at the start of its value."""

    def __init__(self, whole: Program, streams: ShardingAnalysis, rank: int, ranks: int) -> None:
        self._whole = whole
        self._streams = streams
        self._rank = rank
        self._ranks = ranks
        self._weights: dict[Weight, int] = {}
        self._constants = list(whole.constants)

    def program(self) -> Program:
        states = tuple(self._state(number, state) for number, state in enumerate(self._whole.states))
        shared = tuple(part for index, op in enumerate(self._whole.ops) for part in self._op(index, op))
        return replace(
            self._whole, weights=tuple(self._weights), constants=tuple(self._constants), states=states, ops=shared
        )

    def _state(self, number: int, state: ops.PagedState) -> ops.PagedState:
        if state.heads % self._ranks:
            heads = "1 key and value head" if state.heads == 1 else f"{state.heads} key and value heads"
            raise _Indivisible(f"{self._ranks} ranks cannot share this model's {heads} evenly.")
        if not self._streams.is_state_split(number):
            raise EngineError(f"Tensor parallelism does not cover this model's kind of attention. {_ALONE}")
        return replace(state, heads=state.heads // self._ranks)

    def _op(self, index: int, whole: Op) -> list[Op]:
        op = whole.with_operands(partial(self._value, index, False), whole.reads)
        op = op.with_operands(partial(self._value, index, True), op.writes)
        match op:
            case ops.Gather():
                return [replace(op, weight=self._number(self._whole.weights[op.weight]))]
            case ops.Attention(scoring=scoring):
                heads = self._stretch(op.queries.width * self._ranks // self._whole.states[op.state].head_size)
                slopes, sinks = (self._constant(table, heads) for table in (scoring.slopes, scoring.sinks))
                return [replace(op, scoring=replace(scoring, slopes=slopes, sinks=sinks))]
            case Matmul() if self._streams.is_split(index, op.input, written=False):
                return self._partial_product(op)
            case Matmul(projections=(head,), residual=None) if head.output == self._whole.output:
                return self._output_product(op, head)
            case Matmul():
                return [replace(op, projections=tuple(map(self._opening, op.projections)))]
        return [op]

    def _value(self, index: int, written: bool, value: TensorView) -> TensorView:
        if not self._streams.is_split(index, value, written=written):
            return value
        if value.width % self._ranks:
            raise _Indivisible(f"{self._ranks} ranks cannot share this model's {value.width:,} columns evenly.")
        return value.columns(0, value.width // self._ranks)

    def _opening(self, projection: Projection) -> Projection:
        weight = self._whole.weights[projection.weight]
        if projection.output.width == weight.rows:
            return replace(projection, weight=self._number(weight))
        return self._rows(projection, self._stretch(weight.rows))

    def _output_product(self, op: Matmul, head: Projection) -> list[Op]:
        """Each rank leaves zeros where the others' logits go."""
        logits, rows = head.output, self._stretch(head.output.width)
        self._constants.append(np.zeros(logits.width, np.float32))
        zeros = ops.Fill(len(self._constants) - 1, logits)
        own = replace(self._rows(head, rows), output=logits.columns(rows.start, len(rows)))
        return [zeros, replace(op, projections=(own,)), ops.AllReduce(logits, logits)]

    def _partial_product(self, op: Matmul) -> list[Op]:
        """Rank 0 alone adds the bias and the residual, so the sum has them once."""
        projection, weight = op.projections[0], self._whole.weights[op.projections[0].weight]
        is_linear = projection.activation.curve in (ActivationKind.IDENTITY, ActivationKind.SCALE)
        if len(op.projections) > 1 or not is_linear or projection.output.width != weight.rows:
            raise EngineError(f"Tensor parallelism does not cover this model's kind of layer. {_ALONE}")
        kind = GGMLQuantizationType(weight.type)
        block_values, block_bytes = GGML_QUANT_SIZES[kind]
        columns = op.input.width
        if columns % block_values:
            raise _Indivisible(
                f"{self._ranks} ranks would each take {columns:,} of a matrix's {weight.columns:,} columns, "
                f"but this file stores them as {kind.name}, in blocks of {block_values}."
            )
        row_bytes = columns // block_values * block_bytes
        offset = weight.offset + self._rank * row_bytes
        own = replace(weight, columns=columns, offset=offset, size_bytes=weight.rows * row_bytes)
        projection = replace(projection, weight=self._number(own), bias=None if self._rank else projection.bias)
        product = replace(op, projections=(projection,), residual=None if self._rank else op.residual)
        return [product, ops.AllReduce(projection.output, projection.output)]

    def _rows(self, projection: Projection, rows: range) -> Projection:
        weight = self._whole.weights[projection.weight]
        offset = weight.offset + rows.start * weight.row_stride
        own = replace(weight, rows=len(rows), offset=offset, size_bytes=weight.size_bytes // weight.rows * len(rows))
        return replace(projection, weight=self._number(own), bias=self._constant(projection.bias, rows))

    def _stretch(self, count: int) -> range:
        return range(count * self._rank // self._ranks, count * (self._rank + 1) // self._ranks)

    def _constant(self, constant: int | None, stretch: range) -> int | None:
        if constant is None:
            return None
        self._constants.append(self._constants[constant][stretch.start : stretch.stop])
        return len(self._constants) - 1

    def _number(self, weight: Weight) -> int:
        return self._weights.setdefault(weight, len(self._weights))
