"""The sidebar, search and find, in the window."""

import os
import sys
from contextlib import closing

import pytest
from PySide6.QtWidgets import QFileDialog, QLineEdit

from parlour.chats.records import ChatOptions, Role, Status
from parlour.chats.repository import ChatRepository
from parlour.library.local.search_paths import list_opened_files
from parlour.ui import theme
from parlour.utils.paths import get_data_directory
from tests.app.chats.sample_chats import add_chat, find_files_containing


def get_current_match(app):
    """The view with the current match, which must be in sight."""
    for view in app.views:
        for mark in view.text.extraSelections():
            if mark.format.background().color().name() == theme.get_colours().accent:
                top = view.y() + view.text.y() + view.text.cursorRect(mark.cursor).top()
                assert 0 <= top < app.chat.transcript.height()
                return view.text.toPlainText()[-20:], mark.cursor.selectedText()
    return None


def test_a_chat_can_be_pinned_and_renamed(app, qtbot):
    add_chat(app.store, ["Hi"], "Recent")
    app.chat.open_chat(add_chat(app.store, ["Hi"], "Old", days_ago=3))
    assert [entry.text for entry in app.sidebar.list.entries] == ["Today", "Recent", "Previous 7 days", "Old"]
    app.click(app.window.header.more)
    app.choose_menu_item("Pin")
    app.press("F2")
    qtbot.keyClicks(app.sidebar.list.findChild(QLineEdit), "<b>Mine")
    app.press("Return")
    app.wait_until(
        lambda: [entry.text for entry in app.sidebar.list.entries] == ["Pinned", "<b>Mine", "Today", "Recent"]
    )


def test_the_model_does_not_rename_a_chat_that_the_user_has_named(app, model):
    model.title = "Its own idea"
    app.send("Hi")
    app.store.rename_chat(app.chat.conversation.chat_id, "Mine")
    model.queue_reply("Hello")
    app.wait_for_reply()
    assert (app.titles, len(model.requests)) == (["Mine"], 1)


def test_undo_brings_back_a_deleted_chat_with_its_draft_and_partial_reply(app, model):
    model.queue_bytes(b"the code is")
    app.send("Remember")
    app.wait_until(lambda: app.shown_texts[1] == "the code is")
    app.editor.setPlainText("a draft")
    app.click(app.window.header.more)
    app.choose_menu_item("Delete")
    assert (app.titles, app.shown_texts, app.editor.text()) == ([], [], "")
    app.click(app.chat.toast.undo)
    assert (app.shown_texts, app.editor.text(), model.evicted) == (["Remember", "the code is"], "a draft", [])
    assert app.chat.toast.isHidden()


def test_quitting_or_crashing_in_the_time_for_undo_still_erases(app, launch, model):
    first = app.open_new(["quince"])
    app.press("Ctrl+Shift+Backspace")
    app.quit()
    assert (find_files_containing(get_data_directory(), "quince"), model.evicted) == ([], [first])
    with closing(ChatRepository(get_data_directory())) as crashed:
        crashed.persistent_store.mark_deleted(add_chat(crashed.persistent_store, ["medlar"]), True)
    launch().wait_until(lambda: not find_files_containing(get_data_directory(), "medlar"))


def test_the_draft_of_a_new_chat_and_an_unfinished_edit_outlive_quitting(app, launch):
    app.editor.setPlainText("not sent yet")
    app.open_new(["Hi", "Hello"])
    app.press("Up")
    app.editor.setPlainText("Hi there")
    app.quit()
    again = launch()
    assert again.editor.text() == "not sent yet"
    again.open_listed("Prepared")
    assert (again.editor.text(), again.chat.conversation.draft.editing.text) == ("Hi there", "Hi")


def test_search_jumps_to_a_hit_deep_in_a_message_on_another_branch(app, qtbot):
    texts = [f"Message {number}" for number in range(200)]
    texts[51] = "filler\n\n" * 600 + "明日の天気は晴れ"
    chat_id = add_chat(app.store, texts)
    app.store.add_message(
        chat_id, app.store.get_turns(chat_id)[10].message.id, Role.ASSISTANT, "Another way", Status.COMPLETE
    )
    app.press("Ctrl+K")
    app.window.focusWidget().setText("天気")
    app.wait_until(lambda: app.sidebar.list.pattern)
    app.press("Return")
    assert get_current_match(app) == ("ller\nfiller\n明日の天気は晴れ", "天気")
    app.press("Esc")
    assert (app.sidebar.search.text(), app.window.focusWidget(), get_current_match(app)) == ("", app.editor, None)


def test_find_steps_through_a_chat_from_the_latest_match(app, qtbot):
    app.open_new(["🦦 an Oak", *["filler"] * 100, "oak and OAK"])
    app.press("Ctrl+F")
    qtbot.keyClicks(app.window.focusWidget(), "oak")
    assert (app.chat.find_bar.count.text(), get_current_match(app)) == ("3 of 3", ("oak and OAK", "OAK"))
    app.press("F3")
    assert (app.chat.find_bar.count.text(), get_current_match(app)) == ("1 of 3", ("🦦 an Oak", "Oak"))
    qtbot.keyClicks(app.window.focusWidget(), "s")
    assert (app.chat.find_bar.count.text(), get_current_match(app)) == ("No matches", None)


def test_an_exported_chat_can_be_dropped_on_the_window(app, tmp_path, monkeypatch):
    path = tmp_path / "Chat.JSON"
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(path), ""))
    app.open_new(["Hi", "Hello"])
    app.click(app.window.header.more)
    app.choose_menu_item("Export as JSON…")
    app.press("Ctrl+Shift+Backspace")
    app.drop(path)
    app.wait_until(lambda: app.banner == "Imported 1 chat.")
    app.open_listed("Prepared")
    assert app.shown_texts == ["Hi", "Hello"]


def test_a_chat_whose_model_has_an_impossible_path_takes_the_loaded_one(app, model):
    chat_id = add_chat(app.store, ["Hi", "Hello"])
    app.store.set_options(chat_id, ChatOptions(model="x" * 5000))
    app.chat.open_chat(chat_id)
    app.exchange(model, "More", "Oak")
    assert app.stored_texts[-1] == "Oak"


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a file's name is always Unicode")
def test_the_replies_of_a_model_whose_name_is_not_unicode_are_saved(launch, model, tmp_path):
    (path := tmp_path / os.fsdecode(b"caf\xe9.gguf")).touch()
    app = launch(path)
    app.wait_for_model()
    app.exchange(model, "Hi", "Hello")
    app.exchange(model, "More", "Oak")
    assert (app.stored_texts, app.banner) == (["Hi", "Hello", "More", "Oak"], "")


def test_a_failed_import_says_why(app, tmp_path):
    app.window.history_controller.import_file(tmp_path / "absent.json")
    app.wait_until(lambda: "absent.json cannot be read" in app.banner)
    assert "Importing" not in app.banner


def test_a_dropped_model_opens_in_the_picker(app, tiny_model_path):
    app.drop(tiny_model_path)
    app.wait_until(lambda: list_opened_files() == [tiny_model_path])
    assert app.window.picker.isVisible()
