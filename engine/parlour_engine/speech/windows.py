"""Cuts sound of any length into stretches that the model can hear. Cuts fall in pauses and nothing overlaps."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from parlour_engine.errors import Cancelled, EngineError
from parlour_engine.program.ops import Floats
from parlour_engine.speech.features import HOP, SAMPLE_RATE, WINDOW_SAMPLES

_MIN_WINDOW = 18 * SAMPLE_RATE
_PAUSE_FRAMES = (5, 15, 35)
"""A cut is judged by the quiet over each of these spans: best between sentences, else between words."""
_SYLLABLE_FRAMES = 8
_FAINTEST = 1e-9
"""The power of one step of a 16-bit sample."""
_MIN_SWELL = 2.0
"""Speech is at times this many times as powerful as its background. Hiss and hum are steadier."""


def windows(blocks: Iterable[Floats]) -> Iterator[Floats]:
    """Every sample once, in order. If `blocks` fails, what it had given still comes before the error."""
    held: list[Floats] = []
    count = 0
    failure = None
    try:
        for block in blocks:
            held.append(block)
            count += len(block)
            while count > WINDOW_SAMPLES:
                sound = np.concatenate(held) if len(held) > 1 else held[0]
                cut = find_pause(sound[:WINDOW_SAMPLES], _MIN_WINDOW, WINDOW_SAMPLES)
                held, count = [sound[cut:]], count - cut
                yield sound[:cut]
    except Cancelled:
        raise
    except EngineError as error:
        failure = error
    if count:
        yield np.concatenate(held)
    if failure:
        raise failure


def find_pause(sound: Floats, first: int, end: int) -> int:
    """The middle of the best pause between those samples, and the latest of equally good ones."""
    power, widest = _power(sound[first:end]), max(_PAUSE_FRAMES)
    spans = sliding_window_view(power, widest)
    loudness = sum(
        np.log(spans[:, (widest - span) // 2 : (widest + span) // 2].mean(axis=1) + _FAINTEST) for span in _PAUSE_FRAMES
    )
    return first + (len(power) - widest // 2 - 1 - int(np.argmin(np.flip(loudness)))) * HOP


def is_steady(sound: Floats) -> bool:
    """Whether nothing in the sound rises and falls as a syllable does, so that nobody can be speaking."""
    if len(sound) < _SYLLABLE_FRAMES * HOP:
        return True
    power = sliding_window_view(_power(sound), _SYLLABLE_FRAMES).mean(axis=1)
    return bool(power.max() < _MIN_SWELL * (power.min() + _FAINTEST))


def _power(sound: Floats) -> Floats:
    """Of each 10 ms. Taking differences keeps an offset or a rumble from counting as sound."""
    frames = sound[: len(sound) // HOP * HOP].reshape(-1, HOP)
    power: Floats = np.square(np.diff(frames)).mean(axis=1)
    return power
