"""Schemas, patterns and choices, and the other controls on a reply's tokens."""

import json
import re

import jsonschema
import numpy as np
import pytest

from parlour_engine import (
    Choice,
    CompletionRequest,
    EngineError,
    FinishReason,
    JsonSchema,
    Model,
    Regex,
    Sampling,
    Scored,
)
from tests.chatting import GREEDY, drain, finish, get_generated_tokens, request, user
from tests.engine.families.variants import import_variant
from tests.engine.generation.forced_decoding import create_template, generate_forced

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 8},
        "code": {"type": "string", "pattern": "^[A-Z]{2}\\d$"},
        "sizes": {"type": "array", "items": {"type": "integer", "minimum": -5, "maximum": 99}, "maxItems": 3},
        "kind": {"enum": ["鰯", None]},
    },
    "required": ["name", "code", "sizes"],
    "additionalProperties": False,
}


def wild(seed):
    return Sampling(temperature=2, top_k=0, top_p=1, min_p=0, seed=seed)


def answer(model, constraint, seed, **options):
    reply = finish(model, "Go", 400, wild(seed), constraint=constraint, **options)
    assert reply.reason is FinishReason.STOP
    return reply.text.text


def test_even_a_random_model_fits_the_schema_with_or_without_drafting(tiny):
    texts = [answer(tiny, JsonSchema(SCHEMA), seed) for seed in range(20)]
    for text in texts:
        jsonschema.validate(json.loads(text), SCHEMA)
    assert len(set(texts)) == 20
    assert texts[:5] == [answer(tiny, JsonSchema(SCHEMA), seed, draft=False) for seed in range(5)]


def test_a_recurrent_model_reads_forced_tokens_as_it_would_one_by_one(tmp_path):
    with Model.load(import_variant(tmp_path, "qwen35"), context_length=512) as model:
        for seed in range(3):
            assert answer(model, JsonSchema(SCHEMA), seed) == answer(model, JsonSchema(SCHEMA), seed, draft=False)


@pytest.mark.parametrize("pattern", [r"[0-9]{2}/[a-cé]{1,3}\n", r" <think>(x|y)", r'(?i)"\\ü'])
def test_the_whole_answer_matches_the_pattern(load_marked, pattern):
    model = load_marked()
    assert all(re.fullmatch(pattern, answer(model, Regex(pattern), seed)) for seed in range(5))


def test_the_answer_is_one_of_the_choices(tiny):
    options = ["yes", "yes, but", '"no"\n', "🦦", "<|im_end|>"]
    assert {answer(tiny, Choice(options), seed, logit_bias={257: 3}) for seed in range(60)} == set(options)


def test_a_real_model_writes_the_schema_in_its_own_tokens(real):
    schema = {"properties": {"capital": {"type": "string"}}, "required": ["capital"], "additionalProperties": False}
    asked = [user("What is the capital of France? Answer in JSON.")]
    pieces = real.chat(asked, temperature=0, constraint=JsonSchema({"type": "object", **schema}))
    assert json.loads("".join(piece.text for piece in pieces)) == {"capital": "Paris"}


@pytest.mark.parametrize(
    ("template", "text"),
    [
        (create_template("<think>"), "<think>\nNot {json}.\n</think>\n\n[7]"),
        (create_template(opening="<think>\n"), "Not {json}.</think>[7]"),
        (create_template("<|channel>thought<channel|>"), "<|channel>thought\nNot {json}.<channel|>[7]"),
        (
            create_template("<|channel|>analysis<|message|>"),
            "<|channel|>analysis<|message|>Not {json}.<|end|><|start|>assistant<|channel|>final<|message|>[7]",
        ),
    ],
)
def test_reasoning_is_free_and_the_answer_after_it_is_not(load_marked, monkeypatch, template, text):
    asked = request("Go", 100, constraint=JsonSchema({"const": [8]}))
    summary = generate_forced(load_marked(template), monkeypatch, text, asked)[-1].summary
    assert (summary.reasoning, summary.text) == ("Not {json}.", "[8]")


