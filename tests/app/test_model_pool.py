"""Several models share one memory budget. The files are real, so that they have sizes, and most models are fakes."""

import os
import shutil
import threading
from contextlib import closing
from dataclasses import replace

import pytest

from parlour.engine_thread import EngineThread, memory_budget, model_pool
from parlour.engine_thread.events import (
    LoadProgress,
    ModelLoaded,
    ModelLoadFailed,
    ModelRole,
    ModelUnavailableError,
    RequestRejected,
    RequestStarted,
)
from parlour.engine_thread.memory_budget import Footprint, MemoryBudget
from parlour.library.load_options import save_load_options
from parlour.settings import LoadOptions, Settings
from parlour_engine import Cancelled, CompletionRequest, EngineError, Failed, Finished, Model
from parlour_engine.survey import survey
from tests.app.engine_events import EventQueue, build_hello_request
from tests.app.fake_model import FakeModel
from tests.app.library.tiny_gguf import MIB, write_gguf

SETTINGS = Settings(threads=1, context_length=256, gpu_layers=0, disk_cache=False)
TIMEOUT_SECONDS = 20


class Harness:
    """An engine whose current model is "a"."""

    def __init__(self, directory, source_path, monkeypatch):
        self.events = EventQueue()
        self.paths = {name: shutil.copy(source_path, directory / f"{name}.gguf") for name in ("a", "b", "c", "broken")}
        self.models = {name: FakeModel() for name in self.paths}
        for model in self.models.values():
            model.context_length = SETTINGS.context_length
        self.set_capacity(4)
        monkeypatch.setattr(memory_budget, "get_free_memory", lambda _: self.total_bytes)
        monkeypatch.setattr(Model, "load", lambda path, **options: self.models[path.stem].load(path, **options))
        self.engine = EngineThread(self.events.put, lambda: SETTINGS)
        self.load("a")

    def set_capacity(self, model_count):
        """A tiny model takes a little over 32 MiB, a load needs 256 MiB more, and a tenth of the memory is not used."""
        self.total_bytes = int((256 + 32 * model_count + 24) * MIB / 0.9)

    def load(self, name, use_disk_cache=False):
        load = self.engine.load(self.paths[name], SETTINGS.load_defaults, use_disk_cache=use_disk_cache)
        while self.events.wait_for(ModelLoaded).load is not load:
            pass

    def submit(self, name):
        events = EventQueue()
        self.engine.submit(build_hello_request, events.put, self.paths[name])
        return events

    def start_reply(self, name):
        events = self.submit(name)
        events.wait_for(RequestStarted)
        return events

    def finish_reply(self, name, events):
        self.models[name].queue_reply(f"From {name}")
        assert events.wait_for(Finished).summary.text == f"From {name}"

    def use(self, *names):
        for name in names:
            self.finish_reply(name, self.submit(name))

    def lease(self, name):
        return self.engine.lease_model(self.paths[name], SETTINGS.load_defaults, ModelRole.EMBEDDING)

    def list_open_models(self):
        def list_names():
            return [name for name, model in self.models.items() if model.is_open]

        return self.engine.call(list_names).result(TIMEOUT_SECONDS)

    def wait_until_blocked(self):
        while not self.engine.call(lambda: self.engine._pool.is_load_blocked).result(TIMEOUT_SECONDS):
            assert not self.models["b"].loads


@pytest.fixture
def harness(tmp_path, tiny_model_path, monkeypatch):
    harness = Harness(tmp_path, tiny_model_path, monkeypatch)
    with closing(harness.engine):
        yield harness


def test_a_load_stalls_neither_a_running_reply_nor_a_new_one(harness):
    running = harness.start_reply("a")
    harness.models["b"].may_load.clear()
    waiting = harness.submit("b")
    harness.events.wait_for(LoadProgress)
    harness.finish_reply("a", running)
    harness.use("a")
    assert waiting.empty()
    harness.models["b"].may_load.set()
    harness.finish_reply("b", waiting)
    assert harness.models["a"].threads == harness.models["b"].threads != harness.models["b"].load_threads


def test_models_generate_together_and_one_failure_ends_only_its_own_reply(harness):
    first, second, third = map(harness.start_reply, "abc")
    harness.models["c"].feed.put(EngineError("The step failed."))
    assert str(third.wait_for(Failed).error) == "The step failed."
    harness.finish_reply("b", second)
    harness.finish_reply("a", first)


