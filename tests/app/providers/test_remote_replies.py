"""Replies from a server, and each way in which one can go wrong."""

import threading

import pytest

from parlour.engine_thread.events import RequestStarted
from parlour.providers.remote import client, stream_parser
from parlour.providers.remote.client import RemoteReply
from parlour.providers.remote.servers import add_server
from parlour.utils.tasks import RequestHandle
from parlour_engine import ChatRequest, FinishReason, Piece, Reasoning
from tests.app.providers.mock_server import DROP, HOLD, make_delta, make_reply_events, run_mock_server

KEY = "sk-walrus-417"
HELLO = [{"role": "user", "content": "Hello"}]


def create_reply(server, *answers, messages=HELLO, sampling=None, **options):
    added, events, handle = add_server(server.host, KEY), [], RequestHandle()
    server.answers += answers
    request = ChatRequest(messages, **options)
    return RemoteReply(added, added.models[0], request, sampling or {}, events.append, handle), handle, events


def run_reply(server, *answers, **options):
    reply, _, events = create_reply(server, *answers, **options)
    reply.run()
    return events


def make_started_event(server, dropped_messages):
    return RequestStarted(f"otter on {server.host}", f"{server.address}#otter", dropped_messages, 0, 4096)


def join_text(events, kind=Piece):
    return "".join(event.text for event in events if isinstance(event, kind))


def test_a_reply_streams_in_whole_characters_with_the_servers_metrics(server):
    usage = {"prompt_tokens": 9, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 4}}
    *chunks, done = make_reply_events("鰯と🦦", "\u2028, 한글")

    events = run_reply(
        server, [make_delta(role="assistant", content=None), *chunks, {"choices": [], "usage": usage}, done]
    )

    assert events[:3] == [make_started_event(server, 0), Piece(0, "鰯と🦦"), Piece(0, "\u2028, 한글")]
    summary = events[-1].summary
    assert (summary.prompt_tokens, summary.generated_tokens, summary.reused_tokens) == (9, 5, 4)
    assert server.headers[-1]["Authorization"] == f"Bearer {KEY}"
    assert server.bodies[0].keys() == {"model", "messages", "stream", "stream_options"}


@pytest.mark.parametrize(
    "thought",
    [
        [make_delta(reasoning_content="Hm.")],
        [make_delta(reasoning="Hm.")],
        [make_delta(reasoning="Hm.", reasoning_content="Hm.")],
        [make_delta(content=piece) for piece in ("<th", "ink>\nHm.\n</", "think>")],
    ],
)
def test_reasoning_is_parted_from_the_answer_however_it_is_sent(server, thought):
    events = run_reply(server, [*thought, *make_reply_events("\n\n", "Use <think>.")])

    assert (join_text(events, Reasoning), join_text(events)) == ("Hm.", "Use <think>.")


@pytest.mark.parametrize(
    ("owner", "fields"),
    [
        ("vllm", {"repetition_penalty": 1.1, "chat_template_kwargs": {"enable_thinking": False}}),
        ("llamacpp", {"repeat_penalty": 1.1, "chat_template_kwargs": {"enable_thinking": False}}),
        ("library", {"reasoning_effort": "none"}),
    ],
)
def test_settings_go_in_the_servers_own_spelling(server, owner, fields):
    server.models[0]["owned_by"] = owner
    run_reply(server, make_reply_events("Hi"), sampling={"repetition_penalty": 1.1}, thinking=False, max_tokens=7)

    assert server.bodies[0].items() >= (fields | {"max_tokens": 7}).items()


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ((401, {}), "did not accept the key"),
        ((429, {"error": "Slow down"}, {"Retry-After": "12"}), "too many requests. The server said: “Slow down”"),
        ((429, b"<html>", {"Retry-After": "12"}), "Try again in 12 s"),
        ((404, {"detail": "Not Found"}), "no such model or path"),
        ((400, {"object": "error", "message": f"bad\n{KEY}"}), "status 400. The server said: “bad …”"),
        ((503, {"error": {"message": "Loading model", "code": 503}}), "failed, with status 503"),
        ([HOLD], "timed out"),
        ([DROP], "dropped"),
    ],
)
def test_each_refusal_has_its_own_message_and_none_has_the_key(server, monkeypatch, answer, reason):
    monkeypatch.setattr(client, "REPLY_TIMEOUT_SECONDS", 0.3 if answer == [HOLD] else 20)

    (failed,) = run_reply(server, answer)

    assert reason in str(failed.error) and KEY not in str(failed.error)


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ([DROP], "dropped"),
        ([], "dropped"),
        ([HOLD], "timed out"),
        ([{"error": {"message": "Out of memory"}}], "Out of memory"),
        ([make_delta("abort")], "broke off"),
        (["{not json"], "OpenAI"),
        ([make_delta(content="otters " * 20)], "stopped at 100 characters"),
    ],
)
def test_a_reply_that_is_cut_short_keeps_what_came_and_says_why(server, monkeypatch, ending, reason):
    monkeypatch.setattr(client, "REPLY_TIMEOUT_SECONDS", 0.5 if ending == [HOLD] else 20)
    monkeypatch.setattr(stream_parser, "MAX_CHARACTERS", 100)

    events = run_reply(server, [make_delta(content="Otters "), *ending])

    assert join_text(events) == "Otters " and reason in str(events[-1].error)


