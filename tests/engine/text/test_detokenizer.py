"""Streaming a reply. In the vocabulary used here a byte's value is its token."""

import random

import pytest

from parlour_engine.errors import EngineError
from parlour_engine.text.detokenizer import IncrementalDetokenizer
from parlour_engine.text.tokenizer import Tokenizer
from tests.engine.text.vocabularies import IM_END, byte_vocabulary

TEXT = "鰯と🦦, 한글, 👩🏽‍🚀"


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer.from_metadata(byte_vocabulary(["a b", "ab c", "c a"]))


def pieces(reply, ids):
    """The text that each token releases, and then the end."""
    return ["".join(span.text for span in spans) for spans in [*map(reply.push, ids), reply.finish()]]


def test_one_byte_a_token_streams_whole_characters(tokenizer):
    reply = IncrementalDetokenizer(tokenizer, [])
    assert [piece for piece in pieces(reply, TEXT.encode()) if piece] == list(TEXT)
    assert (reply.text, reply.stopped) == (TEXT, False)


def test_a_reply_stopped_inside_a_character_ends_before_it(tokenizer):
    reply = IncrementalDetokenizer(tokenizer, [])
    assert "".join(pieces(reply, TEXT.encode()[:8])) == reply.text == "鰯と"


def test_stray_bytes_and_control_tokens_show_nothing(tokenizer):
    assert "".join(pieces(IncrementalDetokenizer(tokenizer, []), [0x80, 97, 0xE9, IM_END, 98])) == "ab"


def test_text_is_held_only_while_it_may_begin_a_stop_string(tokenizer):
    reply = IncrementalDetokenizer(tokenizer, ["END", ""])
    assert pieces(reply, b"xENxEN") == ["x", "", "", "ENx", "", "", "EN"]
    assert not reply.stopped


def test_the_reply_ends_at_the_first_stop_string_however_it_is_divided(tokenizer):
    generator = random.Random(4)
    for _ in range(300):
        text = "".join(generator.choices("abcé", k=20))
        stops = ["".join(generator.choices("abcé", k=generator.randint(1, 4))) for _ in range(2)]
        ended = [text[:end] for end in range(len(text) + 1) if text[:end].endswith(tuple(stops))]
        expected = min(ended[0].removesuffix(stop) for stop in stops) if ended else text
        for ids in (text.encode(), tokenizer.encode(text)):
            reply = IncrementalDetokenizer(tokenizer, stops)
            assert "".join(pieces(reply, ids)) == reply.text == expected
            assert reply.stopped == bool(ended)


@pytest.mark.parametrize("stop", [[None], ["a"] * 257, ["a" * 4097]])
def test_unreasonable_stop_strings_are_refused(tokenizer, stop):
    with pytest.raises(EngineError, match="stop must be"):
        IncrementalDetokenizer(tokenizer, stop)
