import pytest

from parlour_engine import ContextOverflow, Model, Priority
from tests.chatting import assistant, drain, finish, letters, request, user

SYSTEM = {"role": "system", "content": "You are terse."}


def test_old_turns_leave_whole_and_the_system_prompt_stays(tiny_model_path):
    messages = [SYSTEM]
    with Model.load(tiny_model_path, context_length=512) as model:
        for turn in range(10):
            messages.append(user(letters(60, turn)))
            reply = finish(model, messages, 60)
            kept = [SYSTEM, *messages[1 + reply.dropped_messages :]]

            assert reply.tokens[: reply.prompt_length] == model.template.tokens(kept)
            assert kept[1]["role"] == "user"
            assert len(reply.tokens) - reply.prompt_length == 60
            messages.append(assistant(letters(60, -turn)))
        assert reply.dropped_messages >= 14

        with pytest.raises(ContextOverflow) as refusal:
            model.submit(request([*messages, user(letters(900))]))

    assert (refusal.value.needed, refusal.value.available) == (900 + 24 + 19 + 1, 512)


def test_a_long_chat_is_seldom_read_again_and_titles_do_not_evict_it(tiny_model_path):
    messages, rereads, cuts = [SYSTEM], [], []
    with Model.load(tiny_model_path, context_length=2048) as model:
        for turn in range(60):
            messages.append(user(letters(20, turn)))
            reply = finish(model, messages, None if turn == 0 else 500)
            model.submit(request(letters(300, turn + 100), priority=Priority.BACKGROUND))
            drain(model)
            messages.append(assistant(letters(19, -turn)))
            rereads.append(reply.prompt_length - reply.reused > 70)
            cuts.append(reply.dropped_messages)

    assert cuts[-1] > 0
    assert not any(rereads[: cuts.count(0)])
    assert all(sum(rereads[turn : turn + 5]) <= 1 for turn in range(60))
    with Model.load(tiny_model_path, context_length=2048) as restarted:
        assert restarted.submit(request(messages[:-1], 500)).dropped_messages == cuts[-1]


def test_a_template_that_adds_much_to_each_message_still_fits(tiny_model_path):
    messages = [message for _ in range(200) for message in (user(""), assistant(""))]

    with Model.load(tiny_model_path, context_length=256) as model:
        reply = finish(model, [*messages, user("Hi")], 30)

    assert len(reply.tokens) - reply.prompt_length == 30
