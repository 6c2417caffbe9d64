"""First launch, the picker, and the settings that go with a model."""

import os
import re
import threading

import pytest

from parlour.library import download_queue, resolve
from parlour.library.candidates import DownloadCandidate
from parlour.library.hub.names import HubName
from parlour.library.load_options import save_load_options
from parlour.settings import LoadOptions, load_settings
from parlour.utils.paths import get_data_directory, get_models_directory
from parlour.utils.progress import Progress
from parlour_engine import Cancelled, EngineError, Model
from parlour_engine.backend import hardware
from tests.app.library.tiny_gguf import MIB, write_gguf


class FakePull:
    """Fakes `pull`: it stays at 40% until the test lets it end."""

    def __init__(self, result):
        self.result = result
        self.names = []
        self.may_end = threading.Event()
        self.was_cancelled = False

    def __call__(self, name, progress, cancel):
        self.names.append(name)
        progress(Progress("Downloading it", 0.4))
        while not self.may_end.wait(0.005):
            if cancel.is_set():
                self.was_cancelled = True
                raise Cancelled("The download was cancelled.")
        if isinstance(self.result, Exception):
            raise self.result
        return self.result


@pytest.fixture
def download(monkeypatch, model_file):
    fake = FakePull(model_file)
    monkeypatch.setattr(resolve, "pull", fake)
    return fake


@pytest.fixture
def downloading(launch, model, download):
    app = launch()
    app.wait_for_model()
    assert download.names == []
    app.click(app.chat.welcome.download)
    app.wait_until(lambda: app.chat.welcome.progress.stage.text() == "Downloading it")
    return app


def test_first_launch_is_one_click_from_a_working_chat(downloading, download, model):
    downloading.send("Too early")
    assert downloading.editor.text() == "Too early"
    download.may_end.set()
    downloading.wait_for_model()
    downloading.exchange(model, "Hi", "Hello")
    assert download.names == ["HuggingFaceTB/SmolLM2-360M-Instruct"]
    assert downloading.shown_texts == ["Hi", "Hello"]


def test_a_failed_download_says_why_and_is_offered_again(downloading, download):
    download.result = EngineError("Hugging Face cannot be reached.")
    download.may_end.set()
    downloading.wait_until(lambda: downloading.banner == "Hugging Face cannot be reached.")
    assert downloading.chat.welcome.download.isVisible()


def test_a_download_can_be_cancelled(downloading, download):
    downloading.click(downloading.chat.welcome.progress.cancel)
    downloading.wait_until(lambda: download.was_cancelled)
    assert downloading.chat.welcome.download.isVisible() and not downloading.banner


def test_quitting_ends_a_download_and_leaves_no_thread(downloading, download):
    downloading.quit()
    assert download.was_cancelled
    assert not {"engine", "library"} & {thread.name for thread in threading.enumerate()}


def test_the_last_model_loads_behind_the_window_and_answers_what_was_sent_meanwhile(app, launch, model, model_file):
    app.quit()
    model.may_load.clear()
    again = launch()
    model.queue_reply("Hello")
    again.send("Hi")
    assert again.get_caption(1) == "Waiting for the model…"
    model.may_load.set()
    again.wait_for_reply()
    assert again.shown_texts == ["Hi", "Hello"]
    assert [path for path, _ in model.loads] == [model_file, model_file]


def test_quitting_abandons_a_load(launch, model, model_file):
    model.may_load.clear()
    app = launch(model_file)
    app.wait_until(lambda: model.load_threads)
    app.quit()
    assert model.loads == []


def test_a_bad_file_gives_a_message_and_the_working_model_comes_back(app, model, model_file, tmp_path):
    app.editor.setPlainText("a draft")
    app.click(app.window.header.model)
    app.window.picker.file_chosen.emit(tmp_path / "broken.gguf")
    app.wait_for_model()
    assert "is not a GGUF file" in app.window.picker.banner.label.text() and app.window.picker.isVisible()
    assert (app.editor.text(), model.is_open, load_settings().last_model) == ("a draft", True, str(model_file))


def test_the_picker_gives_the_reason_why_a_file_cannot_run(app):
    (get_models_directory() / "notes.gguf").write_text("These are not weights, only some words.")
    picker = app.window.picker
    app.click(app.window.header.model)
    picker.local.filter.setText("notes")
    app.wait_until(lambda: "notes.gguf is not a GGUF file" in picker.local.details.reason.text())
    assert not picker.local.details.load.isVisible()


