"""Estimates whether a model fits in memory, and its decode speed."""

from bisect import bisect_right
from dataclasses import dataclass
from enum import StrEnum

import psutil

from parlour_engine import EngineError, _native
from parlour_engine.backend import hardware
from parlour_engine.backend.devices import find_gpu
from parlour_engine.loader.memory import WORKING_BYTES
from parlour_engine.loader.model_info import ModelFileInfo
from parlour_engine.options import GpuLayers

MIN_CONTEXT_LENGTH = 256

_BANDWIDTH_SAMPLE_BYTES = 256 << 20
"""Well above what a processor's caches hold."""
_BANDWIDTH_EFFICIENCY = 0.92
"""The fraction of the bandwidth that decoding reaches. Attention and sampling take the rest of the time."""
_KV_BYTES_PER_WEIGHT_BYTE = 0.1
_TIGHT_FRACTION = 0.9


class FitStatus(StrEnum):
    """From best to worst."""

    FITS = "Fits"
    PARTIAL_OFFLOAD = "Partly on the GPU"
    TIGHT = "Tight"
    TOO_LARGE = "Too large"


@dataclass(frozen=True)
class MemoryRequirement:
    """How much of one kind of memory a model takes, and how much of it is free."""

    needed_bytes: int
    free_bytes: int
    device: str = "RAM"
    can_spill: bool = False
    """Whether what does not fit goes to RAM."""

    @property
    def status(self) -> FitStatus:
        """TIGHT leaves little memory for other programs."""
        if self.can_spill:
            return FitStatus.PARTIAL_OFFLOAD if self.needed_bytes > self.free_bytes else FitStatus.FITS
        if self.needed_bytes > self.free_bytes:
            return FitStatus.TOO_LARGE
        return FitStatus.TIGHT if self.needed_bytes > self.free_bytes * _TIGHT_FRACTION else FitStatus.FITS


@dataclass(frozen=True)
class SystemResources:
    """The free RAM and the memory bandwidth."""

    free_bytes: int
    bytes_per_second: float

    def get_requirement(self, memory_bytes: int) -> MemoryRequirement:
        """Compare `memory_bytes` with the free RAM."""
        return MemoryRequirement(memory_bytes, self.free_bytes)

    def estimate_decode_speed(self, active_weight_bytes: int) -> float:
        """Return tokens per second at a short context. Decoding is memory-bound: it reads each active weight once."""
        return self.bytes_per_second * _BANDWIDTH_EFFICIENCY / max(active_weight_bytes, 1)


@dataclass(frozen=True)
class MemoryEstimate:
    """One model at one context length."""

    context_length: int
    requirements: tuple[MemoryRequirement, ...]
    """One for each kind of memory that the model would be in."""
    max_context_length: int
    """The longest context that fits, or 0 if none does."""
    tokens_per_second: float

    @property
    def status(self) -> FitStatus:
        """The worst status of the requirements."""
        return max((requirement.status for requirement in self.requirements), key=list(FitStatus).index)


@dataclass(frozen=True)
class GpuBudget:
    """The free GPU memory, and the number of layers to offload."""

    free_bytes: int
    layers: GpuLayers

    @classmethod
    def find(cls, layers: GpuLayers | None) -> GpuBudget | None:
        """None without a GPU. If no layers are asked for, its driver is not started."""
        try:
            return cls(find_gpu().free_bytes, layers) if layers else None
        except EngineError:
            return None

    def get_offload_fraction(self, survey: ModelFileInfo) -> float:
        """Return the fraction of a model's layers to offload."""
        return 1.0 if self.layers == "auto" else min(self.layers / survey.layers, 1.0)


def estimate_memory(
    survey: ModelFileInfo, context_length: int | None, resources: SystemResources, gpu: GpuBudget | None = None
) -> MemoryEstimate:
    """Estimate a model's memory with a full context. A `context_length` of None is the engine's default."""

    def get_requirements(length: int) -> tuple[MemoryRequirement, ...]:
        if not gpu:
            return (resources.get_requirement(survey.memory_bytes(length)),)
        total_bytes = survey.gpu_memory_bytes(length)
        on_gpu = MemoryRequirement(
            round(total_bytes * gpu.get_offload_fraction(survey)), gpu.free_bytes, "GPU memory", can_spill=True
        )
        offloaded_bytes = survey.weight_bytes * min(on_gpu.needed_bytes, on_gpu.free_bytes) // total_bytes
        return resources.get_requirement(max(survey.memory_bytes(length) - offloaded_bytes, WORKING_BYTES)), on_gpu

    context_length = context_length or survey.default_context(resources.free_bytes)
    lengths = range(MIN_CONTEXT_LENGTH, max(context_length, survey.trained_context) + 1, MIN_CONTEXT_LENGTH)
    fitting = bisect_right(lengths, resources.free_bytes, key=lambda length: get_requirements(length)[0].needed_bytes)
    return MemoryEstimate(
        context_length,
        requirements=get_requirements(context_length),
        max_context_length=fitting * MIN_CONTEXT_LENGTH,
        tokens_per_second=resources.estimate_decode_speed(survey.active_weight_bytes),
    )


def list_context_steps(trained_context: int, selected: int) -> list[int]:
    """Return the lengths to offer: the powers of two up to `trained_context`, that length, and `selected`."""
    powers = (1 << bits for bits in range(MIN_CONTEXT_LENGTH.bit_length(), trained_context.bit_length()))
    return sorted({*powers, trained_context, selected})


def estimate_memory_from_size(file_bytes: int) -> int:
    """The memory for a short chat with a model of which only the size is known, as before a download."""
    return round(file_bytes * (1 + _KV_BYTES_PER_WEIGHT_BYTE)) + WORKING_BYTES


def get_free_memory(loaded_bytes: int = 0) -> int:
    """Return the memory available to the next model once the loaded ones, of at most `loaded_bytes`, are unloaded."""
    process = psutil.Process().memory_info()
    # Pages that are mapped from a file count as free already.
    private: int = process.rss - getattr(process, "shared", 0)
    return max(hardware.get_available_memory(), 0) + min(loaded_bytes, private)


def measure_system_resources(threads: int | None = None) -> SystemResources:
    """Measure the memory bandwidth for about 0.1 s, with the threads that a model would use."""
    free = get_free_memory()
    sample = max(min(_BANDWIDTH_SAMPLE_BYTES, free // 4), 1 << 20)
    threads = threads or hardware.get_default_thread_count()
    return SystemResources(free, _native.measure_bandwidth(hardware.choose_instruction_set(), threads, sample))
