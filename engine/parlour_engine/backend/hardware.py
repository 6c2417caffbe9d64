"""What this computer offers the engine: an instruction set, cores and memory."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from parlour_engine import _native
from parlour_engine.errors import EngineError

CPU_DIRECTORY = Path("/sys/devices/system/cpu")
CGROUP_DIRECTORY = Path("/sys/fs/cgroup")


def choose_instruction_set() -> str:
    """The one that PARLOUR_CPU names, or else the fastest that this CPU has."""
    usable = _native.instruction_sets()
    chosen = os.environ.get("PARLOUR_CPU", "").strip().lower() or usable[0]
    if chosen not in usable:
        raise EngineError(f"PARLOUR_CPU is {chosen!r}, which this CPU cannot run. Use one of: {', '.join(usable)}.")
    return chosen


def get_default_thread_count() -> int:
    """One for each physical core that this process may use. A second thread on a core only competes with the first."""
    cores = psutil.cpu_count(logical=False) or 1
    if sys.platform == "linux":
        allowed = os.sched_getaffinity(0)
        cores = len({_read(CPU_DIRECTORY / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in allowed})
    match _read(CGROUP_DIRECTORY / "cpu.max").split():
        case [quota, period] if quota.isdigit():
            return min(cores, math.ceil(int(quota) / int(period)))
    return cores


def get_available_memory() -> int:
    """Bytes that can be taken without swapping or passing a container's limit."""
    available: int = psutil.virtual_memory().available
    limit = _read(CGROUP_DIRECTORY / "memory.max")
    return min(available, int(limit) - psutil.Process().memory_info().rss) if limit.isdigit() else available


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text().strip()
    return ""
