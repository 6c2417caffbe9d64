"""Folds small ops into the matrix products beside them, so that a layer needs few passes and few barriers."""

from collections import Counter
from dataclasses import replace

from parlour_engine.program.ops import IDENTITY, BinaryOp, Matmul, Norm, Op, Pointwise, Program


def fuse(program: Program) -> Program:
    """Apply the fixed fusions to neighbouring ops of a program as the builder made it."""
    readers = Counter(value.buffer for op in program.ops for value in op.operands(op.reads))
    readers[program.output.buffer] += 1
    fused: list[Op] = []
    for op in program.ops:
        while fused and (joined := _join(fused[-1], op, readers)):
            fused.pop()
            op = joined
        fused.append(op)
    return replace(program, ops=tuple(fused))


def _join(first: Op, second: Op, readers: Counter[int]) -> Op | None:
    match first, second:
        case Norm(), Matmul(norm=None) if second.input == first.output and readers[first.output.buffer] == 1:
            return replace(second, input=first.input, norm=first.scaling)
        case Matmul(gated=False, residual=None), Matmul(gated=False, residual=None) if (
            first.input == second.input and first.norm == second.norm
        ):
            readers[first.input.buffer] -= 1
            return replace(first, projections=first.projections + second.projections)
        case Matmul(gated=False, residual=None), Pointwise() if second.activation == IDENTITY:
            return _join_pointwise(first, second, readers)
    return None


def _join_pointwise(matmul: Matmul, pointwise: Pointwise, readers: Counter[int]) -> Matmul | None:
    results = matmul.operands(matmul.writes)
    is_private = all(readers[result.buffer] == 1 and result.width == result.stride for result in results)
    if not is_private or pointwise.input.width != pointwise.output.width:
        return None
    redirected = matmul.with_operands(lambda _: pointwise.output, matmul.writes)
    if pointwise.join is BinaryOp.MULTIPLY and results == [pointwise.input, pointwise.other]:
        return replace(redirected, gated=True)
    if pointwise.join is BinaryOp.ADD and results == [pointwise.other]:
        return replace(redirected, residual=pointwise.input)
    return None
