"""Dividing a reply into reasoning, answer and calls, with the markers as tokens and as plain text."""

import random

import pytest

from parlour_engine.text.detokenizer import IncrementalDetokenizer
from parlour_engine.text.reasoning_parser import ReasoningParser
from parlour_engine.text.reply_syntax import (
    GEMMA_CHANNEL,
    HARMONY,
    MISTRAL_THINK,
    THINK_TAGS,
    Opening,
    Section,
    SpecialTokenSentinels,
)
from parlour_engine.text.tokenizer import Tokenizer
from tests.engine.text.vocabularies import CONTROL, byte_vocabulary

MARKERS = ["<think>", "</think>", "[THINK]", "[/THINK]", "<|channel>", "<channel|>", "<tool_call>"]
MARKERS += ["<|start|>", "<|channel|>", "<|message|>", "<|end|>"]
OPENED = Opening(Section.REASONING)
ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"
NEXT = "<|end|><|start|>assistant"

# The syntax, where the prompt left off, the reply, its reasoning and its answer.
CASES = [
    (THINK_TAGS, Opening(), "<think>\nOne.\n\nTwo.\n</think>\n\nThree. ", "One.\n\nTwo.", "Three. "),
    (THINK_TAGS, OPENED, "One < two.\n</think>\n\nYes.", "One < two.", "Yes."),
    (THINK_TAGS, Opening(), "\n<think>\n\n</think>\n\nYes.", "", "Yes."),
    (THINK_TAGS, Opening(), "  Use <think> and </think>.", "", "  Use <think> and </think>."),
    (THINK_TAGS, Opening(), "<think>Cut off at </thi", "Cut off at </thi", ""),
    (THINK_TAGS, Opening(), " <thin", "", " <thin"),
    (THINK_TAGS, Opening(Section.REASONING, is_continued=True), " more</think>Yes", " more", "Yes"),
    (THINK_TAGS, Opening(Section.ANSWER, True, True), " more <think>", "", " more <think>"),
    (MISTRAL_THINK, Opening(), "[THINK]Hm.[/THINK]Yes.", "Hm.", "Yes."),
    (GEMMA_CHANNEL, Opening(), "<|channel>thought\nHm.\n<channel|>Yes.", "Hm.", "Yes."),
    (GEMMA_CHANNEL, Opening(is_past_reasoning=True), "Yes.", "", "Yes."),
    (HARMONY, Opening(), f"{ANALYSIS}Hm.{NEXT}{FINAL}Set to=3.", "Hm.", "Set to=3."),
    (HARMONY, Opening(), f"{ANALYSIS}One.{NEXT}{ANALYSIS}Two.{NEXT}{FINAL}Yes.", "One.\n\nTwo.", "Yes."),
    (HARMONY, Opening(), f"<|channel|>commentary<|message|>Wait.{NEXT}{FINAL}Done.", "", "Wait.\n\nDone."),
    (HARMONY, Opening(), f"{ANALYSIS}Hm.{NEXT}<|channel|>fin", "Hm.", ""),
    (HARMONY, Opening(), "No header.", "", "No header."),
]


@pytest.fixture(scope="module", params=["tokens", "text"])
def tokenizer(request):
    markers = MARKERS if request.param == "tokens" else []
    return Tokenizer.from_metadata(byte_vocabulary(control=[*CONTROL, "<|return|>", "<|call|>"], user_defined=markers))


def sections(parser, pieces):
    spans = [span for piece in pieces for span in parser.feed(piece)] + parser.finish()
    return [
        "".join(text for kind, text in spans if kind is section)
        for section in (Section.REASONING, Section.ANSWER, Section.CALLS)
    ]


@pytest.mark.parametrize(("syntax", "opening", "text", "reasoning", "answer"), CASES)
def test_reasoning_is_parted_from_the_answer(tokenizer, syntax, opening, text, reasoning, answer):
    reply = IncrementalDetokenizer(tokenizer, parser=ReasoningParser(syntax, SpecialTokenSentinels(tokenizer), opening))
    spans = [span for token in tokenizer.encode(text) for span in reply.push(token)] + reply.finish()
    assert (reply.text_of(Section.REASONING), reply.text) == (reasoning, answer)
    assert "".join(span.text for span in spans) == reasoning + answer


@pytest.mark.parametrize("syntax", [THINK_TAGS, MISTRAL_THINK, GEMMA_CHANNEL, HARMONY])
def test_any_cut_into_pieces_gives_the_same_result(tokenizer, syntax):
    marks = SpecialTokenSentinels(tokenizer)
    generator = random.Random(1)
    units = [*MARKERS, syntax.opener, syntax.closer, FINAL, " to=", '{"name"', "</th", "<", "[", " ", "\n", "a", "é"]
    for _ in range(1500):
        text = marks.mark("".join(generator.choices(units, k=generator.randrange(10))))
        opening = generator.choice([case[1] for case in CASES])
        openers = generator.choice([(), (["<tool_call>"], ['{"name"'])])
        cuts = sorted(generator.choices(range(len(text) + 1), k=3))
        pieces = [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]
        whole, *others = (
            sections(ReasoningParser(syntax, marks, opening, *openers), cut) for cut in ([text], text, pieces)
        )
        assert others == [whole, whole], repr(text)


def test_a_stop_string_also_ends_a_malformed_call_that_becomes_the_answer(tokenizer):
    reply = IncrementalDetokenizer(
        tokenizer, ["END"], ReasoningParser(THINK_TAGS, SpecialTokenSentinels(tokenizer), Opening(), ["<tool_call>"])
    )
    for token in tokenizer.encode("Well<tool_call>no END more"):
        reply.push(token)
    reply.finish()
    reply.calls_as_answer()
    assert reply.text == "Well<tool_call>no "


def test_a_tag_spelled_in_ordinary_tokens_is_text_if_the_vocabulary_has_the_marker():
    tokenizer = Tokenizer.from_metadata(byte_vocabulary())
    reply = IncrementalDetokenizer(
        tokenizer, ["?"], ReasoningParser(THINK_TAGS, SpecialTokenSentinels(tokenizer), OPENED)
    )
    for token in [*b"Is </think> a tag?", *tokenizer.encode("</think>Yes? No.")]:
        reply.push(token)
    assert (reply.text_of(Section.REASONING), reply.text, reply.stopped) == ("Is </think> a tag?", "Yes", True)
