"""What the official client gets from a tiny model that is told what to write."""

import json
import threading
from queue import SimpleQueue
from typing import get_args

import openai
import pytest
from openai.types import ReasoningEffort

from parlour.server import streaming
from parlour_engine import ChatRequest, Finished, Model, Tokenizer
from tests.app.server.client import CHAT, HI, uses_completions
from tests.chatting import letters
from tests.engine.generation.forced_decoding import create_template, force_tokens

TEXT = "鰯と🦦, 한글, 👩🏽‍🚀"
WEATHER = {
    "type": "function",
    "function": {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}},
}
LETTERS = {str(token): 100 for token in range(97, 123)}


@pytest.fixture
def say(monkeypatch, marked_path):
    return lambda text: force_tokens(monkeypatch, Tokenizer.from_gguf(marked_path).encode(text, parse_special=True))


def collect_stream(chunks, field="content"):
    return [text for chunk in chunks for choice in chunk.choices if (text := getattr(choice.delta, field, None))]


def test_characters_arrive_whole_also_when_the_reply_is_cut_inside_one(serve, say):
    served = serve()
    say(TEXT)
    assert collect_stream(served.chat(stream=True)) == list(TEXT)
    assert served.chat().choices[0].message.content == TEXT
    for limit in ("max_tokens", "max_completion_tokens"):
        [choice] = served.chat(**{limit: 8}, logprobs=True).choices
        assert (choice.message.content, choice.finish_reason) == ("鰯と", "length")
        assert bytes(byte for score in choice.logprobs.content for byte in score.bytes) == TEXT.encode()[:8]
        assert "\ufffd" not in choice.model_dump_json()
    assert "".join(collect_stream(served.chat(stream=True, max_tokens=8))) == "鰯と"


