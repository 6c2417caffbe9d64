"""Sending, stopping, branching and deleting in the window, with a fake model."""

import threading

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication

from parlour.chats.database import StoreError
from parlour_engine import ContextOverflow, EngineError, Priority
from parlour_engine.errors import TemplateError

WIDE_TEXT = "鰯と🦦, 한글, 👩🏽‍🚀"


def test_the_window_opens_ready_for_typing(app):
    assert "Parlour" in app.window.windowTitle()
    assert app.window.focusWidget() is app.editor


def test_a_reply_streamed_byte_by_byte_is_whole_on_screen_and_in_the_store(app, model):
    app.exchange(model, WIDE_TEXT, WIDE_TEXT)
    assert app.shown_texts == app.stored_texts == [WIDE_TEXT, WIDE_TEXT]
    assert app.get_caption(1) == "41.5 tokens/s  ·  first token in 0.25 s  ·  1,234 tokens reused"
    assert len(model.threads) == 1 and threading.main_thread() not in model.threads | model.load_threads


def test_stopping_inside_a_character_leaves_no_broken_one(app, model):
    model.queue_bytes(WIDE_TEXT.encode()[:8])
    app.send("Go")
    app.wait_until(lambda: app.shown_texts[1] == "鰯と" and model.feed.empty())
    app.click(app.chat.composer.stop)
    app.wait_until(lambda: "tokens/s" in app.get_caption(1))
    assert app.shown_texts == app.stored_texts == ["Go", "鰯と"]
    assert app.get_caption(1).startswith("Stopped")


def test_reading_the_prompt_shows_progress_and_then_the_time_left(app, model):
    model.feed.put((512, 3000))
    app.send("Go")
    app.wait_until(lambda: app.get_caption() == "Reading the chat: 512 of 3,000 tokens")
    model.feed.put((1024, 3000))
    app.wait_until(lambda: "1,024 of 3,000" in app.get_caption() and app.get_caption().endswith(" left"))


def test_shift_enter_breaks_the_line_and_blank_text_is_not_sent(app, qtbot):
    app.send("  \n")
    app.editor.setPlainText("")
    qtbot.keyClicks(app.editor, "a")
    qtbot.keyClick(app.editor, Qt.Key.Key_Return, Qt.KeyboardModifier.ShiftModifier)
    qtbot.keyClicks(app.editor, "b")
    assert app.titles == []
    qtbot.keyClick(app.editor, Qt.Key.Key_Return)
    assert app.stored_texts[0] == "a\nb"


def test_enter_during_a_reply_keeps_the_text_in_the_box(app):
    app.send("First")
    app.send("Second")
    assert (app.stored_texts, app.editor.text()) == (["First", ""], "Second")


def test_quitting_mid_reply_keeps_the_partial_reply_marked(app, model, launch):
    model.queue_bytes(b"Bring a rug")
    app.send("Plan a picnic for nine")
    app.wait_until(lambda: app.shown_texts[1] == "Bring a rug")
    app.quit()
    assert not model.is_open
    again = launch()
    again.open_listed("Plan a picnic for nine")
    assert again.shown_texts == ["Plan a picnic for nine", "Bring a rug"]
    assert again.get_caption(1) == "Interrupted"


def test_a_failed_reply_shows_its_error_in_place_and_can_be_retried(app, model):
    model.queue_bytes(b"Half")
    model.feed.put(EngineError("The weights are not finite."))
    app.send("Go")
    app.wait_for_reply()
    assert (app.stored_texts, app.views[1].error.label.text()) == (["Go", "Half"], "The weights are not finite.")
    model.queue_reply("Whole")
    app.click(app.views[1].error.action)
    app.wait_for_reply()
    assert app.shown_texts == ["Go", "Whole"]


def test_a_message_that_cannot_be_saved_is_not_sent_and_stays_in_the_box(app, model, monkeypatch):
    def refuse(*_):
        raise StoreError("The disk is full.")

    monkeypatch.setattr(app.store, "add_message", refuse)
    app.send("Keep me")
    assert (app.editor.text(), app.banner, model.requests) == ("Keep me", "The disk is full.", [])


def test_regenerating_and_editing_make_branches_that_can_be_stepped_through(app, model, qtbot):
    app.exchange(model, "Name a tree", "Oak")
    app.exchange(model, "Another", "Elm")
    model.queue_reply("Ash")
    app.click(app.views[1].footer.regenerate)
    app.wait_for_reply()
    assert (app.shown_texts, app.views[1].footer.branch.text()) == (["Name a tree", "Ash"], "2/2")
    app.click(app.views[1].footer.previous)
    assert (app.shown_texts, app.views[1].footer.branch.text()) == (["Name a tree", "Oak", "Another", "Elm"], "1/2")

    app.editor.setPlainText("an unsent thought")
    app.click(app.views[2].footer.edit)
    assert app.editor.text() == "Another"
    app.exchange(model, "A bird", "Wren")
    assert (app.shown_texts, app.views[2].footer.branch.text()) == (["Name a tree", "Oak", "A bird", "Wren"], "2/2")
    assert [message["content"] for message in model.requests[-1].messages] == ["Name a tree", "Oak", "A bird"]
    assert app.editor.text() == "an unsent thought"


