"""A loaded Whisper model, which hears up to 30 seconds at a time."""

import os
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from parlour_engine.backend import hardware
from parlour_engine.backend.batch import NOT_FINITE, SequenceInput
from parlour_engine.backend.cpu import Backend
from parlour_engine.backend.kv_layout import BlockCounts, count_pages
from parlour_engine.errors import Cancelled, EngineError, check_range
from parlour_engine.families.registry import build_encoder_program, build_program
from parlour_engine.families.whisper import SOURCE_POSITIONS
from parlour_engine.files.fingerprint import Fingerprint
from parlour_engine.files.gguf_file import GgufFile
from parlour_engine.model import MAX_THREADS
from parlour_engine.options import Sampling
from parlour_engine.program.ops import Floats, Program
from parlour_engine.program.planning import plan
from parlour_engine.speech.features import WINDOW_FRAMES, WINDOW_SAMPLES, log_mel
from parlour_engine.speech.tokens import SpeechTokens
from parlour_engine.text.tokenizer import Tokenizer

_GREEDY = Sampling(temperature=0, seed=0)
_SOURCE_PAGES = range(count_pages(SOURCE_POSITIONS))
_SURE_OF_LANGUAGE = 0.9
_NO_SPEECH = 0.6
_MIN_CONFIDENCE = -0.8
"""Words are dropped only if the model both expects no speech and is unsure of them."""
_JUDGED_TOKENS = 32
_LOOP_TOKENS = 48
_LOOP_TURNS = 4


@dataclass(frozen=True)
class DecodingResult:
    """What the model made of one stretch of sound. It has no tokens if nobody spoke."""

    tokens: tuple[int, ...]
    text: str
    language: str
    is_whole: bool = True
    """False if the model ran out of room or began to repeat itself. The repeats are left out."""


