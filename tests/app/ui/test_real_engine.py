"""The window on the real engine."""

import logging
import shutil
from functools import partial

from parlour.chats.records import ChatOptions
from parlour.library.load_options import save_load_options
from parlour.settings import LoadOptions, get_kv_cache_directory
from parlour.ui.models.options_dialog import LoadOptionsDialog
from parlour.utils.paths import get_data_directory
from parlour_engine import DiskCache, Model
from tests.app.chats.sample_chats import add_chat, find_files_containing


def test_stop_ends_a_long_prompt_and_the_next_message_is_answered(launch, real_model_path):
    app = launch(real_model_path)
    app.wait_for_model()
    app.send("apple " * 3000)
    app.wait_until(lambda: " of 3," in app.get_caption(-1))
    app.click(app.chat.composer.stop)
    assert (app.stored_texts[1], app.get_caption(-1)) == ("", "Stopped")
    app.click(app.window.sidebar.new_chat)
    app.send("Hi")
    app.wait_until(lambda: app.shown_texts[1])


def test_a_full_context_shows_its_cut_and_an_oversized_message_stays_in_the_box(launch, tiny_model_path, monkeypatch):
    monkeypatch.setattr(Model, "load", partial(Model.load, context_length=512))
    app = launch(tiny_model_path)
    app.wait_for_model()
    app.open_new([f"{number:02}".ljust(60, "x") for number in range(20)])
    app.window.resize(1100, 4000)
    app.send("More")
    app.wait_for_reply()
    assert len(app.stored_texts) == 22
    (first_seen,) = [
        index for index, view in enumerate(app.views) if view.truncation_marker and view.truncation_marker.isVisible()
    ]
    # At one token a byte, no more than eight of the old turns fit.
    assert 12 <= first_seen <= 20 and first_seen % 2 == 0

    app.send("y" * 900)
    app.wait_until(lambda: app.banner)
    assert "needs 9" in app.banner and "512" in app.banner
    assert (app.editor.text(), len(app.stored_texts)) == ("y" * 900, 22)


def test_a_refused_first_message_leaves_no_chat_behind(launch, tiny_model_path):
    app = launch(tiny_model_path)
    app.wait_for_model()
    app.send("y" * 9000)
    app.wait_until(lambda: app.banner)
    assert (app.editor.text(), app.titles) == ("y" * 9000, [])


def test_data_and_model_can_have_any_characters_in_their_paths(launch, tiny_model_path, tmp_path, monkeypatch):
    home = tmp_path / "Zoë 試験 Папка"
    home.mkdir()
    monkeypatch.setenv("PARLOUR_HOME", str(home))
    app = launch(shutil.copy(tiny_model_path, home / "модель 🦦.gguf"))
    app.wait_for_model()
    app.quit()
    again = launch()
    again.send("Hi")
    again.wait_until(lambda: again.shown_texts[1] or again.chat.composer.stop.isHidden())
    assert again.window.header.model.text() == "модель 🦦"
    assert (again.stored_texts[0], again.banner, again.views[1].error) == ("Hi", "", None)
    assert (home / "chats.sqlite").exists()


def test_a_broken_template_offers_the_options_in_which_it_can_be_overridden(launch, tiny_model_path):
    save_load_options(tiny_model_path, LoadOptions(chat_template="{% for m in messages %}"), LoadOptions())
    app = launch(tiny_model_path)
    app.wait_for_model()
    app.send("Hi")
    app.wait_until(lambda: "chat template is broken" in app.banner)
    app.click(app.chat.banner.action)
    app.wait_until(lambda: app.window.findChild(LoadOptionsDialog))
    dialog = app.window.findChild(LoadOptionsDialog)
    dialog.template.setPlainText("{% for m in messages %}{{ m.content }}{% endfor %}")
    dialog.saved.connect(lambda: setattr(app, "is_saved", True))
    app.click(dialog.confirm)
    app.wait_until(lambda: hasattr(app, "is_saved"))
    app.wait_for_model()
    app.chat.conversation.set_options(ChatOptions(max_tokens=4))
    app.click(app.chat.composer.send)
    app.wait_for_reply()
    assert (app.stored_texts[0], app.banner) == ("Hi", "") and "tokens/s" in app.get_caption()


def chat_at_length(app, secret):
    app.wait_for_model()
    app.chat.conversation.set_options(ChatOptions(f"Remember {secret}", max_tokens=4))
    app.send(f"{secret} " * 30)
    app.wait_for_reply()
    app.editor.setPlainText(f"a draft about {secret}")
    app.chat.conversation.save()
    app.repository.maintenance.update_index_and_backup().result()


def get_cached_bytes():
    with DiskCache(get_kv_cache_directory()) as cache:
        return cache.size_bytes


def test_once_undo_has_expired_a_deleted_chat_is_in_no_file(launch, tiny_model_path):
    app = launch(tiny_model_path)
    chat_at_length(app, "quince")
    app.wait_until(get_cached_bytes)
    assert {"search.sqlite", "chats.sqlite-wal"} < set(find_files_containing(get_data_directory(), "quince"))
    app.chat.toast.timer.setInterval(1)
    app.press("Ctrl+Shift+Backspace")
    app.wait_until(lambda: not find_files_containing(get_data_directory(), "quince") and not get_cached_bytes())
    app.quit()
    assert (find_files_containing(get_data_directory(), "quince"), get_cached_bytes()) == ([], 0)


def test_a_temporary_chat_reaches_no_file_and_no_log(launch, tiny_model_path, caplog):
    caplog.set_level(logging.INFO)
    app = launch(tiny_model_path)
    add_chat(app.store, ["So that there is something to back up"])
    app.click(app.window.header.temporary)
    chat_at_length(app, "quince")
    assert app.sidebar.list.entries[0].text == "Temporary" and "tokens/s" in app.get_caption()
    assert find_files_containing(get_data_directory(), "quince") == []
    app.quit()
    assert (find_files_containing(get_data_directory(), "quince"), get_cached_bytes()) == ([], 0)
    assert "quince" not in caplog.text and launch().titles == ["Prepared"]
