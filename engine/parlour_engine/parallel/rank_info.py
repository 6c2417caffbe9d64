"""A rank's part of the computer that it runs on, which other ranks may be using too."""

import os
import sys
from dataclasses import dataclass
from importlib.metadata import distributions

from parlour_engine.backend import hardware
from parlour_engine.errors import EngineError
from parlour_engine.files.fingerprint import Fingerprint
from parlour_engine.files.gguf_file import GgufFile
from parlour_engine.parallel.communicator import Communicator

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Opened:
    """A rank's files, and what it can give the model. Ranks with one `identity` have opened the very same files."""

    identity: tuple[str, str]
    sizes: list[int]
    threads: int
    available_bytes: int


@dataclass(frozen=True)
class LocalRankInfo:
    """`neighbours` counts the ranks on this computer, with this one."""

    host: str
    neighbours: int
    threads: int

    @classmethod
    def take(cls, link: Communicator) -> "LocalRankInfo":
        """All ranks call this together. Those that see the same cores divide them, and take a GPU each."""
        cores = link.host, os.sched_getaffinity(0) if sys.platform == "linux" else None
        gpus = link.host, os.environ.get(VISIBLE_GPUS)
        version = next((installed.version for installed in distributions(name="parlour")), "from its source")
        hosts, all_cores, all_gpus, versions = zip(*link.introduce((link.host, cores, gpus, version)), strict=True)
        if len(set(versions)) > 1:
            raise EngineError(f"The ranks run Parlour {', '.join(versions)}. Install one version on every computer.")
        if all_gpus.count(gpus) > 1:
            os.environ[VISIBLE_GPUS] = select_rank_gpu(gpus[1], all_gpus[: link.rank].count(gpus))
        return cls(
            link.host, hosts.count(link.host), max(hardware.get_default_thread_count() // all_cores.count(cores), 1)
        )

    def report(self, file: GgufFile, fingerprint: Fingerprint) -> Opened:
        """Made before any rank takes memory for its share."""
        sizes = [part.stat().st_size for part in file.parts]
        return Opened(
            (self.host, fingerprint.stamp), sizes, self.threads, hardware.get_available_memory() // self.neighbours
        )


def select_rank_gpu(visible: str | None, number: int) -> str:
    """The setting that shows CUDA only that one of the visible GPUs, or none if there are not so many."""
    return str(number) if visible is None else "".join(visible.split(",")[number : number + 1])