def test_a_loaded_model_is_reused_and_becomes_current(harness):
    harness.use("b", "a")
    assert [harness.events.wait_for(ModelLoaded).load.path.stem for _ in range(2)] == ["b", "a"]
    assert harness.engine.call_with_model(lambda model: model).result(TIMEOUT_SECONDS) is harness.models["a"]
    assert len(harness.models["a"].loads) == 1
    assert harness.engine.list_loaded_paths() == [harness.paths["a"], harness.paths["b"]]


def test_the_least_recently_used_model_is_evicted(harness):
    harness.set_capacity(2)
    harness.use("b", "a", "c")
    assert harness.list_open_models() == ["a", "c"]


def test_an_idle_model_is_evicted_before_an_older_one_that_is_generating(harness):
    harness.set_capacity(2)
    running = harness.start_reply("a")
    harness.use("b", "c")
    assert harness.list_open_models() == ["a", "c"]
    harness.finish_reply("a", running)


def test_a_model_that_does_not_fit_waits_for_running_replies_and_is_not_overtaken(harness):
    harness.set_capacity(1)
    running, waiting = harness.start_reply("a"), harness.submit("b")
    harness.wait_until_blocked()
    later = harness.submit("a")
    assert harness.list_open_models() == ["a"] and later.empty()
    harness.finish_reply("a", running)
    waiting.wait_for(RequestStarted)
    assert harness.list_open_models() == ["b"]
    harness.finish_reply("b", waiting)
    harness.finish_reply("a", later)


def test_a_lease_does_not_wait_behind_a_blocked_load(harness):
    harness.set_capacity(1)
    running, waiting = harness.start_reply("a"), harness.submit("b")
    harness.wait_until_blocked()
    embedding_path = harness.paths["c"]
    harness.paths["c"].unlink()  # so that it is not rejected as a second chat model
    with harness.engine.lease_model(embedding_path, LoadOptions(), ModelRole.EMBEDDING):
        assert harness.list_open_models() == ["a", "c"]
    harness.finish_reply("a", running)
    harness.finish_reply("b", waiting)


def test_only_one_model_is_on_the_gpu(harness):
    harness.models["a"].gpu_layers = 24
    save_load_options(harness.paths["c"], LoadOptions(gpu_layers="auto"), LoadOptions())
    harness.use("b")
    assert harness.list_open_models() == ["a", "b"]
    harness.use("c")
    assert harness.list_open_models() == ["b", "c"]


def test_the_idle_timeout_spares_the_current_model_and_those_in_use(harness, monkeypatch):
    monkeypatch.setattr(model_pool, "IDLE_TIMEOUT_SECONDS", 0)
    running = harness.start_reply("a")
    with harness.lease("c"):
        with harness.lease("c"):
            harness.use("b")
        assert harness.list_open_models() == ["a", "b", "c"]
        harness.finish_reply("a", running)
        assert harness.list_open_models() == ["b", "c"]
    assert harness.list_open_models() == ["b"]
    assert len(harness.models["c"].loads) == 1


def test_the_idle_timeout_wakes_an_idle_engine(harness, monkeypatch):
    monkeypatch.setattr(model_pool, "IDLE_TIMEOUT_SECONDS", 0.1)
    closed = threading.Event()
    harness.models["a"].close = closed.set
    harness.use("b")
    assert closed.wait(TIMEOUT_SECONDS)


def test_a_leased_model_is_neither_evicted_nor_unloaded(harness):
    harness.set_capacity(2)
    with harness.lease("c"):
        harness.use("b")
        assert harness.list_open_models() == ["b", "c"]
        harness.engine.unload()
        assert harness.list_open_models() == ["c"]


def test_a_chat_model_that_does_not_fit_is_not_loaded_for_embedding(harness):
    harness.set_capacity(1)
    future = harness.engine.call_with_embedding_model(id, harness.paths["b"])
    with pytest.raises(ModelUnavailableError, match="b does not fit in memory"):
        future.result(TIMEOUT_SECONDS)
    assert harness.list_open_models() == ["a"]


def test_unloading_closes_every_chat_model_and_ends_its_replies(harness):
    replies = [harness.start_reply(name) for name in "ab"]
    harness.engine.unload()
    assert [events.wait_for(Finished).summary.reason for events in replies] == ["cancelled"] * 2
    assert harness.list_open_models() == []


def test_replacing_the_current_model_closes_it_and_other_replies_continue(harness):
    other, replaced = map(harness.start_reply, "ab")
    harness.load("c")
    assert replaced.wait_for(Finished).summary.reason == "cancelled"
    assert harness.list_open_models() == ["a", "c"]
    harness.finish_reply("a", other)