def test_what_cannot_be_enforced_is_refused_with_the_cause(tiny):
    chain = {str(link): {"items": {"$ref": f"#/$defs/{link + 1}"}} for link in range(3000)}
    deep = {}
    for _ in range(100):
        deep = {"items": deep}
    for make, cause in (
        (lambda: JsonSchema({"type": "array", "uniqueItems": True}), "uniqueItems"),
        (lambda: JsonSchema({"not": {}, "x-guidance": {"lenient": True}}), "not"),
        (lambda: JsonSchema({"type": "integer", "minimum": 2, "maximum": 1}), "minimum"),
        (lambda: JsonSchema(deep), "nested"),
        (lambda: JsonSchema({"description": "a" * 2**18}), "characters"),
        (lambda: JsonSchema({"type": "array", "minItems": 10**9}), "minItems"),
        (lambda: JsonSchema({"properties": {str(number): {} for number in range(2001)}}), "properties"),
        (lambda: JsonSchema({"$ref": "#/$defs/0", "$defs": chain}), "references"),
        (lambda: JsonSchema({"$ref": "#"}), "no text can satisfy it"),
        (lambda: JsonSchema({"const": {1, 2}}), "plain JSON"),
        (lambda: Regex("(a"), "unclosed group"),
        (lambda: Regex("(?=a)b"), "look-around"),
        (lambda: Choice("abc"), "list"),
        (lambda: "json", "JsonSchema"),
    ):
        with pytest.raises(EngineError, match=cause):
            tiny.submit(request("Go", constraint=make()))
    assert not tiny.busy


def test_a_bias_can_force_or_ban_a_token(tiny):
    assert finish(tiny, "Go", 4, logit_bias={65: 100}).text.text == "AAAA"
    first = get_generated_tokens(finish(tiny, "Go", 1))[0]
    assert first not in get_generated_tokens(finish(tiny, "Go", 30, logit_bias={first: -100}))
    for bias in ({259: 1}, {1: 101}, {"a": 1}):
        with pytest.raises(EngineError, match="must be"):
            tiny.submit(request("Go", logit_bias=bias))


def test_a_completion_has_no_template_and_its_scores_are_the_models_own(tiny):
    reply = tiny.submit(CompletionRequest("ab<|im_start|>", wild(1), 6, logprobs=3, logit_bias={66: 5}))
    scored = [event for event in drain(tiny) if isinstance(event, Scored)]
    logits = tiny.context().forward([reply.tokens[:-1]])[0, 2:].astype(np.float64)
    expected = logits - np.log(np.exp(logits).sum(-1, keepdims=True))

    assert reply.tokens[:3] == [97, 98, 256]
    assert [event.chosen.token for event in scored] == get_generated_tokens(reply)
    for event, row in zip(scored, expected, strict=True):
        assert event.chosen.logprob == pytest.approx(row[event.chosen.token], abs=1e-5)
        assert [score.token for score in event.likeliest] == list(np.argsort(-row)[:3])


def test_only_the_answer_is_scored(load_marked, monkeypatch):
    events = generate_forced(load_marked(), monkeypatch, "<think>Hm</think>\n\nYes", request("Go", 50, logprobs=0))
    assert b"".join(event.chosen.data for event in events if isinstance(event, Scored)) == b"Yes"


@pytest.mark.parametrize("draft", [True, False])
def test_penalties_can_leave_the_prompt_out(tiny, draft):
    sampling = Sampling(temperature=0, presence_penalty=100, penalty_window=1000)
    everything = list(range(256))

    def tokens(chosen, **options):
        reply = tiny.submit(CompletionRequest(everything, chosen, 20, draft=draft, **options))
        drain(tiny)
        return get_generated_tokens(reply)

    spared = tokens(sampling, penalise_prompt=False)
    assert spared[0] == tokens(GREEDY)[0] != tokens(sampling)[0]
    assert len(set(spared)) == 20
