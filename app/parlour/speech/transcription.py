"""Transcribes a recording or a file. The calls block, and use the engine thread only for the model.

The engine's heavy modules are first imported by the transcription itself, so that the window does not wait for them.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any

lazy import numpy as np

from parlour.engine_thread import EngineThread
from parlour.speech.microphone import Recording
from parlour.speech.models import find_speech_model
from parlour_engine import Cancelled
lazy from parlour_engine.program.ops import Floats
lazy from parlour_engine.speech import SAMPLE_RATE, transcribe
lazy from parlour_engine.speech.audio_file import AudioFile


@dataclass(frozen=True)
class TranscriptSegment:
    """The next text, which may be empty, and the fraction of the audio that is done, if known."""

    text: str
    fraction: float | None


class TranscriptionResult(Enum):
    """The last event of a transcription that did not fail."""

    TRANSCRIBED = auto()
    NO_SPEECH = auto()
    NEEDS_MODEL = auto()


type TranscriptionEvent = TranscriptSegment | TranscriptionResult


def transcribe_file(path: Path, engine: EngineThread, cancel: threading.Event) -> Iterator[TranscriptionEvent]:
    """Transcribe `path` at background priority, since a file can take minutes."""
    with closing(AudioFile(path)) as audio:
        yield from _transcribe(audio.blocks(), audio.fraction_at, engine, cancel, background=True)


def transcribe_recording(
    recording: Recording, engine: EngineThread, cancel: threading.Event
) -> Iterator[TranscriptionEvent]:
    """Start the recording and transcribe it concurrently, so that only its last window is waited for."""
    try:
        recording.start(SAMPLE_RATE)
        blocks = (np.asarray(block, np.float32) for block in recording.read_blocks())
        yield from _transcribe(blocks, lambda _: None, engine, cancel, background=False)
    finally:
        recording.finish()


def _transcribe(
    blocks: Iterable[Floats],
    fraction_at: Callable[[float], float | None],
    engine: EngineThread,
    cancel: threading.Event,
    *,
    background: bool,
) -> Iterator[TranscriptionEvent]:
    def run(work: Callable[..., Any], *arguments: object, **keywords: object) -> Any:
        try:
            return engine.call(partial(work, *arguments, **keywords), background).result()
        except CancelledError:
            raise Cancelled("The engine has stopped.") from None

    path = find_speech_model()
    if path is None:
        yield TranscriptionResult.NEEDS_MODEL
        return
    result = TranscriptionResult.NO_SPEECH
    with engine.lease_speech_model(path, cancel=cancel) as model:
        for segment in transcribe(partial(run, model.hear), blocks, cancel=cancel):
            result = TranscriptionResult.TRANSCRIBED if segment.text else result
            yield TranscriptSegment(segment.text, fraction_at(segment.end))
    yield result
