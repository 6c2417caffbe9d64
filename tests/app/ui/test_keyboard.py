"""Shortcuts, typing and input methods."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QInputMethodEvent
from PySide6.QtWidgets import QApplication

from parlour.ui.shortcuts import Command


def test_no_two_commands_share_a_key(qapp):
    keys = [key.toString() for command in Command for key in command.keys]
    assert all(keys) and len(keys) == len(set(keys))


def test_a_chat_can_be_held_from_the_keyboard(app, model):
    app.exchange(model, "Name a tree", "Oak")
    model.queue_reply("Elm")
    app.press("Ctrl+R")
    app.wait_for_reply()
    app.press("Alt+Left")
    app.press("Ctrl+Shift+C")
    assert QApplication.clipboard().text() == "Oak"
    app.press("Ctrl+N")
    app.press("Ctrl+PgDown")
    app.send("Go on")
    app.press("Esc")
    assert (app.shown_texts, app.get_caption()) == (["Name a tree", "Oak", "Go on", ""], "Stopped")


def test_typing_in_the_transcript_goes_to_the_message_box(app):
    app.open_new(["Hi", "Hello"])
    app.views[1].text.setFocus()
    app.qtbot.keyClick(app.views[1].text, "w")
    assert (app.editor.text(), app.window.focusWidget()) == ("w", app.editor)
    QApplication.clipboard().setText("hy")
    app.views[1].text.setFocus()
    app.press("Ctrl+V")
    assert (app.editor.text(), app.window.focusWidget()) == ("why", app.editor)


def test_the_enter_that_accepts_an_input_methods_word_does_not_send(app, qtbot):
    QApplication.sendEvent(app.editor, QInputMethodEvent("てんき", []))
    qtbot.keyClick(app.editor, Qt.Key.Key_Return)
    commit = QInputMethodEvent()
    commit.setCommitString("天気")
    QApplication.sendEvent(app.editor, commit)
    assert app.titles == []
    qtbot.keyClick(app.editor, Qt.Key.Key_Return)
    assert app.stored_texts == ["天気", ""]
