"""What rank 0 tells the other ranks to do. All but `Step` and `Unload` are answered, with a result or an error."""

from dataclasses import dataclass
from pathlib import Path

from parlour_engine.backend.batch import SequenceInput
from parlour_engine.backend.kv_layout import BlockCounts
from parlour_engine.loader.load import LoadPlan


@dataclass(frozen=True)
class Open:
    """Open the rank's copy of the model. Answered with `Opened`."""

    path: Path


@dataclass(frozen=True)
class Digest:
    """Answered with a hash of the open files."""


@dataclass(frozen=True)
class Load:
    """Take a share. Answered with its memory plan and its notices."""

    load_plan: LoadPlan


@dataclass(frozen=True)
class Lock:
    """As `Backend.lock_weights`."""


@dataclass(frozen=True)
class Unload:
    """Let go of the model."""


@dataclass(frozen=True)
class NewPool:
    """Make a pool, which later orders name by its number."""

    pool: int
    capacity: BlockCounts | None
    """None for the one that the rank planned, which a GPU has set aside."""


@dataclass(frozen=True)
class Copy:
    """As `PagePool.copy`."""

    pool: int
    arguments: tuple[int, int, int, int]


@dataclass(frozen=True)
class Trim:
    """As `PagePool.trim`."""

    pool: int
    arguments: tuple[int, int, int]


@dataclass(frozen=True)
class DropPool:
    """Rank 0 has no more use for a pool."""

    pool: int


PoolChange = NewPool | Copy | Trim | DropPool


@dataclass(frozen=True)
class Step:
    """Make the changes, which waited for a step so as to cost no message of their own, and then take it."""

    changes: list[PoolChange]
    pool: int
    runs: list[SequenceInput]


Question = Open | Digest | Load | Lock