@pytest.mark.parametrize(("capacity", "use_disk_cache"), [(1, False), (4, True)])
def test_a_replacement_ends_other_replies_for_their_memory_or_a_cache_setting(harness, capacity, use_disk_cache):
    other = harness.start_reply("a")
    harness.use("b")
    harness.set_capacity(capacity)
    harness.load("c", use_disk_cache)
    assert other.wait_for(Finished).summary.reason == "cancelled"
    assert harness.list_open_models() == ["c"]


def test_a_failed_load_and_the_return_to_the_current_model_leave_its_reply_running(harness):
    running = harness.start_reply("a")
    assert "not a GGUF" in str(harness.submit("broken").wait_for(RequestRejected).error)
    assert harness.events.wait_for(ModelLoadFailed).load.is_implicit
    harness.load("a")
    harness.finish_reply("a", running)
    assert len(harness.models["a"].loads) == 1


def test_deleting_a_chat_evicts_it_from_every_model(harness):
    running = harness.start_reply("a")
    harness.use("b")
    harness.engine.evict_chat("chat").result(TIMEOUT_SECONDS)
    assert running.wait_for(Finished).summary.reason == "cancelled"
    assert [harness.models[name].evicted for name in "ab"] == [["chat"], ["chat"]]


@pytest.mark.parametrize(("change", "expected_threads"), [("options", 3), ("overwritten", 1), ("replaced", 1)])
def test_a_model_in_the_pool_is_reloaded_after_a_change(harness, change, expected_threads):
    harness.use("b")
    path = harness.paths["a"]
    changes = {
        "options": lambda: save_load_options(path, LoadOptions(threads=3), LoadOptions()),
        "overwritten": lambda: os.utime(path, (5, 5)),
        "replaced": lambda: harness.paths["c"].replace(path),
    }
    changes[change]()
    harness.use("a")
    assert [options["threads"] for options in harness.models["a"].options] == [1, expected_threads]
    assert harness.engine.list_loaded_paths() == [harness.paths["b"], path]


def test_closing_cancels_a_load_and_closes_every_model(harness):
    harness.models["b"].may_load.clear()
    waiting = harness.submit("b")
    harness.events.wait_for(LoadProgress)
    harness.engine.close()
    assert isinstance(waiting.wait_for(RequestRejected).error, Cancelled)
    assert not any(model.is_open for model in harness.models.values())
    assert not any(thread.is_alive() for thread in harness.models["a"].load_threads)


def test_a_model_that_finishes_loading_after_an_unload_is_closed(harness, monkeypatch):
    model = harness.models["b"]

    def load_and_unload(path, **options):
        model.load(path, **options)
        harness.engine.unload()
        return model

    monkeypatch.setattr(Model, "load", load_and_unload)
    assert isinstance(harness.submit("b").wait_for(RequestRejected).error, Cancelled)
    assert model.loads and harness.list_open_models() == []


def test_two_real_models_give_the_replies_that_they_give_alone(tiny_model_path, marked_path):
    def complete(model):
        return CompletionRequest("Hello", max_tokens=12, sampling=replace(model.sampling, temperature=0))

    expected = []
    for path in (tiny_model_path, marked_path):
        with Model.load(path, threads=1, context_length=256) as model:
            expected.append(list(model.stream(complete(model)))[-1].summary.text)
    with closing(EngineThread(get_settings=lambda: SETTINGS)) as engine:
        for _ in range(2):
            replies = {path: EventQueue() for path in (tiny_model_path, marked_path)}
            for path, events in replies.items():
                engine.submit(complete, events.put, path)
            assert [events.wait_for(Finished).summary.text for events in replies.values()] == expected
        assert engine.list_loaded_paths() == [tiny_model_path, marked_path]


@pytest.mark.parametrize(
    ("total_mib", "context_length", "expected"), [(4096, None, True), (1000, None, False), (1000, 2048, True)]
)
def test_the_budget_counts_unfilled_kv_caches(tmp_path, monkeypatch, total_mib, context_length, expected):
    """The cache takes 8 KiB a token, so a default context of 32,768 takes 256 MiB, and several may be retained."""
    info = survey(write_gguf(tmp_path / "large.gguf", heads=8, kv_heads=8, head_size=128, context=2**18))
    monkeypatch.setattr(memory_budget, "get_free_memory", lambda _: total_mib * MIB)
    loaded = [Footprint(info, 32_768)]
    assert MemoryBudget(loaded).can_fit(Footprint(info, context_length), loaded) is expected
