"""Records from the system's default microphone, into memory only."""

import math
import queue
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

lazy import miniaudio  # type: ignore[import-untyped]

from parlour.utils.tasks import run_in_daemon_thread
from parlour_engine import EngineError

MAX_RECORDING_SECONDS = 30 * 60
"""A recording stops by itself after this time."""
NO_MICROPHONE_ERROR = "No microphone was found. Connect one, or choose one in the system's sound settings."
PERMISSION_ERROR = "Parlour is not allowed to use the microphone. Allow it in the system's privacy settings."
NO_SIGNAL_ERROR = (
    "The microphone gave no sound at all. Check that it is not muted, "
    "and that the system's privacy settings let Parlour use it."
)
DISCONNECTED_ERROR = "The microphone stopped. Check that it is still connected."

_BLOCK_MILLISECONDS = 40
_STALL_TIMEOUT_SECONDS = 5
_METER_DECIBELS = 50

type AudioBlock = Sequence[float]
type Microphone = Callable[[int, Callable[[AudioBlock], None]], AbstractContextManager[object]]
"""While it is open it passes mono samples, at the given rate, to the callback, on any thread."""


@contextmanager
def open_default_microphone(rate: int, on_block: Callable[[AudioBlock], None]) -> Iterator[None]:
    """The `Microphone` that the system's sound settings name."""

    def receive() -> Generator[None, AudioBlock]:
        while True:
            on_block((yield))

    next(receiver := receive())
    # The library's fallback is a null device that records silence.
    backends = [backend for backend in miniaudio.Backend if backend is not miniaudio.Backend.NULL]
    try:
        with miniaudio.CaptureDevice(
            miniaudio.SampleFormat.FLOAT32, 1, rate, _BLOCK_MILLISECONDS, backends=backends, app_name="Parlour"
        ) as device:
            device.start(receiver)
            yield
    except miniaudio.MiniaudioError as error:
        causes = {
            miniaudio.lib.MA_ACCESS_DENIED: PERMISSION_ERROR,
            miniaudio.lib.MA_BUSY: "Another program is using the microphone. Close it, and try again.",
        }
        raise EngineError(causes.get(error.args[-1], NO_MICROPHONE_ERROR)) from error


class Recording:
    """Thread-safe. It records on a thread of its own, so that the microphone closes without delay."""

    def __init__(self, microphone: Microphone) -> None:
        self._microphone = microphone
        self._blocks: queue.SimpleQueue[AudioBlock | Exception | None] = queue.SimpleQueue()
        self._finished = threading.Event()
        self._opened = threading.Event()
        self._error: Exception | None = None
        self._has_signal = False
        self.seconds = 0.0
        self.level = 0.0
        """The peak level of the latest block, from 0 to 1."""

    @property
    def is_finished(self) -> bool:
        """Whether the microphone is closed, or closing."""
        return self._finished.is_set()

    def start(self, rate: int) -> None:
        """Wait until the microphone is open, or raise the reason why it will not."""
        run_in_daemon_thread(lambda: self._record(rate), "parlour-microphone")
        self._opened.wait()
        if self._error:
            raise self._error

    def finish(self) -> None:
        """Close the microphone. What it has recorded can still be read."""
        self._finished.set()

    def read_blocks(self) -> Iterator[AudioBlock]:
        """Yield the audio as it arrives, until the recording is finished. None of it is kept."""
        while (block := self._blocks.get()) is not None:
            if isinstance(block, Exception):
                raise block
            yield block
        # This is how macOS denies access: the microphone opens, and every sample is zero.
        if self.seconds and not self._has_signal:
            raise EngineError(NO_SIGNAL_ERROR)

    def _record(self, rate: int) -> None:
        def on_block(block: AudioBlock) -> None:
            if self.is_finished:
                return
            peak = max(map(abs, block), default=0.0)
            self._has_signal |= peak > 0
            self.level = min(max(1 + 20 * math.log10(peak) / _METER_DECIBELS, 0), 1) if peak > 0 else 0
            self._blocks.put(block)
            self.seconds += len(block) / rate
            if self.seconds >= MAX_RECORDING_SECONDS:
                self.finish()

        try:
            with self._microphone(rate, on_block):
                self._opened.set()
                before = 0.0
                while not self._finished.wait(_STALL_TIMEOUT_SECONDS):
                    if self.seconds == before:
                        raise EngineError(DISCONNECTED_ERROR)
                    before = self.seconds
        except Exception as error:
            if not self._opened.is_set():
                self._error = error
            self._blocks.put(error)
        self.finish()
        self._opened.set()
        self._blocks.put(None)
