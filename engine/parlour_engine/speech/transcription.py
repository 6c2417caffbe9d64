"""Turns sound of any length into text, a window at a time."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from parlour_engine.program.ops import Floats
from parlour_engine.speech.features import SAMPLE_RATE
from parlour_engine.speech.model import DecodingResult
from parlour_engine.speech.windows import find_pause, is_steady, windows

_MIN_TO_SPLIT = 6 * SAMPLE_RATE


class Hear(Protocol):
    """`SpeechModel.hear`, or something that has it run on another thread."""

    def __call__(
        self, samples: Floats, language: str | None, likely_language: str | None, cancel: threading.Event | None
    ) -> DecodingResult: ...


@dataclass(frozen=True)
class Segment:
    """The words between two times, in seconds. Where nobody spoke, `text` is empty and `language` is None.

    The text starts with a space if the language puts one between words, so segments are joined with nothing.
    """

    start: float
    end: float
    text: str
    language: str | None


def transcribe(
    hear: Hear, blocks: Iterable[Floats], language: str | None = None, cancel: threading.Event | None = None
) -> Iterator[Segment]:
    """Segments that cover all of the 16 kHz mono `blocks`, each as soon as its sound has come."""
    done, likely = 0, None
    for window in windows(blocks):
        waiting = [window]
        while waiting:
            sound = waiting.pop()
            heard = None if is_steady(sound) else hear(sound, language, likely, cancel)
            if heard and not heard.is_whole and len(sound) >= _MIN_TO_SPLIT:
                # Whatever came after the place where the model lost its way would be missing.
                cut = find_pause(sound, len(sound) // 3, 2 * len(sound) // 3)
                waiting += [sound[cut:], sound[:cut]]
                continue
            times = done / SAMPLE_RATE, (done := done + len(sound)) / SAMPLE_RATE
            if heard and heard.text.strip():
                likely = heard.language
                yield Segment(*times, heard.text, likely)
            else:
                yield Segment(*times, "", None)
