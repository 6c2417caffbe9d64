"""Finds the values of a planned program whose columns can be dealt out among ranks.

Attention, rotation, pointwise ops and norms of heads keep columns apart, so the values that they connect form a
stream which is split all together or not at all. It can be if it starts and ends in matrix products alone.
"""

from parlour_engine.program.ops import (
    Attention,
    KvWrite,
    Matmul,
    Norm,
    Op,
    Pointwise,
    Program,
    Rope,
    SelectRows,
    TensorView,
)

_Node = tuple[int, int]
"""The op that wrote a value, and its buffer: planning uses a buffer many times. Op -1 stands for a paged state."""
_WHOLE = (-2, 0)


class ShardingAnalysis:
    """`is_split` answers for the values that an op reads or writes."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._parents: dict[_Node, _Node] = {}
        self._latest: dict[int, tuple[_Node, TensorView]] = {}
        self._read: dict[tuple[int, int], _Node] = {}
        for index, op in enumerate(program.ops):
            self._follow(index, op)
        self._join(_WHOLE, self._latest[program.output.buffer][0])

    def is_split(self, index: int, value: TensorView, *, written: bool) -> bool:
        """Whether each rank has only its share of a value that op `index` has `written`, or else read."""
        return self._is_split((index, value.buffer) if written else self._read[index, value.buffer])

    def is_state_split(self, state: int) -> bool:
        """Whether each rank has only its share of a state's heads."""
        return self._is_split((-1, state))

    def _is_split(self, node: _Node) -> bool:
        return self._root(node) != self._root(_WHOLE)

    def _follow(self, index: int, op: Op) -> None:
        inputs = [self._source(index, value) for value in op.operands(op.reads)]
        outputs = [(index, value.buffer) for value in op.operands(op.writes)]
        for node, value in zip(outputs, op.operands(op.writes), strict=True):
            if value.offset:  # written in pieces
                self._join(_WHOLE, node, self._latest.get(value.buffer, (node,))[0])
            self._latest[value.buffer] = node, value
        match op:
            case Matmul():
                if op.norm:
                    self._join(_WHOLE, inputs[0])
                if op.residual:
                    self._join(_WHOLE, inputs[1], *outputs)
            case SelectRows():
                for pair in zip(inputs, outputs, strict=True):
                    self._join(*pair)
            case KvWrite() | Attention():
                self._join((-1, op.state), *inputs, *outputs)
            case Rope() | Pointwise() if op.input.width == op.output.width:
                self._join(*inputs, *outputs)
            case Norm() if len(self._program.constants[op.scaling.weight]) < op.input.width:
                self._join(*inputs, *outputs)
            case _:
                self._join(_WHOLE, *inputs, *outputs)

    def _source(self, index: int, value: TensorView) -> _Node:
        node, written = self._latest[value.buffer]
        if value != written:
            self._join(_WHOLE, node)
        self._read[index, value.buffer] = node
        return node

    def _join(self, first: _Node, *others: _Node) -> None:
        for other in others:
            self._parents[self._root(other)] = self._root(first)

    def _root(self, node: _Node) -> _Node:
        while (parent := self._parents.get(node, node)) != node:
            self._parents[node] = self._parents.get(parent, parent)
            node = parent
        return node
