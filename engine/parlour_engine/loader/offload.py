"""Decides which ops run on the GPU, and counts the memory that they take there."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from parlour_engine.backend.batch import MAX_CHUNK_TOKENS
from parlour_engine.backend.devices import get_gpu_weight_bytes
from parlour_engine.backend.kv_layout import StateSizes
from parlour_engine.files.gguf_file import GgufFile
from parlour_engine.loader.memory import plan_capacity
from parlour_engine.program import ops
from parlour_engine.program.ops import Program, Weight

HOST_OPS = ops.Gather | ops.Features | ops.AllReduce
"""Their rows come from the host's memory. A table that is only looked up would waste the GPU's."""
SCRATCH_BYTES = 384 << 20
"""For the kernels' own buffers, the graphs and the driver."""
EXPERT_BATCH_SLOTS = 64
"""Each expert's inputs are padded to whole batches of this many."""


@dataclass(frozen=True)
class OffloadPlan:
    """The last `layers` layers and the output matrix run on the GPU. `placement` says so for each op."""

    layers: int
    experts_in_ram: bool
    placement: tuple[bool, ...]
    file_bytes: int
    """Of the weights that the CPU then has no need of."""
    fixed_bytes: int
    """On the GPU, whatever the context."""
    sizes: StateSizes
    """Of the state on the GPU."""

    def gpu_bytes(self, context_length: int) -> int:
        """What it needs on the GPU once a context of that length is full."""
        return self.fixed_bytes + self.sizes.bytes_of(plan_capacity(self.sizes, context_length, budget_bytes=0))


def get_matmul_weights(program: Program, chosen: Iterable[ops.Op]) -> set[Weight]:
    """The weights that those ops multiply by."""
    return set(program.weight_uses(chosen))


def get_working_bytes(program: Program, offloaded: Iterable[ops.Op], widest_row: int) -> int:
    """What a step of the `offloaded` ops takes on the GPU, if a token has `widest_row` floats in the buffers."""
    return SCRATCH_BYTES + 4 * MAX_CHUNK_TOKENS * widest_row + _get_expert_scratch_bytes(program, offloaded)


def _get_expert_scratch_bytes(program: Program, offloaded: Iterable[ops.Op]) -> int:
    """The experts' sorted inputs and unmixed results in a prefill step. They grow with the number of experts."""
    input_bytes = result_bytes = 0
    for op in offloaded:
        if isinstance(op, ops.ExpertMatmul):
            weight = program.weights[op.projections[0].weight]
            use_count = MAX_CHUNK_TOKENS * op.routes.width // 2
            slot_count = use_count + EXPERT_BATCH_SLOTS * weight.members
            input_bytes = max(input_bytes, 2 * slot_count * weight.columns)
            result_bytes = max(result_bytes, 4 * use_count * weight.rows if op.mixed else 0)
    return input_bytes + result_bytes


def place_ops(program: Program, first: int = 0, *, experts_in_ram: bool = False) -> tuple[bool, ...]:
    """The ops from `first` on. A state that any of those uses is on the GPU, and so are all the ops that use it."""
    states = {op.state for op in program.ops[first:] if isinstance(op, ops.KvWrite | ops.Attention)}

    def is_offloaded(index: int, op: ops.Op) -> bool:
        if isinstance(op, ops.KvWrite | ops.Attention):
            return op.state in states
        stays = isinstance(op, HOST_OPS) or (experts_in_ram and isinstance(op, ops.ExpertMatmul))
        return index >= first and not stays

    return tuple(is_offloaded(index, op) for index, op in enumerate(program.ops))


class OffloadPlanner:
    """The ways to split one planned program."""

    def __init__(self, file: GgufFile, program: Program, kv_type: str) -> None:
        self._program = program
        self._kv_type = kv_type
        self._starts = _find_layer_starts(file, program)
        self._sizes = {weight: get_gpu_weight_bytes(weight) for weight in get_matmul_weights(program, program.ops)}
        self.layers = len(self._starts)
        self.has_experts = any(isinstance(op, ops.ExpertMatmul) for op in program.ops)

    def split(self, layers: int, experts_in_ram: bool) -> OffloadPlan:
        """With between one and all of the layers."""
        program = self._program
        placement = place_ops(
            program, self._starts[-layers] if layers < self.layers else 0, experts_in_ram=experts_in_ram
        )
        offloaded = list(compress(program.ops, placement))
        weights = get_matmul_weights(program, offloaded)
        states = sorted({op.state for op in offloaded if isinstance(op, ops.KvWrite)})
        recurrent = [op.state for op in offloaded if isinstance(op, ops.CausalConv | ops.DeltaScan)]
        own_state = replace(
            program,
            states=tuple(program.states[index] for index in states),
            fixed_floats=program.fixed_floats - min(recurrent, default=program.fixed_floats),
        )
        working_bytes = get_working_bytes(program, offloaded, sum(program.buffer_strides))
        constant_bytes = sum(constant.nbytes for constant in program.constants)
        return OffloadPlan(
            layers,
            experts_in_ram and self.has_experts,
            placement,
            file_bytes=sum(weight.members * weight.size_bytes for weight in weights),
            fixed_bytes=working_bytes + constant_bytes + sum(self._sizes[weight] for weight in weights),
            sizes=replace(StateSizes.of(own_state, self._kv_type), window=program.window),
        )

    def count_fitting_layers(self, experts_in_ram: bool, context_length: int, free_bytes: int) -> int:
        """How many fit."""
        return bisect_right(
            range(1, self.layers + 1),
            free_bytes,
            key=lambda layers: self.split(layers, experts_in_ram).gpu_bytes(context_length),
        )


def _find_layer_starts(file: GgufFile, program: Program) -> Sequence[int]:
    """The first op of each layer that has a matrix. The names of the tensors tell."""
    tensors = sorted((file.parts.index(tensor.path), tensor.offset, name) for name, tensor in file.tensors.items())
    starts: dict[str, int] = {}
    for index, op in enumerate(program.ops):
        for weight in program.weight_uses([op]):
            *_, name = tensors[bisect_right(tensors, (weight.file, weight.offset), key=lambda entry: entry[:2]) - 1]
            if layer := re.match(r"blk\.\d+", name):
                starts.setdefault(layer[0], index)
    return list(starts.values()) or [0]
