"""Progress reports for downloads, imports and indexing."""

from collections import deque
from dataclasses import dataclass

_WINDOW_SECONDS = 5.0
_MIN_SAMPLE_SECONDS = 0.5


@dataclass(frozen=True)
class Transfer:
    """The byte counts of a download. `bytes_per_second` is 0 until it is known, and during a stall."""

    done_bytes: int
    total_bytes: int
    bytes_per_second: float = 0

    @property
    def fraction(self) -> float:
        """From 0 to 1."""
        return min(self.done_bytes / self.total_bytes, 1) if self.total_bytes else 0

    @property
    def seconds_left(self) -> float | None:
        """The remaining time at the current rate."""
        return (self.total_bytes - self.done_bytes) / self.bytes_per_second if self.bytes_per_second else None


@dataclass(frozen=True)
class Progress:
    """The name of a stage, and the fraction of it that is done, or None if that is unknown."""

    stage: str
    fraction: float | None
    transfer: Transfer | None = None


class TransferRateEstimator:
    """The mean rate over a sliding window. Bytes from before a download was resumed do not count."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque()

    def add_sample(self, now: float, done_bytes: int) -> float:
        """Record `done_bytes` at the time `now`, in seconds, and return the rate in bytes per second."""
        if self._samples and done_bytes < self._samples[-1][1]:
            self._samples.clear()
        self._samples.append((now, done_bytes))
        while now - self._samples[0][0] > _WINDOW_SECONDS:
            self._samples.popleft()
        first_time, first_bytes = self._samples[0]
        return (done_bytes - first_bytes) / (now - first_time) if now - first_time >= _MIN_SAMPLE_SECONDS else 0
