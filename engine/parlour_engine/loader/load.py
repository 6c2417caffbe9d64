"""Gives a planned program its backend and its memory: on the GPU as far as that was asked for and fits, else in RAM."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from parlour_engine.backend import hardware
from parlour_engine.backend.cpu import Backend
from parlour_engine.backend.gpu import GpuBackend
from parlour_engine.files.fingerprint import Fingerprint
from parlour_engine.files.gguf_file import GgufFile
from parlour_engine.loader.gpu_load import GpuUnavailableError, OffloadOptions, load_on_gpu
from parlour_engine.loader.memory import MemoryPlan
from parlour_engine.loader.model_info import ModelFileInfo
from parlour_engine.loader.offload import OffloadPlanner
from parlour_engine.program.ops import Program


@dataclass(frozen=True)
class LoadPlan:
    """What is to be placed, and how. None leaves the choice to this computer."""

    program: Program
    survey: ModelFileInfo
    offload_options: OffloadOptions
    kv_type: str
    threads: int | None
    available_bytes: int | None = None


@dataclass(frozen=True)
class LoadedBackend:
    """A backend that is ready for its first step. The other fields are as in `Model`."""

    backend: Backend
    memory: MemoryPlan
    notices: tuple[str, ...]
    cpu_reason: str | None = None
    gpu_layers: int = 0
    experts_in_ram: bool = False


BackendLoader = Callable[[LoadPlan, GgufFile, Fingerprint, Callable[[float], None]], LoadedBackend]


def load_backend(
    load_plan: LoadPlan, file: GgufFile, fingerprint: Fingerprint, progress: Callable[[float], None]
) -> LoadedBackend:
    """In this process."""
    offload_options, threads = load_plan.offload_options, load_plan.threads or hardware.get_default_thread_count()
    available = hardware.get_available_memory() if load_plan.available_bytes is None else load_plan.available_bytes
    arguments = (
        load_plan.program,
        file.parts,
        hardware.choose_instruction_set(),
        threads,
        load_plan.kv_type,
        fingerprint.check,
    )
    offloaded, cpu_reason = None, "GPU offload is off."
    if offload_options.layers:
        try:
            planner = OffloadPlanner(file, load_plan.program, load_plan.kv_type)
            offloaded = load_on_gpu(
                offload_options, planner, load_plan.survey, available, lambda ops: GpuBackend(ops, *arguments), progress
            )
        except GpuUnavailableError as reason:
            cpu_reason = str(reason)
    with ExitStack() as on_failure:
        backend = offloaded.backend if offloaded else Backend(*arguments)
        on_failure.callback(backend.close)
        fingerprint.check_names()
        memory = (
            offloaded.memory if offloaded else load_plan.survey.plan_memory(offload_options.context_length, available)
        )
        if memory.repack and not offloaded:
            backend.repack(progress, memory.spare_bytes)
        on_failure.pop_all()
    if offloaded:
        notices = (offloaded.notice,) if offloaded.notice else ()
        return LoadedBackend(backend, memory, notices, None, offloaded.split.layers, offloaded.split.experts_in_ram)
    return LoadedBackend(
        backend, memory, (f"{cpu_reason} The model runs on the CPU.",) if offload_options.gpu_layers else (), cpu_reason
    )
