"""Turns a program as a family described it into one that the kernels can run."""

from dataclasses import replace

from parlour_engine.program.fusion import fuse
from parlour_engine.program.ops import Program, Rope, SelectRows, TensorView

LINE_FLOATS = 16


def plan(program: Program) -> Program:
    """Fuse ops, skip the rows whose outputs nobody wants, and let results share buffers."""
    return _share_buffers(_select_rows(fuse(program)))


def _select_rows(program: Program) -> Program:
    """After the last change to the state, a prompt's earlier tokens affect nothing."""
    cut = 1 + max((index for index, op in enumerate(program.ops) if op.is_stateful), default=-1)
    before, after = program.ops[:cut], program.ops[cut:]
    written = {value.buffer for op in before for value in op.operands(op.writes)}
    strides = list(program.buffer_strides)
    selected: dict[TensorView, TensorView] = {}
    for value in [*(value for op in after for value in op.operands(op.reads)), program.output]:
        if value.buffer in written and value not in selected:
            selected[value] = TensorView(len(strides), 0, value.width, value.width)
            strides.append(value.width)
    after = tuple(op.with_operands(lambda value: selected.get(value, value), op.reads) for op in after)
    select = SelectRows(tuple(selected), tuple(selected.values()))
    output = selected.get(program.output, program.output)
    return replace(program, ops=(*before, select, *after), buffer_strides=tuple(strides), output=output)


def _padded(stride: int) -> int:
    """An odd number of cache lines, so that a column of many rows does not crowd one set of the CPU's cache."""
    return (-(-stride // LINE_FLOATS) | 1) * LINE_FLOATS


def _share_buffers(program: Program) -> Program:
    last_use = {
        value.buffer: index for index, op in enumerate(program.ops) for value in op.operands(op.writes + op.reads)
    }
    strides = [program.output.width]
    buffers = {program.output.buffer: 0}
    free: list[int] = []

    def relocate(value: TensorView) -> TensorView:
        buffer = buffers[value.buffer]
        return TensorView(buffer, value.offset, value.width, strides[buffer])

    planned = []
    for index, op in enumerate(program.ops):
        ending = {value.buffer for value in op.operands(op.writes + op.reads) if last_use[value.buffer] == index}
        ending.discard(program.output.buffer)
        for value in op.operands(op.writes):
            if value.buffer in buffers:
                continue
            stride = _padded(value.stride)
            if isinstance(op, Rope) and op.input.buffer in ending and op.input.width == op.input.stride:
                ending.remove(op.input.buffer)
                buffers[value.buffer] = buffers[op.input.buffer]
            elif fitting := [buffer for buffer in free if strides[buffer] == stride]:
                free.remove(fitting[-1])
                buffers[value.buffer] = fitting[-1]
            else:
                buffers[value.buffer] = len(strides)
                strides.append(stride)
        planned.append(op.with_operands(relocate, op.writes + op.reads))
        free.extend(buffers[buffer] for buffer in sorted(ending))
    return replace(program, ops=tuple(planned), buffer_strides=tuple(strides), output=relocate(program.output))