class SpeechModel:
    """One thread at a time may use it. Close it to give back its memory."""

    def __init__(self, path: str | os.PathLike[str], *, threads: int | None = None) -> None:
        threads = hardware.get_default_thread_count() if threads is None else threads
        check_range("threads", threads, 1, MAX_THREADS)
        file = GgufFile.open(path)
        config, writing = build_program(file)
        listening = build_encoder_program(file, config)
        if listening is None:
            raise EngineError(f"{file.path.stem} is not a speech model. Choose a Whisper model.")
        self.name = file.path.stem
        self._tokenizer = Tokenizer.from_metadata(file.metadata)
        if self._tokenizer.vocabulary_size != config.vocabulary:
            raise file.metadata.invalid("tokenizer.ggml.tokens", f"{config.vocabulary:,} long, like the embeddings")
        self._tokens = SpeechTokens(config, self._tokenizer)
        self.languages = tuple(self._tokens.languages)
        self._mel_bins = config.size("encoder.mel_bins")
        self._context = config.trained_context
        self._own_pages = range(len(_SOURCE_PAGES), len(_SOURCE_PAGES) + count_pages(self._context))
        self._logits = np.empty(config.vocabulary, np.float32)
        with ExitStack() as stack:
            fingerprint = stack.enter_context(closing(Fingerprint(*file.parts)))

            def load(program: Program) -> Backend:
                backend = Backend(
                    plan(program), file.parts, hardware.choose_instruction_set(), threads, check_file=fingerprint.check
                )
                stack.callback(backend.close)
                backend.repack(lambda _: None)
                return backend

            self.encoder, self.decoder = load(listening), load(writing)
            self._pool = self.decoder.new_pool(BlockCounts(max(count_pages(WINDOW_FRAMES), self._own_pages.stop)))
            self._resources = stack.pop_all()

    def close(self) -> None:
        """Give back the weights' memory and stop the threads."""
        self._resources.close()

    def check_language(self, language: str | None) -> None:
        """Raise an EngineError unless the model has that language, or none is named."""
        if language is not None and language not in self.languages:
            known = ", ".join(sorted(self.languages))
            raise EngineError(f"{self.name} has no language {language!r}. Use one of these codes: {known}.")

    def hear(
        self,
        samples: Floats,
        language: str | None = None,
        likely_language: str | None = None,
        cancel: threading.Event | None = None,
    ) -> DecodingResult:
        """Decode up to 30 s of 16 kHz mono, greedily. An unnamed language is detected, leaning to the likely one."""
        self.check_language(language)
        if samples.ndim != 1 or len(samples) > WINDOW_SAMPLES or not np.isfinite(samples).all():
            raise EngineError(f"samples must be one row of at most {WINDOW_SAMPLES:,} finite numbers.")
        _stop_if_set(cancel)
        # A run needs pages for all its frames, though the convolution halves them before any is written.
        pages, frames = range(count_pages(WINDOW_FRAMES)), log_mel(samples, self._mel_bins)
        self.encoder.forward(self._pool, [SequenceInput([0] * WINDOW_FRAMES, 0, pages, 0, features=frames)])

        self._step([self._tokens.start], 0)
        language = language or self._detect_language(likely_language)
        is_doubtful = _shares(self._logits)[self._tokens.no_speech] > _NO_SPEECH
        tokens, is_whole = self._write(self._tokens.task(language), cancel)
        if is_doubtful and (not is_whole or self._confidence(self._tokens.task(language), tokens) < _MIN_CONFIDENCE):
            tokens = []
        return DecodingResult(tuple(tokens), self._tokenizer.decode(tokens), language, is_whole)

    def _detect_language(self, likely: str | None) -> str:
        shares = _shares(self._logits[list(self._tokens.languages.values())])
        return likely if likely and shares.max() < _SURE_OF_LANGUAGE else self.languages[shares.argmax()]

    def _write(self, task: list[int], cancel: threading.Event | None) -> tuple[list[int], bool]:
        written: list[int] = []
        token = self._step(task, 1, allowed=self._tokens.allowed_first)
        for position in range(1 + len(task), self._context):
            if token == self._tokens.end:
                break
            written.append(token)
            if repeats := repeated_tail(written):
                return written[:-repeats], False
            _stop_if_set(cancel)
            token = self._step([token], position, allowed=self._tokens.allowed)
        return written, token == self._tokens.end

    def _confidence(self, task: list[int], written: list[int]) -> float:
        """The mean log probability of the first tokens. It is seldom needed, so they are read a second time."""
        shares, previous, position = [], task, 1
        for token in [*written, self._tokens.end][:_JUDGED_TOKENS]:
            self._step(previous, position)
            shares.append(_shares(self._logits)[token])
            previous, position = [token], position + len(previous)
        return float(np.log(np.maximum(shares, np.finfo(np.float32).tiny)).mean())

    def _step(self, tokens: list[int], start: int, allowed: NDArray[np.int32] | None = None) -> int:
        run = SequenceInput(tokens, start, self._own_pages, 1, sampling=_GREEDY, allowed=allowed, logits=self._logits)
        run.source_pages, run.source_length = _SOURCE_PAGES, SOURCE_POSITIONS
        [[token]] = self.decoder.sample(self._pool, [run])
        if token < 0:
            raise EngineError(NOT_FINITE)
        return token


def repeated_tail(tokens: Sequence[int]) -> int:
    """How many of the last tokens only repeat a phrase, if they have done so for longer than people do. Else 0."""
    for period in range(1, len(tokens) // _LOOP_TURNS + 1):
        length = period * max(_LOOP_TURNS - 1, -(-_LOOP_TOKENS // period))
        if tokens[-1] == tokens[-1 - period] and tokens[-length:] == tokens[-length - period : -period]:
            return length
    return 0


def _shares(logits: Floats) -> Floats:
    weights: Floats = np.exp(logits - logits.max())
    weights /= weights.sum()
    return weights


def _stop_if_set(cancel: threading.Event | None) -> None:
    if cancel and cancel.is_set():
        raise Cancelled("The transcription was cancelled.")
