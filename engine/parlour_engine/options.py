"""Options for loading and sampling. This imports nothing heavy, so settings can name them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from parlour_engine.errors import EngineError, check_range

GpuLayers = int | Literal["auto"]

MAX_COUNT = 2**31 - 1
_RANGES: Mapping[str, tuple[float, float]] = {
    "temperature": (0.0, 1000.0),
    "top_k": (0, MAX_COUNT),
    "top_p": (0.0, 1.0),
    "min_p": (0.0, 1.0),
    "repetition_penalty": (0.01, 100.0),
    "presence_penalty": (-100.0, 100.0),
    "frequency_penalty": (-100.0, 100.0),
    "penalty_window": (0, MAX_COUNT),
}


@dataclass(frozen=True)
class Sampling:
    """How the next token is chosen. A temperature of 0 always takes the most probable."""

    temperature: float = 0.7
    top_k: int = 40
    """0 keeps every token."""
    top_p: float = 0.95
    min_p: float = 0.05
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    penalty_window: int = 64
    """How many of the latest tokens the three penalties look at."""
    seed: int | None = None
    """None draws a fresh seed for each reply."""

    def __post_init__(self) -> None:
        for name, (minimum, maximum) in _RANGES.items():
            check_range(name, getattr(self, name), minimum, maximum)
        if not isinstance(self.seed, int | None):
            raise EngineError(f"seed must be a whole number, not {self.seed!r}.")
