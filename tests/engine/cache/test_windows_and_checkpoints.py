"""Models whose state cannot be cut back anywhere still reuse what they have read. Counts are of reused tokens."""

import numpy as np
import pytest

from parlour_engine import CompletionRequest, DiskCache, EngineError, Model
from parlour_engine.backend.cpu import Backend
from parlour_engine.backend.kv_layout import CacheKind
from parlour_engine.cache.disk_connector import DiskCacheConnector
from parlour_engine.cache.manager import KVCacheManager
from parlour_engine.cache.page_files import PageFiles
from parlour_engine.generation.speculative import NgramProposer
from tests.chatting import (
    GREEDY,
    assistant,
    drain,
    finish,
    generate_cold_greedy,
    get_generated_tokens,
    letters,
    request,
    user,
)
from tests.engine.families.variants import import_variant

FIRST = [user(letters(700))]
SECOND = [*FIRST, assistant(letters(300, 1)), user(letters(500, 2))]


def test_the_next_turn_a_regeneration_and_an_edit_each_read_only_what_is_new(any_state):
    first = finish(any_state, FIRST, 300)
    second = finish(any_state, SECOND, 300)
    again = finish(any_state, SECOND)
    edited = finish(any_state, [*SECOND[:-1], user("something else")])

    assert first.turn_start > 700
    assert second.reused >= first.turn_start - 1
    assert again.reused >= second.turn_start - 1
    assert edited.reused >= first.turn_start - 1
    for reply in (second, again, edited):
        assert get_generated_tokens(reply) == generate_cold_greedy(any_state, reply)


def test_a_long_beginning_that_two_chats_share_is_kept_for_a_third(any_state):
    system = {"role": "system", "content": letters(600)}

    replies = [finish(any_state, [system, user(text * 300)]) for text in "abc"]

    assert replies[2].reused > 600
    assert get_generated_tokens(replies[2]) == generate_cold_greedy(any_state, replies[2])


def test_a_stopped_prompt_goes_on_from_where_it_was(any_state):
    stopped = any_state.submit(request(FIRST))
    any_state.step()
    stopped.cancel()
    drain(any_state)

    reply = finish(any_state, FIRST)

    assert reply.reused == 256
    assert get_generated_tokens(reply) == generate_cold_greedy(any_state, reply)


@pytest.mark.parametrize("right", [0, 2, 5])
def test_drafts_that_are_right_wrong_or_partly_right_leave_the_reply_as_it_is(any_state, monkeypatch, right):
    plain = finish(any_state, FIRST, 60, draft=False)

    def draft(_proposer, _costs, maximum):
        guess = plain.tokens[len(reply.tokens) :][: min(5, maximum)]
        return guess[:right] + [(token + 1) % 256 for token in guess[right:]]

    monkeypatch.setattr(NgramProposer, "draft", draft)
    reply = any_state.submit(request(FIRST, 60))
    steps = 0
    while any_state.busy:
        any_state.step()
        steps += 1

    assert get_generated_tokens(reply) == get_generated_tokens(plain)
    assert steps <= 2 + len(get_generated_tokens(plain)) // (right + 1)


def test_more_replies_than_there_is_room_for_all_finish_right(any_state_path):
    with Model.load(any_state_path, context_length=512) as model:
        replies = [model.submit(request(letters(300, seed), 20)) for seed in range(24)]
        drain(model)

        assert all(
            reply.reason and get_generated_tokens(reply) == generate_cold_greedy(model, reply) for reply in replies
        )


def test_the_disk_cache_restores_them_and_forgets_them(any_state_path, tmp_path):
    with DiskCache(tmp_path) as disk:
        with Model.load(any_state_path, disk_cache=disk) as model:
            first = finish(model, FIRST, owner="chat")
            second = finish(model, SECOND, 100, owner="chat")
        for messages, earlier in ((SECOND, second), ([*SECOND[:-1], user("something else")], first)):
            with Model.load(any_state_path, disk_cache=disk) as model:
                reply = finish(model, messages, owner="chat")

                assert reply.reused >= earlier.turn_start - 1
                assert get_generated_tokens(reply) == generate_cold_greedy(model, reply)

        with Model.load(any_state_path, disk_cache=disk) as model:
            finish(model, FIRST, owner="chat")
            model.forget("chat")

            assert not list(tmp_path.glob("*.page"))
            assert finish(model, FIRST).reused == 0


