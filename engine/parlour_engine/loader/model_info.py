"""The sizes of a model, and the memory that it needs."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

from parlour_engine.backend.devices import get_gpu_weight_bytes
from parlour_engine.backend.kv_layout import StateSizes
from parlour_engine.families.config import Config
from parlour_engine.families.registry import is_speech_model
from parlour_engine.files.gguf_file import GgufFile
from parlour_engine.loader.memory import (
    MemoryPlan,
    choose_default_context,
    count_context_blocks,
    plan_capacity,
    plan_memory,
)
from parlour_engine.loader.offload import OffloadPlan, get_working_bytes
from parlour_engine.program.ops import Gather, Program, Weight

BUFFER_BYTES = 32 << 20
BUFFER_FRACTION = 0.02
"""A step's buffers and the tokenizer take about this much of the weights' size, beyond `BUFFER_BYTES`."""
LONG_FACTORS = "rope_factors_long.weight"


class ModelTask(StrEnum):
    """What a model is for."""

    CHAT = "chat"
    EMBEDDING = "embedding"
    SPEECH = "speech"


@dataclass(frozen=True)
class ModelFileInfo:
    """A model that Parlour can run."""

    architecture: str
    purpose: ModelTask
    parameters: int
    weight_bytes: int
    active_weight_bytes: int
    """Read for each token."""
    layers: int
    trained_context: int
    max_context_length: int | None
    """Where the model's learnt positions end."""
    _longest_default: int
    _resident_bytes: int
    _sizes: StateSizes
    _matrices: frozenset[Weight]
    _gpu_working_bytes: int

    @classmethod
    def of(cls, file: GgufFile, config: Config, program: Program, kv_type: str) -> "ModelFileInfo":
        """For a file that is already described."""
        weight_bytes = sum(tensor.size_bytes for tensor in file.tensors.values())
        multiplied = list(program.weight_uses(program.ops))
        tables = [op for op in program.ops if isinstance(op, Gather)]
        # A table that is only looked up stays in the file, and little of it is ever read.
        unread = {program.weights[op.weight] for op in tables} - set(multiplied)
        return cls(
            architecture=file.metadata.text("general.architecture"),
            purpose=ModelTask.SPEECH
            if is_speech_model(config)
            else ModelTask.EMBEDDING
            if config.pooling
            else ModelTask.CHAT,
            parameters=sum(math.prod(tensor.shape) for tensor in file.tensors.values()),
            weight_bytes=weight_bytes,
            active_weight_bytes=sum(weight.size_bytes for weight in multiplied),
            layers=len(config.layers),
            trained_context=config.trained_context,
            max_context_length=config.trained_context if any(op.by_position for op in tables) else None,
            # LongRoPE answers differently past its original context, and answers must not depend on free memory.
            _longest_default=config.original_context if LONG_FACTORS in file.tensors else config.trained_context,
            _resident_bytes=weight_bytes - sum(weight.size_bytes for weight in unread),
            _sizes=StateSizes.of(program, kv_type),
            _matrices=frozenset(multiplied),
            _gpu_working_bytes=get_working_bytes(program, program.ops, sum(set(program.buffer_strides))),
        )

    def memory_bytes(self, context_length: int) -> int:
        """All that the model takes once a context of that length is full."""
        state = self._sizes.bytes_of(count_context_blocks(self._sizes, context_length))
        return self._resident_bytes + state + BUFFER_BYTES + int(BUFFER_FRACTION * self.active_weight_bytes)

    def gpu_memory_bytes(self, context_length: int) -> int:
        """About what the model takes on a GPU, with all its layers there and a context of that length."""
        return self._gpu_bytes + self._sizes.bytes_of(plan_capacity(self._sizes, context_length, budget_bytes=0))

    @cached_property
    def _gpu_bytes(self) -> int:
        """On demand, since asking loads the CUDA module."""
        return sum(map(get_gpu_weight_bytes, self._matrices)) + self._gpu_working_bytes

    def for_shard(self, shard: Program, kv_type: str) -> "ModelFileInfo":
        """For planning the memory of one rank of several."""
        held = sum(weight.size_bytes for weight in set(shard.weight_uses(shard.ops)))
        return replace(self, weight_bytes=held, _resident_bytes=held, _sizes=StateSizes.of(shard, kv_type))

    def without(self, split: OffloadPlan) -> "ModelFileInfo":
        """What is left for RAM. The whole state counts, since its pages pass through RAM to the disk."""
        return replace(self, _resident_bytes=self._resident_bytes - split.file_bytes)

    def default_context(self, available_bytes: int) -> int:
        """The context length that `Model.load` would choose."""
        return choose_default_context(self._resident_bytes, self._sizes, self._longest_default, available_bytes)

    def plan_memory(self, context_length: int | None, available_bytes: int) -> MemoryPlan:
        """How it would be loaded. A context that cannot fit is an error."""
        length = context_length or self.default_context(available_bytes)
        return plan_memory(
            self._resident_bytes, self._sizes, min(length, self.max_context_length or length), available_bytes
        )
