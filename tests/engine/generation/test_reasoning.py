"""The thinking switch, continuing a message, and what else a request decides about its prompt."""

import pytest

from parlour_engine import ContextOverflow, DiskCache, EngineError, Model, Piece, Reasoning
from tests.chatting import assistant, finish, letters, request, user
from tests.engine.generation.forced_decoding import generate_forced
from tests.engine.text.vocabularies import conformance_folder

# Whether each has a switch, whether it thinks by default, and what it writes when asked to.
THINKERS = {
    "Qwen-Qwen3-0.6B": (True, True, "<think>\nHm.\n</think>\n\nYes."),
    "Qwen3.5-4B": (True, True, "Hm.\n</think>\n\nYes."),
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B": (True, False, "Hm.\n</think>\n\nYes."),
    "google-gemma-4-31B-it": (True, False, "<|channel>thought\nHm.<channel|>Yes."),
    "openai-gpt-oss-120b": (
        False,
        True,
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.",
    ),
    "meta-llama-Llama-3.1-8B-Instruct": (False, False, "<think>\nHm.\n</think>\n\nYes."),
}


def public(name):
    return (conformance_folder("templates") / f"{name}.jinja").read_text("utf-8")


@pytest.mark.parametrize("name", THINKERS)
def test_public_templates_reason_and_a_stopped_reply_goes_on_from_the_same_tokens(load_marked, monkeypatch, name):
    has_switch, by_default, text = THINKERS[name]
    model = load_marked(public(name))
    assert (model.template.has_thinking_switch, model.template.thinks_by_default) == (has_switch, by_default)

    events = generate_forced(model, monkeypatch, text, request("Hi", 99, thinking=True))
    summary = events[-1].summary
    assert "".join(event.text for event in events if isinstance(event, Reasoning)) == summary.reasoning == "Hm."
    assert "".join(event.text for event in events if isinstance(event, Piece)) == summary.text == "Yes."
    assert summary.reasoning_seconds > 0 and 3 <= summary.reasoning_tokens <= len("\nHm.\n") + 1

    prompt = model.submit(request("Hi", thinking=True)).tokens
    for content, written in (("Yes.", text), ("", text[: text.index("Hm.") + 3])):
        messages = [user("Hi"), assistant(content) | {"reasoning_content": "Hm."}]
        continued = model.submit(request(messages, thinking=True, continue_last=True))
        assert continued.tokens == prompt + model.tokenizer.encode(written, parse_special=True)


@pytest.mark.parametrize("name", [*THINKERS, "mistralai-Mistral-Nemo-Instruct-2407"])
@pytest.mark.parametrize("thinking", [True, False])
def test_the_next_turns_prompt_shares_all_before_turn_start(load_marked, name, thinking):
    model = load_marked(public(name))
    chat = [{"role": "system", "content": "Be brief."}, user("One"), assistant("Two"), user("Three")]
    first = model.submit(request(chat, thinking=thinking))
    second = model.submit(request([*chat, assistant("Four"), user("Five")], thinking=thinking))
    shared = first.tokens[: first.turn_start]
    assert second.tokens[: first.turn_start] == shared
    assert ("Two" if "Nemo" in name else "Three") in model.tokenizer.decode(shared)
    assert first.turn_start < first.prompt_length


def test_turn_start_is_just_before_the_generation_prompt(tiny):
    reply = tiny.submit(request("Hi"))
    assert reply.tokens[reply.turn_start :] == [256, *b"assistant\n"]


def test_a_continued_message_goes_on_as_it_would_have(tiny):
    bias = dict.fromkeys(range(97, 123), 50)
    whole = finish(tiny, "Hi", 12, logit_bias=bias).text.text
    rest = finish(tiny, [user("Hi"), assistant(whole[:5])], 7, continue_last=True, logit_bias=bias)
    assert whole[:5] + rest.text.text == whole
    assert rest.reused == rest.prompt_length - 1
    with pytest.raises(EngineError, match="must be the assistant's"):
        tiny.submit(request([user("Hi"), user("There")], continue_last=True))


def test_a_broken_template_names_the_way_out_and_an_override_takes_its_place(load_marked):
    broken = load_marked("{% for message in messages %}")
    assert not broken.template.has_thinking_switch
    with pytest.raises(EngineError, match=r"broken \(line 1.*--chat-template"):
        broken.submit(request("Hi"))
    assert load_marked("Q: {{ messages[0].content }}").submit(request("Hi")).tokens == list(b"Q: Hi")


def test_a_chat_that_may_not_lose_turns_is_refused_when_it_overflows(tiny_model_path):
    chat = [user(letters(150)), assistant(letters(150)), user("Hi")]
    with Model.load(tiny_model_path, context_length=256) as model:
        assert model.submit(request(chat)).dropped_messages == 2
        with pytest.raises(ContextOverflow):
            model.submit(request(chat, drop_old_turns=False))


@pytest.mark.parametrize("private", [True, False])
def test_a_private_reply_leaves_nothing_in_the_disk_cache(tiny_model_path, tmp_path, private):
    reused = []
    for _ in range(2):
        with DiskCache(tmp_path) as cache, Model.load(tiny_model_path, disk_cache=cache) as model:
            cache.flush()
            reused.append(finish(model, letters(300), private=private).reused)
    assert (reused[1] == 0) == private