def test_an_edit_goes_to_its_own_branch_even_if_another_is_shown_by_then(app, model):
    app.exchange(model, "Name a tree", "Oak")
    app.exchange(model, "Another", "Elm")
    app.click(app.views[2].footer.edit)
    model.queue_reply("Ash")
    app.click(app.views[1].footer.regenerate)
    app.wait_for_reply()
    app.exchange(model, "A bird", "Wren")
    assert app.shown_texts == ["Name a tree", "Oak", "A bird", "Wren"]


def test_a_reply_carries_on_in_its_own_chat_while_another_is_open(app, model):
    app.send("First chat")
    app.editor.setPlainText("draft")
    app.click(app.window.sidebar.new_chat)
    assert (app.shown_texts, app.editor.text()) == ([], "")
    model.title = "Done"
    model.queue_reply("Answer")
    app.wait_until(lambda: app.titles == ["Done"])
    app.open_listed("Done")
    assert (app.shown_texts, app.editor.text()) == (["First chat", "Answer"], "draft")


def test_the_title_is_a_background_request_of_the_same_chat(app, model):
    model.title = '"Picnic plans."'
    app.exchange(model, "Plan a picnic for nine", "Sure")
    app.wait_until(lambda: app.titles == ["Picnic plans"])
    chat_id = app.chat.conversation.chat_id
    assert [(request.priority, request.owner) for request in model.requests] == [
        (Priority.REPLY, chat_id),
        (Priority.BACKGROUND, chat_id),
    ]


def test_typed_markup_stays_text(app, model):
    typed = "<b>bold</b> & **stars**\n<img src='/etc/hostname'>"
    app.exchange(model, typed, "<i>mine</i>")
    assert app.shown_texts == [typed, "<i>mine</i>"]


def test_a_reply_can_be_edited_and_then_continued(app, model):
    app.exchange(model, "Name a tree", "Oak")
    app.click(app.views[1].footer.edit)
    app.send("A weeping")
    assert (app.shown_texts, app.get_caption(), app.views[1].footer.branch.text()) == (
        ["Name a tree", "A weeping"],
        "Edited",
        "2/2",
    )
    model.queue_reply(" willow")
    app.click(app.views[1].footer.continue_button)
    app.wait_for_reply()
    assert app.shown_texts == app.stored_texts == ["Name a tree", "A weeping willow"]
    (request,) = [request for request in model.requests if request.continue_last]
    assert request.messages[-1] == {"role": "assistant", "content": "A weeping"}


def test_a_refused_continuation_leaves_the_reply_as_it_was(app, model):
    app.exchange(model, "Name a tree", "Oak")
    before, model.rejection = app.chat.conversation.turns[-1], ContextOverflow(600, 512)
    app.press("Ctrl+J")
    app.wait_until(lambda: "600" in app.banner)
    assert app.store.get_turns(before.message.chat_id)[-1] == app.chat.conversation.turns[-1] == before


def test_reasoning_is_folded_timed_kept_and_given_back_to_the_model(app, model):
    model.queue_reasoning("Acorns, so **oak**.")
    app.send("Name a tree")
    app.wait_until(lambda: app.views[1].reasoning_toggle)
    assert app.views[1].reasoning_toggle.text().startswith("Thinking…") and app.views[1].reasoning is None
    model.queue_reply("Oak")
    app.wait_for_reply()
    app.click(app.views[1].reasoning_toggle)
    assert app.views[1].reasoning_toggle.text().startswith("Thought for 12 s")
    assert (app.views[1].reasoning.toPlainText(), app.shown_texts[1]) == ("Acorns, so oak.", "Oak")
    app.exchange(model, "Why?", "Because")
    assert model.requests[-1].messages[1]["reasoning_content"] == "Acorns, so **oak**."


def test_the_meter_shows_the_context_after_the_last_reply(app, model):
    assert app.chat.composer.meter.isHidden()
    app.exchange(model, "Hi", "Hello")
    assert app.chat.composer.meter.text() == "1,309 / 4,096"


def test_a_message_is_copied_as_it_was_written(app, model):
    app.exchange(model, "Hi", "**Hello**")
    app.click(app.views[1].footer.copy)
    assert QApplication.clipboard().text() == "**Hello**"


@pytest.mark.parametrize(
    ("error", "action"),
    [
        (ContextOverflow(9, 8), "Load options…"),
        (TemplateError("Oh"), "Load options…"),
        (MemoryError(), "Choose a model…"),
        (EngineError("No model of context.gguf has a chat template under Servers"), "Try again"),
    ],
)
def test_an_errors_action_follows_from_its_type_and_is_kept_with_the_chat(app, model, error, action):
    chat_id = app.open_new(["Hi", "Hello"])
    model.rejection = error
    app.press("Ctrl+R")
    app.wait_for_reply()
    app.press("Ctrl+N")
    app.chat.open_chat(chat_id)
    assert app.views[-1].error.action.text() == action
