"""Decides whether a model fits in RAM beside those that are loaded."""

from collections.abc import Iterable
from dataclasses import dataclass

from parlour.library.memory_estimate import get_free_memory
from parlour_engine.backend.kv_layout import count_pages
from parlour_engine.errors import ContextTooLarge
from parlour_engine.loader.memory import WORKING_BYTES
from parlour_engine.loader.model_info import ModelFileInfo

_USABLE_FRACTION = 0.9
"""The rest covers the estimates' error, and the application's own memory."""


@dataclass(frozen=True)
class Footprint:
    """What determines a model's memory. A `context_length` of None is the engine's default."""

    info: ModelFileInfo
    context_length: int | None


class MemoryBudget:
    """The RAM that would be available with none of the `loaded` models in it. None is a model of unknown size."""

    def __init__(self, loaded: Iterable[Footprint | None]) -> None:
        known = [footprint for footprint in loaded if footprint]
        self._total_bytes = get_free_memory(sum(each.info.memory_bytes(each.context_length or 0) for each in known))

    def can_fit(self, added: Footprint | None, kept: Iterable[Footprint | None]) -> bool:
        """Whether `added` fits beside `kept` with every KV cache full, at the context length it would get alone."""
        remaining_bytes = int(self._total_bytes * _USABLE_FRACTION)
        try:
            for footprint in kept:
                if footprint is None:
                    return False
                remaining_bytes -= self._estimate_peak_bytes(footprint)
            if added is None or self._estimate_peak_bytes(added) + WORKING_BYTES > remaining_bytes:
                return False
        except ContextTooLarge:
            return False
        get_default = added.info.default_context
        return added.context_length is not None or get_default(remaining_bytes) == get_default(self._total_bytes)

    def _estimate_peak_bytes(self, footprint: Footprint) -> int:
        """A KV cache is committed as it fills, and can hold several contexts, so free memory does not reflect it."""
        info = footprint.info
        plan = info.plan_memory(footprint.context_length, self._total_bytes)
        context_count = plan.capacity.pages / count_pages(plan.context_length)
        fixed_bytes = info.memory_bytes(0)
        return fixed_bytes + int(context_count * (info.memory_bytes(plan.context_length) - fixed_bytes))
