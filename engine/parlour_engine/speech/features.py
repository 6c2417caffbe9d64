"""The log-mel spectrogram that Whisper was trained on."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from parlour_engine.families.whisper import SOURCE_POSITIONS
from parlour_engine.program.ops import Floats

SAMPLE_RATE = 16_000
HOP = 160
"""Samples from one frame to the next."""
WINDOW_FRAMES = 2 * SOURCE_POSITIONS
WINDOW_SAMPLES = WINDOW_FRAMES * HOP

_FRAME = 400
_HANN = np.hanning(_FRAME + 1)[:-1].astype(np.float32)
_MIN_POWER = 1e-10
_DECADES = 8
# Slaney's mel scale is linear below the knee and logarithmic above it.
_KNEE_HERTZ = 1000
_KNEE_MELS = 15
_MELS_PER_LOG = 27 / np.log(6.4)


def log_mel(samples: Floats, bins: int) -> Floats:
    """[WINDOW_FRAMES, bins] for at most `WINDOW_SAMPLES` samples, which silence follows."""
    padded = np.pad(np.pad(samples, (0, WINDOW_SAMPLES - len(samples))), _FRAME // 2, mode="reflect")
    sounding = min((len(samples) + _FRAME // 2) // HOP + 1, WINDOW_FRAMES)
    spectrum = np.fft.rfft(sliding_window_view(padded, _FRAME)[::HOP][:sounding] * _HANN)
    power = (np.square(spectrum.real) + np.square(spectrum.imag)).T.copy()
    mel = np.zeros((bins, WINDOW_FRAMES), np.float32)
    # The filters are narrow, so this is quicker than a matrix product, and wakes no BLAS threads.
    for row, (first, weights) in zip(mel, _filters(bins), strict=True):
        row[:sounding] = (power[first : first + len(weights)] * weights).sum(axis=0)
    level = np.log10(np.maximum(mel, _MIN_POWER))
    return np.ascontiguousarray((np.maximum(level, level.max() - _DECADES).T + 4) / 4, np.float32)


@cache
def _filters(bins: int) -> list[tuple[int, Floats]]:
    """Triangles of equal area, each as its first frequency's index and a column of weights."""
    mels = np.linspace(0, _KNEE_MELS + np.log(SAMPLE_RATE / 2 / _KNEE_HERTZ) * _MELS_PER_LOG, bins + 2)
    corners = _KNEE_HERTZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, np.exp((mels - _KNEE_MELS) / _MELS_PER_LOG))
    hertz = np.fft.rfftfreq(_FRAME, 1 / SAMPLE_RATE)
    filters = []
    for low, middle, high in sliding_window_view(corners, 3):
        weights = np.interp(hertz, (low, middle, high), (0, 2 / (high - low), 0)).astype(np.float32)
        filters.append((int(np.argmax(weights > 0)), weights[weights > 0, None]))
    return filters
