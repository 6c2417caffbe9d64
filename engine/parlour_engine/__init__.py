"""Parlour's language-model engine: loads a GGUF file and runs it, with no Qt and no app."""

from importlib import import_module
from typing import TYPE_CHECKING

from parlour_engine.errors import Cancelled, ContextOverflow, EngineError
from parlour_engine.generation.events import (
    Event,
    Failed,
    Finished,
    FinishReason,
    Piece,
    PromptProgress,
    Reasoning,
    Scored,
    Summary,
    TokenScore,
    ToolCall,
)
from parlour_engine.generation.request import ChatRequest, CompletionRequest, Message, Priority, Request
from parlour_engine.generation.structured.constraints import Choice, JsonSchema, Regex
from parlour_engine.options import Sampling
from parlour_engine.text.tools import Tool

# These bring in numpy, the tokenizers and the native module, so each is imported when it is first asked for.
if TYPE_CHECKING:
    from parlour_engine.cache.disk_cache import DiskCache
    from parlour_engine.context import Context
    from parlour_engine.generation.reply import Reply
    from parlour_engine.model import Model
    from parlour_engine.text.tokenizer import Tokenizer
else:
    _MODULES = {
        "DiskCache": "cache.disk_cache",
        "Context": "context",
        "Reply": "generation.reply",
        "Model": "model",
        "Tokenizer": "text.tokenizer",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})


__all__ = [
    "Cancelled",
    "ChatRequest",
    "Choice",
    "CompletionRequest",
    "Context",
    "ContextOverflow",
    "DiskCache",
    "EngineError",
    "Event",
    "Failed",
    "FinishReason",
    "Finished",
    "JsonSchema",
    "Message",
    "Model",
    "Piece",
    "Priority",
    "PromptProgress",
    "Reasoning",
    "Regex",
    "Reply",
    "Request",
    "Sampling",
    "Scored",
    "Summary",
    "TokenScore",
    "Tokenizer",
    "Tool",
    "ToolCall",
]
