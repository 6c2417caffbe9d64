"""Cutting long sound, and recovering where the model loses its way. No model is needed."""

import tracemalloc
from itertools import pairwise

import numpy as np
import pytest

from parlour_engine import EngineError
from parlour_engine.speech import SAMPLE_RATE, transcribe
from parlour_engine.speech.model import DecodingResult, repeated_tail
from parlour_engine.speech.windows import windows


def babble(seconds, hiss=0.0):
    """Bursts of noise as long as words, with short gaps. Also gives which samples are in a word."""
    rng = np.random.default_rng(1)
    lengths = rng.uniform((0.2, 0.06), (0.8, 0.2), (3 * seconds, 2)).ravel() * SAMPLE_RATE
    in_word = np.repeat(np.arange(len(lengths)) % 2 == 0, lengths.astype(int))[: seconds * SAMPLE_RATE]
    return (rng.normal(size=len(in_word)) * (0.2 * in_word + hiss)).astype(np.float32), in_word


@pytest.mark.parametrize("hiss", [0, 0.05])
@pytest.mark.parametrize("blocks", [1, 777])
def test_every_sample_comes_once_and_cuts_fall_between_words(hiss, blocks):
    sound, in_word = babble(300, hiss)

    cut = list(windows(np.array_split(sound, blocks)))

    assert np.array_equal(np.concatenate(cut), sound)
    assert max(map(len, cut)) <= 30 * SAMPLE_RATE
    assert not in_word[np.cumsum([len(window) for window in cut[:-1]])].any()


def test_an_hour_takes_no_more_memory_than_a_few_windows():
    sound, _ = babble(10)
    blocks = (sound.copy() for _ in range(360))
    tracemalloc.start()
    try:
        ends = [segment.end for segment in transcribe(lambda *_: DecodingResult((1,), " word", "en"), blocks)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert ends[-1] == 3600
    assert peak < 20e6


def test_sound_from_before_a_failure_is_still_heard():
    def blocks():
        yield babble(4)[0]
        raise EngineError("Damaged.")

    segments = transcribe(lambda *_: DecodingResult((1,), " word", "en"), blocks())

    assert next(segments).end == 4
    with pytest.raises(EngineError, match="Damaged"):
        next(segments)


def test_a_window_that_the_model_cannot_finish_is_heard_again_in_parts():
    likely = []

    def hear(samples, language, likely_language, cancel):
        likely.append(likely_language)
        is_whole = len(samples) < 10 * SAMPLE_RATE
        return DecodingResult((1,), " part" if is_whole else " lost", "fr", is_whole)

    segments = list(transcribe(hear, [babble(28)[0]]))

    assert {segment.text for segment in segments} == {" part"}
    assert (segments[0].start, segments[-1].end) == (0, 28)
    assert all(before.end == after.start for before, after in pairwise(segments))
    assert (likely[0], likely[-1]) == (None, "fr")


@pytest.mark.parametrize(
    ("tokens", "repeats"),
    [
        ([9, *[1] * 49], 48),
        ([9, *[1, 2, 3] * 17], 48),
        ([*range(20)] * 4, 60),
        ([*range(20)] * 3, 0),
        ([1, 2] * 10, 0),
        ([*range(200)], 0),
    ],
)
def test_only_repeats_beyond_what_people_say_count_as_a_loop(tokens, repeats):
    assert repeated_tail(tokens) == repeats
