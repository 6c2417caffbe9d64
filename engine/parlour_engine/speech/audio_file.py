"""Reads a sound file a block at a time, as mono at the model's rate."""

import os
from collections.abc import Iterator
from pathlib import Path

import miniaudio  # type: ignore[import-untyped]
import numpy as np
import soundfile  # type: ignore[import-untyped]
import soxr  # type: ignore[import-untyped]

from parlour_engine.errors import EngineError
from parlour_engine.program.ops import Floats
from parlour_engine.speech.features import SAMPLE_RATE
from parlour_engine.speech.stated_length import goes_on, is_cut_off

RATES = range(1_000, 768_001)

_BLOCK_SAMPLES = 1 << 15
_MP3_BLOCK_FRAMES = 1 << 13
_UNKNOWN_LENGTH = 2**63 - 1
_SLACK_SECONDS = 0.25
_LOUDEST = 1e10
_LIBRARY_ERRORS = (soundfile.SoundFileError, miniaudio.MiniaudioError)
_DAMAGED = "is damaged or cut off"
_GOES_ON = "is longer than its header says, as joined files and unfinished recordings are"


class _ForwardOnly(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Otherwise the library seeks after each read, which is slow in a compressed file."""
        return False


class AudioFile:
    """WAV, FLAC, Ogg (Vorbis or Opus) or MP3, known by its content. `seconds` is None if the file does not say."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        if not os.path.isfile(path):  # noqa: PTH113  (never raises)
            raise EngineError(f"There is no sound file {path}. Check the path.")
        try:
            with self.path.open("rb") as file:  # first, since the libraries would not say why they cannot
                self._sound = _ForwardOnly(os.fsencode(path) if os.name == "posix" else os.fspath(path))
                self._goes_on = goes_on(file, self._sound.format, self._sound.extra_info)
            # Where an MP3 does not state its length, libsndfile guesses one and drops what lies beyond it.
            self._mp3 = str(self.path.absolute()) if self._sound.format == "MP3" else None
            frames = miniaudio.mp3_get_file_info(self._mp3).num_frames if self._mp3 else self._sound.frames
        except OSError as error:
            raise EngineError(f"Cannot read {path}: {error.strerror}.") from error
        except UnicodeError as error:
            raise EngineError(f"The name of {path} is not valid text. Rename the file.") from error
        except (*_LIBRARY_ERRORS, TypeError) as error:  # a TypeError asks for the layout of a .raw file
            raise EngineError(
                f"{self.path.name} is damaged, or is not a kind of sound file that Parlour reads. "
                "Use WAV, FLAC, Ogg or MP3."
            ) from error
        self._rate: int = self._sound.samplerate
        if self._rate not in RATES:
            self.close()
            raise EngineError(
                f"{self.path.name} has {self._rate:,} samples a second. Parlour reads {RATES[0]:,} to {RATES[-1]:,}."
            )
        self.seconds: float | None = frames / self._rate if 0 < frames < _UNKNOWN_LENGTH else None

    def blocks(self) -> Iterator[Floats]:
        """The sound, once. If the file turns out to be damaged, an error follows what could be read."""
        resampler = soxr.ResampleStream(self._rate, SAMPLE_RATE, 1)
        done = 0
        try:
            for block in self._decode():
                if not (np.abs(block) < _LOUDEST).all():
                    raise self._partly_read(_DAMAGED, done)
                done += len(block)
                yield resampler.resample_chunk(block.mean(axis=1))
        except _LIBRARY_ERRORS as error:
            raise self._partly_read(_DAMAGED, done) from error
        yield resampler.resample_chunk(np.empty(0, np.float32), last=True)
        if self._goes_on:
            raise self._partly_read(_GOES_ON, done)
        if is_cut_off(self._sound.extra_info) or done / self._rate + _SLACK_SECONDS < (self.seconds or 0):
            raise self._partly_read(_DAMAGED, done)

    def fraction_at(self, seconds: float) -> float | None:
        """How much of the file lies before that time, if its length is known."""
        return min(seconds / self.seconds, 1) if self.seconds else None

    def close(self) -> None:
        """Let go of the file."""
        self._sound.close()

    def _decode(self) -> Iterator[Floats]:
        """Blocks of [frames, channels]."""
        channels = self._sound.channels
        if self._mp3:
            layout = miniaudio.SampleFormat.FLOAT32, channels, self._rate
            for samples in miniaudio.stream_file(self._mp3, *layout, _MP3_BLOCK_FRAMES):
                yield np.asarray(samples, np.float32).reshape(-1, channels)
        else:
            # Asking for more than there is would run into any tag at the end of a FLAC.
            left, maximum = self._sound.frames, _BLOCK_SAMPLES // channels
            while len(block := self._sound.read(min(left, maximum), "float32", always_2d=True)):
                left -= len(block)
                yield block

    def _partly_read(self, cause: str, frames: int) -> EngineError:
        minutes, seconds = divmod(frames // self._rate, 60)
        return EngineError(f"{self.path.name} {cause}. Only {minutes}:{seconds:02} of it could be read.")
