"""The engine thread serves several callers, and changes model for them."""

import os
import threading
import weakref
from contextlib import closing

import pytest

from parlour.engine_thread import EngineThread
from parlour.engine_thread.events import LoadProgress, ModelLoaded, RequestRejected, RequestStarted
from parlour.library.load_options import save_load_options
from parlour.settings import LoadOptions, Settings
from parlour_engine import Cancelled, DiskCache, EngineError, Finished
from tests.app.engine_events import EventQueue, build_hello_request


@pytest.fixture
def owner():
    return EventQueue()


@pytest.fixture
def engine(model, owner, tmp_path):
    with closing(EngineThread(owner.put, lambda: Settings(threads=1))) as thread:
        thread.load(tmp_path / "first.gguf", use_disk_cache=True)
        owner.wait_for(ModelLoaded)
        yield thread


def test_a_job_for_a_model_of_unknown_size_waits_for_the_running_reply_then_loads_it(engine, model, owner, tmp_path):
    first, second, other = EventQueue(), EventQueue(), tmp_path / "other.gguf"
    save_load_options(other, LoadOptions(context_length=512), LoadOptions())
    engine.submit(build_hello_request, first.put)
    engine.submit(build_hello_request, second.put, other)
    assert engine.call(lambda: len(model.loads)).result() == 1
    model.queue_reply("One")
    assert first.wait_for(Finished).summary.text == "One"
    assert owner.wait_for(LoadProgress).load.is_implicit
    assert second.wait_for(RequestStarted).model_id == str(other)
    assert (model.options[1]["threads"], model.options[1]["context_length"]) == (1, 512)


def test_a_job_cancelled_while_it_waits_loads_nothing(engine, model, tmp_path):
    waiting = EventQueue()
    running = engine.submit(build_hello_request, EventQueue().put)
    engine.submit(build_hello_request, waiting.put, tmp_path / "other.gguf").cancel()
    assert isinstance(waiting.wait_for(RequestRejected).error, Cancelled)
    running.cancel()
    assert len(model.loads) == 1


@pytest.mark.parametrize(("change", "loads"), [("overwritten", 2), ("replaced", 1), ("deleted", 1)])
def test_a_model_is_loaded_again_only_if_its_file_was_overwritten(model, owner, tmp_path, change, loads):
    path, other = tmp_path / "first.gguf", tmp_path / "other.gguf"
    path.touch()
    other.touch()
    with closing(EngineThread(owner.put, Settings)) as engine:
        engine.load(path, use_disk_cache=False)
        owner.wait_for(ModelLoaded)
        changes = {"overwritten": lambda: os.utime(path, (5, 5)), "replaced": lambda: other.replace(path)}
        changes.get(change, path.unlink)()
        engine.submit(build_hello_request, owner.put)
        owner.wait_for(RequestStarted)
    assert len(model.loads) == loads


def test_unloading_gives_back_the_vocabulary_too(tiny_model_path, owner):
    with closing(EngineThread(owner.put, Settings)) as engine:
        engine.load(tiny_model_path, LoadOptions(threads=1), use_disk_cache=False)
        tokenizer = engine.call_with_model(lambda model: weakref.ref(model.tokenizer)).result(20)
        engine.unload()
        assert engine.call(tokenizer).result(20) is None


def test_a_refusal_carries_the_error_itself(engine, model, tmp_path):
    events, model.rejection = EventQueue(), EngineError("No.")
    engine.submit(build_hello_request, events.put)
    assert events.wait_for(RequestRejected).error is model.rejection
    engine.submit(build_hello_request, events.put, tmp_path / "broken.gguf")
    assert "not a GGUF" in str(events.wait_for(RequestRejected).error)


def test_background_work_waits_for_replies_and_other_work_does_not(engine, model):
    engine.submit(build_hello_request, EventQueue().put)
    later = engine.call(threading.current_thread, background=True)
    with pytest.raises(ZeroDivisionError):
        engine.call(lambda: 1 / 0).result(20)
    assert not later.done()
    model.queue_reply("Done")
    assert {later.result(20)} == model.threads


@pytest.mark.parametrize(("model_has_cache", "extra_calls"), [(True, []), (False, ["chat"])])
def test_the_disk_forgets_a_chat_once(engine, model, owner, tmp_path, monkeypatch, model_has_cache, extra_calls):
    calls = []
    monkeypatch.setattr(DiskCache, "forget", lambda _, name: calls.append(name))
    engine.load(tmp_path / "first.gguf", use_disk_cache=model_has_cache)
    owner.wait_for(ModelLoaded)
    engine.evict_chat("chat").result(20)
    assert (model.evicted, calls) == (["chat"], extra_calls)


def test_closing_answers_every_job(engine, tmp_path):
    running, waiting = EventQueue(), EventQueue()
    engine.submit(build_hello_request, running.put)
    running.wait_for(RequestStarted)
    engine.submit(build_hello_request, waiting.put, tmp_path / "other.gguf")
    background = engine.call(print, background=True)
    engine.close()
    assert running.wait_for(Finished).summary.reason == "cancelled"
    assert isinstance(waiting.wait_for(RequestRejected).error, Cancelled) and background.cancelled()
