"""The interface to a model, be it on this computer or on a server."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from parlour.engine_thread.events import GenerationEvent
from parlour.providers.remote.records import RemoteModel
from parlour.utils.tasks import RequestHandle
from parlour_engine.generation.request import ChatRequest
from parlour_engine.options import Sampling

type ModelRef = Path | RemoteModel | None
"""None is whichever local model is loaded."""
type SamplingOverrides = Mapping[str, float]
"""The fields of `Sampling` that the user set. The model's file, or its server, supplies the others."""


@dataclass(frozen=True)
class ModelCapabilities:
    """A model's defaults and switches, and where it runs."""

    sampling: Sampling = field(default_factory=Sampling)
    has_thinking_switch: bool = False
    thinks_by_default: bool = False
    device: str = ""
    placement: str = ""
    """The device, layers and memory of the last load, or why it was on the CPU."""

    def supports_thinking(self, enabled: bool) -> bool:
        """Whether the model can reply with reasoning on or off, as `enabled` says."""
        return self.has_thinking_switch or enabled == self.thinks_by_default


@dataclass(frozen=True)
class ModelInfo:
    """What a caller needs to build a prompt. `count_tokens` may be called from any thread."""

    context_length: int
    count_tokens: Callable[[str], int]
    capabilities: ModelCapabilities = field(default_factory=ModelCapabilities)


class ChatProvider[Reference](Protocol):
    """Generates replies with the models that a `Reference` names. Its methods return at once."""

    def get_model_info(self, model: Reference) -> Future[ModelInfo]:
        """Describe `model`, loading it if necessary."""

    def generate(
        self,
        model: Reference,
        request: ChatRequest,
        sampling: SamplingOverrides,
        on_event: Callable[[GenerationEvent], None],
    ) -> RequestHandle:
        """Start a reply. `sampling`, over the model's defaults, replaces `request.sampling`.

        `on_event` is called on another thread. The last event is `RequestRejected`, `Finished` or `Failed`.
        """
