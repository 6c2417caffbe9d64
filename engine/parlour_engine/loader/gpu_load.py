"""Loads as much of a model on the GPU as was asked for and fits."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace

from parlour_engine.backend.devices import find_gpu
from parlour_engine.backend.gpu import GpuBackend
from parlour_engine.backend.kv_layout import BlockCounts
from parlour_engine.errors import EngineError, GpuError, OutOfGpuMemory
from parlour_engine.loader.memory import MemoryPlan, plan_capacity
from parlour_engine.loader.model_info import ModelFileInfo
from parlour_engine.loader.offload import OffloadPlan, OffloadPlanner
from parlour_engine.options import GpuLayers

DEFAULT_GPU_LAYERS: GpuLayers = 0
"""What `gpu_layers=None` means. It stays 0, and not "auto", until the kernels have run on a GPU."""
MIN_GPU_CONTEXT = 4096
"""A default context is halved down to this before a layer is left on the CPU."""


class GpuUnavailableError(EngineError):
    """Why a model runs on the CPU."""


@dataclass(frozen=True)
class OffloadOptions:
    """What was asked for. With `experts_in_ram` None, they stay there if the layers would not fit with them."""

    gpu_layers: GpuLayers | None
    experts_in_ram: bool | None
    context_length: int | None

    @property
    def layers(self) -> GpuLayers:
        """With the default filled in."""
        return DEFAULT_GPU_LAYERS if self.gpu_layers is None else self.gpu_layers


@dataclass(frozen=True)
class LoadedGpuBackend:
    """A backend that has its weights on the GPU."""

    backend: GpuBackend
    memory: MemoryPlan
    split: OffloadPlan
    notice: str | None


def load_on_gpu(
    offload_options: OffloadOptions,
    planner: OffloadPlanner,
    survey: ModelFileInfo,
    available: int,
    make_backend: Callable[[tuple[bool, ...]], GpuBackend],
    progress: Callable[[float], None],
) -> LoadedGpuBackend:
    """Raises NoGpu if not even one layer can go there."""
    try:
        device = find_gpu()
    except EngineError as reason:
        raise GpuUnavailableError(str(reason)) from reason
    requested = planner.layers if offload_options.layers == "auto" else min(offload_options.layers, planner.layers)

    def fits(experts_in_ram: bool, context_length: int) -> bool:
        return planner.split(requested, experts_in_ram).gpu_bytes(context_length) <= device.free_bytes

    experts_in_ram = offload_options.experts_in_ram
    if experts_in_ram is None:
        experts_in_ram = not fits(False, offload_options.context_length or MIN_GPU_CONTEXT)
    length = offload_options.context_length or survey.without(planner.split(requested, experts_in_ram)).default_context(
        available
    )
    length = min(length, survey.max_context_length or length)
    while not offload_options.context_length and length > MIN_GPU_CONTEXT and not fits(experts_in_ram, length):
        length = max(length // 2, MIN_GPU_CONTEXT)

    layers = min(requested, planner.count_fitting_layers(experts_in_ram, length, device.free_bytes))
    expected = layers if offload_options.layers == "auto" else requested
    free_bytes = device.free_bytes
    while layers > 0:
        split = planner.split(layers, experts_in_ram)
        memory = survey.without(split).plan_memory(length, available)
        fitting = plan_capacity(split.sizes, length, free_bytes - split.fixed_bytes)
        limits = zip(memory.capacity, fitting, split.sizes.block_bytes, strict=True)
        memory = replace(
            memory, capacity=BlockCounts(*(min(own, maximum) if size else own for own, maximum, size in limits))
        )
        try:
            backend = _load(make_backend(split.placement), memory, split.file_bytes / survey.weight_bytes, progress)
        except OutOfGpuMemory:
            layers, free_bytes = layers - max(layers // 8, 1), 0
            continue
        except GpuError as error:
            raise GpuUnavailableError(str(error)) from error
        notice = f"The {device.name} has room for only {layers} of {expected} layers, so the rest run on the CPU."
        return LoadedGpuBackend(backend, memory, split, notice if layers < expected else None)
    raise GpuUnavailableError(f"The {device.name} has too little free memory for even one layer.")


def _load(
    backend: GpuBackend, memory: MemoryPlan, gpu_fraction: float, progress: Callable[[float], None]
) -> GpuBackend:
    with ExitStack() as on_failure:
        on_failure.callback(backend.close)
        backend.set_aside(memory.capacity)
        backend.upload(lambda fraction: progress(gpu_fraction * fraction))
        if memory.repack:
            backend.repack(lambda fraction: progress(gpu_fraction + (1 - gpu_fraction) * fraction), memory.spare_bytes)
        on_failure.pop_all()
    return backend
