"""The events that the engine thread sends to its owner, and the events of a request to any provider."""

import threading
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from parlour.settings import LoadOptions
from parlour.utils.errors import format_error
from parlour_engine.errors import EngineError
from parlour_engine.generation.events import Event


class ModelUnavailableError(EngineError):
    """A request has no model to run on, because of `cause`."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(format_error(cause))
        self.cause = cause


class ModelRole(Enum):
    """What a model is loaded for. A chat model's file can also be loaded for embedding."""

    CHAT = auto()
    EMBEDDING = auto()
    SPEECH = auto()


@dataclass(frozen=True)
class LoadRequest:
    """One attempt to load a model. Setting `cancel` aborts it."""

    path: Path
    options: LoadOptions
    use_disk_cache: bool = False
    is_implicit: bool = False
    """A request named this model, and nobody called `load`. Unless it is in memory, a `LoadProgress` of 0 is first."""
    role: ModelRole = ModelRole.CHAT
    cancel: threading.Event = field(default_factory=threading.Event)

    def is_equivalent(self, other: LoadRequest) -> bool:
        """Whether both would produce the same model from one file."""
        return (self.options, self.use_disk_cache, self.role) == (other.options, other.use_disk_cache, other.role)


@dataclass(frozen=True)
class LoadProgress:
    """`fraction` of the model is in memory."""

    load: LoadRequest
    fraction: float


@dataclass(frozen=True)
class ModelLoaded:
    """The model is ready, and is the current one."""

    load: LoadRequest
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class ModelLoadFailed:
    """The previous model may have been unloaded. `reason` is None if the load was cancelled."""

    load: LoadRequest
    reason: str | None
    error: Exception


@dataclass(frozen=True)
class CacheMeasured:
    """The size of the disk cache."""

    size_bytes: int


@dataclass(frozen=True)
class EngineErrorEvent:
    """Work that has no event of its own failed."""

    reason: str


@dataclass(frozen=True)
class RequestStarted:
    """The model accepted the request, without the oldest `dropped_messages`. The engine's events follow."""

    model_name: str
    model_id: str
    """`str` of the model's path or of its `RemoteModel`, as a chat stores it."""
    dropped_messages: int
    prompt_tokens: int
    context_length: int


@dataclass(frozen=True)
class RequestRejected:
    """The request never started, and no event follows. `error` is `Cancelled` if it was cancelled."""

    error: Exception


type LoadEvent = LoadProgress | ModelLoaded | ModelLoadFailed
type EngineEvent = LoadEvent | CacheMeasured | EngineErrorEvent
type GenerationEvent = RequestStarted | RequestRejected | Event
