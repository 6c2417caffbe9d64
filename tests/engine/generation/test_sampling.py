from dataclasses import replace

import numpy as np
import pytest

from parlour_engine import EngineError, Sampling, _native
from tests.chatting import finish, get_generated_tokens, user

PLAIN = Sampling(temperature=1, top_k=0, top_p=1, min_p=0, seed=5)
CHANCES = np.array([0.05, 0.4, 0.1, 0.25, 0.2])
DRAWS = 6000


def frequencies(sampling, history=()):
    logits = np.full(300, -40, np.float32)
    logits[100:105] = np.log(CHANCES) + 3
    tokens = [_native.sample(logits, sampling, history, position) for position in range(DRAWS)]
    return np.bincount(tokens, minlength=300)[100:105] / DRAWS


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, CHANCES),
        ({"temperature": 0.5}, CHANCES**2),
        ({"temperature": 0}, [0, 1, 0, 0, 0]),
        ({"top_k": 2}, [0, 0.4, 0, 0.25, 0]),
        ({"top_k": 1000}, CHANCES),
        ({"top_p": 0.7}, [0, 0.4, 0, 0.25, 0.2]),
        ({"top_p": 0}, [0, 1, 0, 0, 0]),
        ({"top_k": 3, "top_p": 0.7}, [0, 0.4, 0, 0.25, 0]),
        ({"min_p": 0.2}, [0, 0.4, 0.1, 0.25, 0.2]),
        ({"min_p": 0.55, "top_k": 4, "temperature": 2}, np.sqrt([0, 0.4, 0, 0.25, 0])),
    ],
)
def test_tokens_are_drawn_with_the_chances_that_the_settings_define(settings, weights):
    drawn = frequencies(replace(PLAIN, **settings))

    np.testing.assert_allclose(drawn, np.divide(weights, sum(weights)), atol=0.02)
    np.testing.assert_array_equal(drawn == 0, np.equal(weights, 0))


@pytest.mark.parametrize(
    ("settings", "change"),
    [
        ({"presence_penalty": 1.0}, lambda logits: logits - [0, 1, 0, 1, 0]),
        ({"frequency_penalty": 0.5}, lambda logits: logits - [0, 1.5, 0, 0.5, 0]),
        ({"repetition_penalty": 2.0}, lambda logits: logits / [1, 2, 1, 2, 1]),
    ],
)
def test_penalties_count_the_tokens_in_their_window(settings, change):
    weights = np.exp(change(np.log(CHANCES) + 3))

    drawn = frequencies(replace(PLAIN, penalty_window=4, **settings), history=[104, 101, 103, 101, 101])

    np.testing.assert_allclose(drawn, weights / weights.sum(), atol=0.02)


def test_a_repetition_penalty_also_lowers_a_negative_logit():
    sampling = replace(PLAIN, temperature=0, repetition_penalty=2.0)

    assert _native.sample(np.float32([-1, -1.5]), sampling, [0], 0) == 1


def test_top_k_keeps_exactly_the_likeliest_of_a_large_vocabulary():
    logits = np.random.default_rng(0).normal(size=150_001).astype(np.float32)
    sampling = replace(PLAIN, top_k=7, temperature=100)

    drawn = {_native.sample(logits, sampling, [], position) for position in range(200)}

    assert drawn == set(np.argsort(logits)[-7:])


@pytest.mark.parametrize("spread", [0, 0.01, 3])
@pytest.mark.parametrize("top_p", [0.013, 0.33, 0.91])
def test_top_p_alone_keeps_exactly_the_nucleus_also_among_close_and_equal_logits(spread, top_p):
    logits = np.random.default_rng(1).normal(scale=spread, size=120).round(3).astype(np.float32)
    order = np.argsort(-logits, kind="stable")
    chances = np.exp(logits[order].astype(np.float64))
    nucleus = order[: np.searchsorted(chances.cumsum() / chances.sum(), top_p) + 1]
    sampling = replace(PLAIN, top_p=top_p, temperature=1000)

    assert {_native.sample(logits, sampling, [], position) for position in range(1500)} == set(nucleus)


def test_a_seed_repeats_a_reply_and_no_seed_does_not(tiny):
    replies = [get_generated_tokens(finish(tiny, "Hi", 30, Sampling(seed=seed))) for seed in (-1, -1, 2, None, None)]

    assert replies[0] == replies[1]
    assert len({tuple(reply) for reply in replies}) == 4


def test_a_penalty_reaches_the_prompt_and_the_reply_so_far(tiny):
    reply = finish(tiny, "abc", 40, Sampling(temperature=0, presence_penalty=100, penalty_window=1000))

    assert (
        len(set(get_generated_tokens(reply)) - set(reply.tokens[: reply.prompt_length]))
        == len(get_generated_tokens(reply))
        > 10
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": -1},
        {"top_p": float("nan")},
        {"top_k": 1.5},
        {"heat": 1},
        {"min_p": None},
        {"max_tokens": 2.5},
        {"stop": None},
    ],
)
def test_a_bad_setting_is_named(tiny, settings):
    with pytest.raises(EngineError, match=next(iter(settings))):
        next(tiny.chat([user("Hi")], **settings))
