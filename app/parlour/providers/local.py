"""Generates replies on this computer, on the engine thread."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any

from parlour.engine_thread import EngineThread
from parlour.engine_thread.events import GenerationEvent
from parlour.providers.base import ModelCapabilities, ModelInfo, SamplingOverrides
from parlour.utils.tasks import RequestHandle
from parlour_engine.generation.request import ChatRequest
lazy from parlour_engine import Model


class LocalChatProvider:
    """The `ChatProvider` for a model's path, or for None, which is the current model."""

    def __init__(self, engine: EngineThread) -> None:
        self._engine = engine

    def get_model_info(self, model: Path | None) -> Future[ModelInfo]:
        """Describe `model`, loading it if necessary."""
        return self._engine.call_with_model(_read_model_info, model)

    def generate(
        self,
        model: Path | None,
        request: ChatRequest,
        sampling: SamplingOverrides,
        on_event: Callable[[GenerationEvent], None],
    ) -> RequestHandle:
        """Queue `request`. The engine thread passes it to `Model.submit`, and then calls `Model.step` until it ends."""
        overrides: dict[str, Any] = dict(sampling)
        return self._engine.submit(
            lambda loaded: replace(request, sampling=replace(loaded.sampling, **overrides)), on_event, model
        )


def read_capabilities(model: Model) -> ModelCapabilities:
    """Describe a loaded model. Call it on the engine thread."""
    template = model.template
    device = f"GPU {model.gpu_layers}/{model.layers}" if model.gpu_layers else "CPU"
    return ModelCapabilities(
        model.sampling, template.has_thinking_switch, template.thinks_by_default, device, model.placement
    )


def _read_model_info(model: Model) -> ModelInfo:
    tokenizer = model.tokenizer
    return ModelInfo(model.context_length, lambda text: len(tokenizer.encode_plain(text)), read_capabilities(model))