def test_a_first_launch_offers_the_models_that_other_programs_have(launch, model, isolated_home):
    theirs = write_gguf(isolated_home / ".lmstudio" / "models" / "acme" / "otter" / "otter.gguf")
    app = launch()
    app.wait_until(lambda: app.chat.welcome.choose.property("variant") == "primary")
    app.click(app.chat.welcome.choose)
    app.wait_until(app.window.picker.local.details.load.isVisible)
    app.click(app.window.picker.local.details.load)
    app.wait_until(lambda: model.loads and not app.window.picker.isVisible())
    assert app.window.model_manager.path == theirs


@pytest.mark.parametrize("was_in_use", [False, True])
def test_a_forced_load_that_cannot_fit_fails_cleanly_and_the_draft_and_the_model_survive(
    launch, monkeypatch, was_in_use
):
    large_context_model = write_gguf(
        get_models_directory() / "large-context.gguf", heads=8, kv_heads=8, head_size=128, context=2**18
    )
    first = large_context_model if was_in_use else write_gguf(get_models_directory() / "other.gguf")
    monkeypatch.setattr(hardware, "get_available_memory", lambda: 512 * MIB)
    app = launch(first)
    app.wait_for_model()
    app.editor.setPlainText("a draft")
    app.click(app.window.header.model)
    picker = app.window.picker
    details = picker.local.details
    picker.local.filter.setText("large-context")
    app.wait_until(lambda: details.estimate and details.title.text() == "large-context")
    details.panel.slider.setValue(details.panel.slider.maximum())
    assert details.load.text() == "Load anyway" and "tokens fits" in details.panel.summary.text()
    app.click(details.load)
    app.wait_until(picker.banner.label.text)
    app.wait_for_model()
    assert re.search(r"needs 2,\d{3} MiB, and 512 MiB are free. Use a context of [\d,]+", picker.banner.label.text())
    assert (app.editor.text(), app.window.model_manager.path) == ("a draft", first)
    assert app.window.isVisible() and details.load.text() == "Load anyway"


def test_a_model_loads_with_its_remembered_options_and_unloading_closes_it(launch, tiny_model_path, monkeypatch):
    loaded, closed = [], []
    load, close = Model.load, Model.close
    monkeypatch.setattr(Model, "close", lambda model: close(model) or closed.append(model))
    monkeypatch.setattr(Model, "load", lambda *given, **options: loaded.append(load(*given, **options)) or loaded[-1])
    save_load_options(tiny_model_path, LoadOptions(context_length=768, chat_template="Otter"), LoadOptions())
    app = launch(tiny_model_path)
    app.wait_for_model()
    assert (loaded[0].context_length, loaded[0].template.render([{"role": "user", "content": "Hi"}])) == (768, "Otter")
    app.window.model_manager.unload()
    assert app.window.model_manager.path is None
    app.wait_until(lambda: closed == loaded)


def test_choosing_the_model_in_use_loads_it_again_only_if_its_file_has_changed(app, model, model_file):
    app.window.picker.file_chosen.emit(model_file)
    app.wait_for_model()
    assert len(model.loads) == 1
    os.utime(model_file, (0, 0))
    app.window.picker.file_chosen.emit(model_file)
    app.wait_for_model()
    assert len(model.loads) == 2


def test_a_models_warnings_are_shown(launch, model, model_file):
    model.notices = ["The weights could not be locked in memory."]
    app = launch(model_file)
    app.wait_until(lambda: app.banner == "The weights could not be locked in memory.")


def test_turning_the_disk_cache_off_takes_effect_and_is_remembered(app, model):
    app.window.settings_dialog.disk_cache.click()
    app.wait_for_model()
    assert [cache is not None for _, cache in model.loads] == [True, False]
    assert load_settings().disk_cache is False


def test_a_corrupt_store_is_reported_and_the_window_still_works(launch, model, model_file):
    (get_data_directory() / "chats.sqlite").write_bytes(bytes(8192))
    app = launch(model_file)
    app.wait_for_model()
    assert "damaged" in app.banner
    app.exchange(model, "Hi", "Hello")
    assert app.stored_texts == ["Hi", "Hello"]


def test_an_unfinished_download_resumes_without_the_picker_being_opened(launch, model, model_file, monkeypatch):
    asked = threading.Event()

    def pull(_name, _progress, cancel):
        asked.set()
        cancel.wait(20)
        raise Cancelled("Stopped")

    monkeypatch.setattr("parlour.library.download.pull", pull)
    queue = download_queue.DownloadQueue(lambda *_: None)
    queue.start(DownloadCandidate(HubName("owner/otter"), "Otter", 8, 8))
    assert asked.wait(20)
    queue.close()
    asked.clear()
    app = launch(model_file)
    app.wait_until(asked.is_set)
    assert not app.window.picker.isVisible()