def test_a_reply_is_whole_once_it_has_its_reason(server):
    assert run_reply(server, [make_delta("length", content="Hi"), DROP])[-1].summary.reason is FinishReason.LENGTH


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_neither_a_redirect_nor_a_proxy_takes_the_key_or_the_text_elsewhere(server, monkeypatch, status):
    with run_mock_server() as other:
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
            monkeypatch.setenv(name, f"http://{other.host}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        (failed,) = run_reply(server, (status, b"", {"Location": f"{other.address}/chat/completions"}))

    assert f"redirects to {other.address}" in str(failed.error) and not other.headers


@pytest.mark.parametrize("before", [[], [make_delta(content="Hi")]])
def test_stop_hangs_up_on_a_server_that_is_silent(server, before):
    reply, handle, events = create_reply(server, [*before, HOLD])
    thread = threading.Thread(target=reply.run)
    thread.start()
    while not server.bodies or len(events) < 2 * len(before):
        assert not server.hung_up.wait(0.01)

    handle.cancel()

    thread.join(10)
    assert events[-1].summary.reason is FinishReason.CANCELLED and server.hung_up.wait(10)
    handle.cancel()


def test_a_reply_that_is_stopped_before_it_starts_sends_nothing(server):
    reply, handle, events = create_reply(server)
    handle.cancel()
    reply.run()

    assert events[-1].summary.reason is FinishReason.CANCELLED and not server.bodies


def test_old_turns_are_left_out_until_the_chat_fits_and_the_system_prompt_stays(server):
    turns = [{"role": ("user", "assistant")[number % 2], "content": str(number)} for number in range(17)]
    messages = [{"role": "system", "content": "Be brief."}, *turns]
    full = (400, {"error": {"message": "No room", "code": "context_length_exceeded"}})

    events = run_reply(server, full, full, make_reply_events("Hi"), messages=messages)

    assert events[0] == make_started_event(server, 12) and server.bodies[-1]["messages"] == [messages[0], *turns[12:]]
    assert "too long" in str(run_reply(server, full)[-1].error)


def test_a_model_that_refuses_max_tokens_is_asked_once_more_by_the_newer_name(server):
    refusal = (400, {"error": {"message": "'max_tokens' is not supported. Use 'max_completion_tokens' instead."}})
    assert join_text(run_reply(server, refusal, make_reply_events("Hi"), max_tokens=9)) == "Hi"
    assert server.bodies[1]["max_completion_tokens"] == 9 and "max_tokens" not in server.bodies[1]
    assert "status 400" in str(run_reply(server, refusal, refusal, max_tokens=9)[-1].error)


def test_a_models_refusal_is_shown_as_its_answer(server):
    assert (
        join_text(run_reply(server, [make_delta(content=None, refusal="I cannot."), make_delta("stop")])) == "I cannot."
    )