def test_a_forgotten_chat_leaves_nothing_in_memory_and_the_others_go_on(any_state_path, monkeypatch):
    pools, new_pool = [], Backend.new_pool
    monkeypatch.setattr(Backend, "new_pool", lambda *given: pools.append((new_pool(*given), given[1])) or pools[-1][0])

    def memory_after(seed):
        """The other chat takes over a page of the secret one's, whose end it does not write."""
        with Model.load(any_state_path, context_length=512) as model:
            pool, capacity = pools[-1]
            for number in range(12):
                finish(model, f"{number:x}{letters(400, seed)}", 1, owner="secret")
            finish(model, "HI", owner="kept")
            model.forget("secret")
            blocks = [pool.block(store, index).tobytes() for store in CacheKind for index in range(capacity[store])]
            reply = finish(model, "HI", owner="kept")
            assert reply.reused >= reply.turn_start - 1
            assert get_generated_tokens(reply) == generate_cold_greedy(model, reply)
            return blocks

    assert memory_after(1) == memory_after(2)


def test_a_page_that_cannot_be_read_back_does_not_cost_the_rest_of_the_disk_cache(tmp_path, monkeypatch, caplog):
    path = import_variant(tmp_path, "lfm2", max_position_embeddings=4096)
    with DiskCache(tmp_path / "cache") as disk:
        with Model.load(path, disk_cache=disk) as model:
            finish(model, SECOND)
        with Model.load(path, disk_cache=disk) as model:
            with monkeypatch.context() as patch:
                patch.setattr(DiskCacheConnector, "extend", lambda *_: None)
                finish(model, FIRST)
            monkeypatch.setattr(PageFiles, "read", lambda *_: False)

            reply = finish(model, SECOND)

            assert get_generated_tokens(reply) == generate_cold_greedy(model, reply)
    assert "disk cache" not in caplog.text


def test_replies_that_wait_for_room_are_not_opened_at_every_step(tmp_path, monkeypatch):
    opened, open_branch = [], KVCacheManager.open
    monkeypatch.setattr(KVCacheManager, "open", lambda *arguments: opened.append(1) or open_branch(*arguments))
    with Model.load(import_variant(tmp_path, "lfm2")) as model:
        replies = [model.submit(CompletionRequest([7], GREEDY, 40, draft=False)) for _ in range(40)]
        drain(model)

    assert all(reply.reason for reply in replies)
    assert len(opened) < 8 * len(replies)


def test_a_window_uses_the_same_few_pages_however_long_the_text(tmp_path):
    with Model.load(import_variant(tmp_path, "mistral", max_position_embeddings=8192), context_length=8192) as model:
        reply = model.submit(request(letters(8000)))
        used = set()
        while model.busy:
            model.step()
            used |= {page.window for page in (reply.branch.pages if reply.branch else ())}

    assert len(used - {None}) <= 8


def test_a_context_goes_back_to_where_its_last_call_began_and_survives_a_failed_one(any_state, monkeypatch):
    ids = np.random.default_rng(0).integers(0, 256, (2, 900))
    context = any_state.context(2)
    context.forward(ids[:, :300])
    expected = context.forward(ids[:, 300:])
    assert context.rewind(300) == 300

    steps = iter([any_state.backend.forward] * 3)
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(any_state.backend, "forward", lambda *arguments: next(steps)(*arguments))
        context.forward(ids[:, ::-1])

    np.testing.assert_array_equal(context.forward(ids[:, 300:]), expected)


def test_longrope_defaults_to_its_original_context_and_its_states_name_their_factors(tmp_path):
    path = import_variant(tmp_path, "phi3-long")
    with Model.load(path) as short, Model.load(path, context_length=256) as long:
        context = short.context()
        context.forward([[1, 2, 3]])
        context.save(tmp_path / "state")

        assert short.context_length == 64
        with pytest.raises(EngineError, match="position scaling"):
            long.context().restore(tmp_path / "state")


def test_a_scope_reuses_its_own_prompts_and_no_others_from_memory_or_disk(any_state_path, tmp_path):
    with DiskCache(tmp_path) as disk, Model.load(any_state_path, disk_cache=disk) as model:
        finish(model, FIRST)
        disk.flush()
        guess, again = (finish(model, FIRST, cache_scope="clients") for _ in range(2))

        assert (guess.reused, again.reused > 700) == (0, True)
        assert get_generated_tokens(again) == generate_cold_greedy(model, again)
