"""Reuse, drafts, saved states and the disk cache, with every kind of state on both sides of a split."""

import numpy as np
import pytest

from parlour_engine import DiskCache, Model
from parlour_engine.generation.speculative import NgramProposer
from tests.chatting import assistant, finish, generate_cold_greedy, get_generated_tokens, letters, user
from tests.engine.families.variants import import_variant
from tests.interpreter import relative_error

TOKENS = np.random.default_rng(5).integers(0, 200, (1, 72))


@pytest.fixture(scope="module", params=["llama", "gemma3", "lfm2", "qwen35"])
def path(request, tmp_path_factory):
    return import_variant(tmp_path_factory.mktemp("split"), request.param, "Q8_0", max_position_embeddings=4096)


def load(path, gpu_layers=None, **options):
    if gpu_layers is None:
        with Model.load(path) as model:
            gpu_layers = (model.layers + 1) // 2
    return Model.load(path, gpu_layers=gpu_layers, context_length=256, **options)


def test_a_state_moves_from_the_gpu_to_the_cpu_and_back(path, tmp_path):
    with load(path) as split, load(path, 0) as cpu:
        first, on_cpu, again = split.context(), cpu.context(), split.context()
        first.forward(TOKENS[:, :70], last_only=True)
        first.save(tmp_path / "gpu")
        on_cpu.restore(tmp_path / "gpu")
        on_cpu.save(tmp_path / "cpu")
        again.restore(tmp_path / "cpu")
        expected = first.forward(TOKENS[:, 70:])

        np.testing.assert_array_equal(again.forward(TOKENS[:, 70:]), expected)
        assert relative_error(on_cpu.forward(TOKENS[:, 70:]), expected) < 0.06


def test_a_chat_that_is_reused_drafted_and_read_from_disk_equals_a_cold_run(path, tmp_path, monkeypatch):
    drafts = []
    monkeypatch.setattr(NgramProposer, "draft", lambda _, __, maximum: drafts.append(maximum) or [7, 7][:maximum])
    chat = [user(letters(50))]
    with DiskCache(tmp_path, 1 << 30) as cache:
        with load(path, disk_cache=cache) as model:
            first = finish(model, chat, owner="one", max_tokens=3)
            chat += [assistant("so"), user("and?")]
            second = finish(model, chat, owner="two", max_tokens=3)
            assert get_generated_tokens(second) == generate_cold_greedy(model, second)
        with load(path, disk_cache=cache) as model:
            restarted = finish(model, chat, max_tokens=3)
        with load(path, 0, disk_cache=cache) as model:
            elsewhere = finish(model, chat, max_tokens=1)

    assert drafts
    assert 50 < second.reused < restarted.reused
    assert get_generated_tokens(restarted) == get_generated_tokens(second)
    assert first.reused == elsewhere.reused == 0


def test_every_split_gives_about_the_cpus_logits_and_chosen_rows_of_them_exactly(four_layers):
    with load(four_layers, 0) as model:
        expected = model.context().forward(TOKENS[:, :6])
    for layers in range(1, 5):
        with load(four_layers, layers) as model:
            logits = model.context().forward(TOKENS[:, :6])
            profiled = model.context(profile=True)

            assert relative_error(logits, expected) < 0.06
            np.testing.assert_array_equal(profiled.forward(TOKENS[:, :6], vocabulary=[9, 2]), logits[..., [9, 2]])
            assert profiled.profile()[-1].seconds > 0
