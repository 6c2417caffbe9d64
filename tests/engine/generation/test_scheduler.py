import threading

import pytest

from parlour_engine import Finished, FinishReason, Model, Piece, Priority, PromptProgress, Sampling
from tests.chatting import assistant, drain, finish, generate_cold_greedy, get_generated_tokens, letters, request, user


def record_steps(model, monkeypatch, during=None):
    """The runs of each step. `during()` is called as a step begins."""
    steps = []
    sample = model.backend.sample

    def recording(pool, runs):
        steps.append(runs)
        if during:
            during()
        return sample(pool, runs)

    monkeypatch.setattr(model.backend, "sample", recording)
    return steps


def test_a_real_model_answers(real):
    pieces = real.chat([user("What is the capital of France?")], temperature=0, max_tokens=64, stop=["."])

    assert "".join(piece.text for piece in pieces) == "The capital of France is Paris"


def test_a_reply_ends_at_the_end_of_turn_the_limit_or_the_context(real, tiny_model_path):
    assert finish(real, "Say hello.", 200).reason is FinishReason.STOP
    with Model.load(tiny_model_path, context_length=70) as model:
        limited, full = finish(model, "Hi", 5), finish(model, "Hi", None)

    assert (limited.reason, limited.summary().generated_tokens) == (FinishReason.LENGTH, 5)
    assert (full.reason, len(full.tokens)) == (FinishReason.LENGTH, 70)


def test_a_prompt_is_read_in_chunks_with_progress(tiny):
    events = list(tiny.stream(request(letters(581))))

    assert [(event.done, event.total) for event in events if isinstance(event, PromptProgress)] == [
        (256, 600),
        (512, 600),
        (600, 600),
    ]
    assert "".join(event.text for event in events if isinstance(event, Piece)) == events[-1].summary.text


def test_several_replies_decode_in_one_batch_and_say_what_they_would_alone(tiny, monkeypatch):
    steps = record_steps(tiny, monkeypatch)
    replies = [tiny.submit(request(letters(20 * seed, seed), 30)) for seed in range(1, 5)]

    drain(tiny)

    assert len(steps) < 36
    assert [get_generated_tokens(reply) for reply in replies] == [
        generate_cold_greedy(tiny, reply) for reply in replies
    ]


def test_a_long_prompt_does_not_starve_a_reply(tiny, monkeypatch):
    chatting = tiny.submit(request("Hi", 200))
    tiny.step()
    tiny.submit(request(letters(2000)))
    steps = record_steps(tiny, monkeypatch)

    for _ in range(20):
        tiny.step()

    assert len(get_generated_tokens(chatting)) == 21
    assert max(len(run.tokens) for runs in steps for run in runs) <= 32


def test_a_reply_outranks_background_work_that_began_before_it(tiny):
    title = tiny.submit(request(letters(100), priority=Priority.BACKGROUND))
    tiny.step()
    reply = tiny.submit(request("Hi"))

    order = [event.reply_id for event in drain(tiny)]

    assert order == sorted(order, key=[reply.id, title.id].index)
    assert get_generated_tokens(title) == generate_cold_greedy(tiny, title)


def test_replies_that_do_not_fit_in_memory_together_take_turns(tiny_model_path):
    with Model.load(tiny_model_path, context_length=256) as model:
        replies = [model.submit(request(letters(120, seed), 110)) for seed in range(14)]

        assert sum(isinstance(event, Finished) for event in drain(model)) == 14
        assert [get_generated_tokens(reply) for reply in replies] == [
            generate_cold_greedy(model, reply) for reply in replies
        ]


def test_two_streams_can_be_read_in_turn_and_closing_one_ends_it(tiny):
    first, second = tiny.stream(request("One", 20)), tiny.stream(request("Two", 4000))
    next(second)
    next(first)

    text = list(first)[-1].summary.text
    second.close()

    assert not tiny.busy
    assert text == finish(tiny, "One", 20).text.text