def test_one_tool_called_twice_streams_two_indexed_calls_and_the_usage(serve, say):
    served = serve(template=create_template("<tool_call>", "arguments", "tool_calls"))
    cities = [{"city": "Oslo"}, {"city": "天津"}]
    calls = (json.dumps({"name": "weather", "arguments": city}, ensure_ascii=False) for city in cities)
    say("\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in calls))
    fields = {"tools": [WEATHER], "stream_options": {"include_usage": True}}

    *chunks, last = served.chat(stream=True, **fields)
    deltas = [call for listed in collect_stream(chunks, "tool_calls") for call in listed]
    joined = ["".join(call.function.arguments for call in deltas if call.index == index) for index in (0, 1)]
    assert list(map(json.loads, joined)) == cities
    assert len({call.id for call in deltas if call.id}) == 2
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["tool_calls"]
    assert last.choices == [] and last.usage.total_tokens == last.usage.prompt_tokens + last.usage.completion_tokens
    assert served.fetch(CHAT, {"messages": HI, "stream": True, **fields})[1].endswith("}\n\ndata: [DONE]\n\n")

    with served.client.chat.completions.stream(model=served.name, messages=HI, tools=[WEATHER]) as stream:
        message = stream.get_final_completion().choices[0].message
    results = [{"role": "tool", "tool_call_id": call.id, "content": "Rain"} for call in message.tool_calls]
    whole = served.chat([*HI, message, *results], tools=[WEATHER]).choices[0]
    assert (whole.message.content, len(whole.message.tool_calls), whole.finish_reason) == (None, 2, "tool_calls")


def test_reasoning_has_a_field_of_its_own_and_stop_strings_spare_it(serve, say):
    served = serve()
    say("<think>One. Two.</think>Three. Four.")
    answer = served.chat(stop=".")
    message = answer.choices[0].message
    assert (message.reasoning_content, message.content) == ("One. Two.", "Three")
    assert answer.usage.completion_tokens_details.reasoning_tokens == 10
    chunks = list(served.chat(stream=True))
    assert ["".join(collect_stream(chunks, field)) for field in ("reasoning_content", "content")] == [
        "One. Two.",
        "Three. Four.",
    ]


def test_the_thinking_switch_is_set_or_refused(serve):
    switched = serve(template=create_template(opening="{{ '<think></think>' if enable_thinking is false }}"))
    sizes = [
        switched.chat(max_tokens=1, extra_body=fields).usage.prompt_tokens
        for fields in ({}, {"reasoning_effort": "high"}, {"reasoning_effort": "none"})
    ]
    off = switched.chat(max_tokens=1, extra_body={"chat_template_kwargs": {"enable_thinking": False}})
    assert [size - sizes[0] for size in (*sizes, off.usage.prompt_tokens)] == [0, 0, 2, 2]
    with pytest.raises(openai.BadRequestError, match="cannot be switched on"):
        serve().chat(reasoning_effort="high")


def test_parts_and_the_developer_role_make_the_same_prompt_which_is_then_cached(serve):
    served = serve()
    plain = served.chat([{"role": "system", "content": "a\nb"}, *HI], max_tokens=1).usage
    parts = [{"type": "text", "text": text} for text in "ab"]
    again = served.chat([{"role": "developer", "content": parts}, *HI], max_tokens=1).usage
    assert (plain.prompt_tokens_details.cached_tokens, again.prompt_tokens) == (0, plain.prompt_tokens)
    assert again.prompt_tokens_details.cached_tokens == plain.prompt_tokens - 1


def test_a_seed_repeats_its_choices_streamed_or_not_and_they_differ_from_each_other(serve):
    served = serve()
    fields = {"n": 3, "seed": 5, "temperature": 2, "max_tokens": 12, "logit_bias": LETTERS}
    answer = served.chat(**fields)
    texts = [choice.message.content for choice in answer.choices]
    pieces = [chunk.choices[0] for chunk in served.chat(stream=True, **fields)]
    assert ["".join(piece.delta.content or "" for piece in pieces if piece.index == n) for n in range(3)] == texts
    assert len(set(texts)) == 3 and all(text.isalpha() for text in texts)
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (21, 36)


@uses_completions
def test_completions_take_texts_or_tokens_and_can_echo_or_score(serve):
    served = serve()

    def complete(prompt, **fields):
        fields |= {"temperature": 0, "logit_bias": LETTERS}
        return served.client.completions.create(model=served.name, prompt=prompt, **fields)

    first, second = (choice.text for choice in complete(["ab", "cd"]).choices)
    assert len(first) == 16 and first != second
    assert complete([97, 98]).choices[0].text == first
    assert "".join(chunk.choices[0].text for chunk in complete("ab", echo=True, stream=True)) == "ab" + first
    scores = complete("ab", logprobs=2, max_tokens=3).choices[0].logprobs
    assert (scores.tokens, scores.text_offset) == (list(first[:3]), [2, 3, 4])
    assert [top[token] for top, token in zip(scores.top_logprobs, scores.tokens, strict=True)] == scores.token_logprobs


@pytest.mark.parametrize("stream", [False, True])
def test_a_chat_that_does_not_fit_is_refused_with_both_counts(serve, stream):
    served = serve(context=512)
    turns = [{"role": ("user", "assistant")[turn % 2], "content": letters(60, turn)} for turn in range(21)]
    for messages, needed in (([{"role": "user", "content": letters(900)}], "920"), (turns, "1,490")):
        with pytest.raises(openai.BadRequestError, match=f"{needed} tokens.*512") as refusal:
            served.chat(messages, stream=stream)
        assert refusal.value.code == "context_length_exceeded"


def test_a_client_cannot_learn_that_its_guess_is_one_of_the_users_own_prompts(serve):
    served = serve()
    served.chat([{"role": "user", "content": "loads the model"}], max_tokens=1)
    secret, reports = [{"role": "user", "content": "My PIN is 4711, and the spare key is under the mat"}], SimpleQueue()
    served.engine.submit(lambda _: ChatRequest(secret, max_tokens=1), reports.put)
    while not isinstance(reports.get(timeout=10), Finished):
        pass

    usage = served.chat(secret, max_tokens=1).usage

    assert usage.prompt_tokens_details.cached_tokens < 10 < usage.prompt_tokens


def test_the_spellings_of_the_official_client_and_of_other_servers_are_understood(serve, say):
    served = serve(template=create_template(opening="{{ '<think></think>' if enable_thinking is false }}"))
    say("a" * 20)
    unlimited = {"max_tokens": -1, "top_k": -1}
    for effort in get_args(get_args(ReasoningEffort)[0]):
        answer = served.chat(reasoning_effort=effort, prompt_cache_options={"mode": "implicit"}, extra_body=unlimited)
        assert answer.choices[0].message.content == "a" * 20
    assert "a" * 20 in served.fetch("/v1/completions", {"prompt": "b"} | unlimited)[1]


def test_allowed_tools_are_the_only_ones_on_offer(serve):
    served = serve()
    clock = {"type": "function", "function": {"name": "clock"}}
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [clock]}}
    answer = served.chat(tools=[WEATHER, clock], tool_choice=choice, parallel_tool_calls=False, seed=1, max_tokens=200)
    assert [call.function.name for call in answer.choices[0].message.tool_calls] == ["clock"]


def test_a_silent_stream_is_kept_alive_by_comments_that_the_client_passes_over(serve, say, monkeypatch):
    served = serve()
    say("Hello")
    step, may_step = Model.step, threading.Event()
    monkeypatch.setattr(streaming, "KEEP_ALIVE_SECONDS", 0.01)
    monkeypatch.setattr(Model, "step", lambda model: may_step.wait(30) and step(model))
    with served.client.chat.completions.with_streaming_response.create(model="", messages=HI, stream=True) as response:
        lines = response.iter_lines()
        assert ": working" in lines
        may_step.set()
        assert "data: [DONE]" in lines
    may_step.clear()
    stream = served.chat(stream=True)
    threading.Timer(0.05, may_step.set).start()
    assert "".join(collect_stream(stream)) == "Hello"


def test_a_text_that_is_too_long_to_embed_is_named(serve):
    served = serve(context=512)
    texts = [*["a" * 500] * 9, "b" * 600, "c"]
    status, error = served.error("/v1/embeddings", {"input": texts})
    assert (status, error["code"], error["param"]) == (400, "context_length_exceeded", "input[9]")
