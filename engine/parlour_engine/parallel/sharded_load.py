"""Places a model on all ranks. Each plans for its own memory and GPU, and the least roomy sets the context."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace

from parlour_engine.backend.kv_layout import BlockCounts
from parlour_engine.errors import EngineError
from parlour_engine.files.fingerprint import Fingerprint
from parlour_engine.files.gguf_file import GgufFile
from parlour_engine.loader.load import LoadedBackend, LoadPlan, load_backend
from parlour_engine.loader.memory import MemoryPlan
from parlour_engine.parallel import commands
from parlour_engine.parallel.driver import DriverBackend
from parlour_engine.parallel.rank_info import LocalRankInfo
from parlour_engine.parallel.sharding import shard_program
from parlour_engine.parallel.worker_group import WorkerGroup


def load_sharded(
    crew: WorkerGroup,
    seat: LocalRankInfo,
    load_plan: LoadPlan,
    file: GgufFile,
    fingerprint: Fingerprint,
    progress: Callable[[float], None],
) -> LoadedBackend:
    """With its first two arguments bound, a `Placer`."""
    programs = shard_program(load_plan.program, crew.link.size)
    opened = crew.collective_rpc(commands.Open(file.path), lambda: seat.report(file, fingerprint))
    _refuse_difference([each.sizes for each in opened], file)
    # Reading the files through is spared where all ranks have opened the very same ones.
    if len({each.identity for each in opened}) > 1:
        _refuse_difference(crew.collective_rpc(commands.Digest(), fingerprint.digest), file)
    own, *others = (
        replace(
            load_plan,
            program=program,
            survey=load_plan.survey.for_shard(program, load_plan.kv_type),
            threads=load_plan.threads or each.threads,
            available_bytes=each.available_bytes,
        )
        for program, each in zip(programs, opened, strict=True)
    )
    with ExitStack() as on_failure:

        def place_own() -> LoadedBackend:
            loaded = load_backend(own, file, fingerprint, progress)
            on_failure.callback(loaded.backend.close)
            return loaded

        first, *answers = crew.ask([commands.Load(each) for each in others], place_own)
        on_failure.pop_all()
    loaded: LoadedBackend = first
    plans: list[MemoryPlan] = [loaded.memory, *(memory for memory, _ in answers)]
    capacity = BlockCounts(*map(min, *(plan.capacity for plan in plans)))
    memory = MemoryPlan(all(plan.repack for plan in plans), min(plan.context_length for plan in plans), capacity)
    said = enumerate([loaded.notices, *(notices for _, notices in answers)])
    notices = tuple(f"Rank {rank}: {notice}" for rank, each in said for notice in each)
    return replace(loaded, backend=DriverBackend(crew, loaded, capacity), memory=memory, notices=notices)


def _refuse_difference(marks: Sequence[object], file: GgufFile) -> None:
    for rank, mark in enumerate(marks):
        if mark != marks[0]:
            raise EngineError(f"Rank {rank}'s file differs from rank 0's, {file.path}. Give every rank the same file.")