def test_stop_abandons_the_running_step_and_the_next_message_is_answered(real, monkeypatch):
    long = real.submit(request("Count the otters. " * 600))
    timer = threading.Timer(0.02, long.cancel)
    record_steps(real, monkeypatch, during=timer.start)

    events = real.step()

    timer.join()
    monkeypatch.undo()
    assert [(type(event), event.summary.reason) for event in events] == [(Finished, FinishReason.CANCELLED)]
    assert "Hello" in finish(real, "Hi", 20).text.text


def test_stopping_one_reply_leaves_its_batch_mates_alone(tiny, monkeypatch):
    stopped, kept = tiny.submit(request("One", 30)), tiny.submit(request("Two", 30))
    steps = record_steps(tiny, monkeypatch, during=lambda: len(steps) == 5 and stopped.cancel())

    drain(tiny)

    assert (len(get_generated_tokens(stopped)), stopped.summary().reason) == (4, FinishReason.CANCELLED)
    assert get_generated_tokens(kept) == generate_cold_greedy(tiny, kept)
    assert len(get_generated_tokens(kept)) == 30


def test_a_prompt_stopped_after_its_first_chunk_goes_on_from_there(tiny):
    stopped = tiny.submit(request(letters(900)))
    tiny.step()
    stopped.cancel()
    drain(tiny)

    again = finish(tiny, letters(900), 40)

    assert again.reused == 256
    assert get_generated_tokens(again) == generate_cold_greedy(tiny, again)


def test_only_what_changed_is_read_again(tiny):
    system = {"role": "system", "content": letters(150)}
    start = [system, user("first"), assistant(letters(100, 1))]
    asked = finish(tiny, [*start, user("tell me about otters")])

    regenerated = finish(tiny, [*start, user("tell me about otters")])
    edited = finish(tiny, [*start, user("tell me about seals")])
    other_chat = finish(tiny, [system, user("second")], owner="other")
    back = finish(tiny, [*start, user("tell me about otters"), assistant("\1"), user("more")])

    turn_end = len("\n") + 1 + len("assistant\n") + 1
    assert regenerated.prompt_length - regenerated.reused == 1
    assert edited.prompt_length - edited.reused == len("seals") + turn_end
    assert other_chat.prompt_length - other_chat.reused == len("second") + turn_end
    assert back.reused == asked.prompt_length
    for reply in (regenerated, edited, other_chat, back):
        assert get_generated_tokens(reply) == generate_cold_greedy(tiny, reply)


def test_requests_that_arrive_together_read_their_shared_start_once(tiny):
    replies = [tiny.submit(request(letters(1020) + ending)) for ending in "abc"]

    drain(tiny)

    assert [reply.reused >= 1024 for reply in replies] == [False, True, True]


@pytest.mark.parametrize("sampling", [Sampling(temperature=0), Sampling(seed=3, repetition_penalty=1.05)])
def test_drafting_takes_fewer_steps_and_does_not_change_the_reply(real, monkeypatch, sampling):
    task = "Continue this list exactly:\n" + "red fox, grey wolf, brown bear, small otter, " * 8
    plain = finish(real, task, 90, sampling, draft=False)
    steps = record_steps(real, monkeypatch)

    drafted = finish(real, task, 90, sampling)

    assert get_generated_tokens(drafted) == get_generated_tokens(plain)
    assert len(steps) < 0.8 * len(get_generated_tokens(plain))


@pytest.mark.parametrize("seed", range(6))
def test_rejected_drafts_and_limits_inside_a_draft_leave_no_trace(tiny, seed):
    sampling = Sampling(seed=seed, top_k=2, temperature=0.3, frequency_penalty=0.02)
    maximum = 300 + seed

    drafted = finish(tiny, "ab" * 30, maximum, sampling)

    assert get_generated_tokens(drafted) == get_generated_tokens(
        finish(tiny, "ab" * 30, maximum, sampling, draft=False)
    )
