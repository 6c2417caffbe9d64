"""A chat's own model and settings, presets, and the settings dialog."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QLineEdit

from parlour.chats.records import ChatOptions
from parlour.settings import load_settings
from parlour.ui.widgets.base_dialog import BaseDialog
from parlour.utils.paths import get_models_directory
from parlour_engine import Priority, Sampling


def get_last_reply_request(model):
    return [request for request in model.requests if request.priority is Priority.REPLY][-1]


def type_number(app, box, text):
    box.selectAll()
    app.qtbot.keyClick(box, Qt.Key.Key_Delete)
    app.qtbot.keyClicks(box, text)
    app.qtbot.keyClick(box, Qt.Key.Key_Return)


def test_a_chat_has_its_own_prompt_and_sampling_over_the_models_defaults(launch, model, model_file):
    model.sampling = Sampling(temperature=0.6, top_k=20)
    app = launch(model_file)
    panel = app.window.options
    app.click(app.window.header.options)
    app.wait_until(lambda: panel.spin_boxes["top_k"].lineEdit().placeholderText() == "20")
    panel.system_prompt.setPlainText("Be brief")
    type_number(app, panel.spin_boxes["temperature"], "0")
    type_number(app, panel.max_tokens, "50")
    app.open_new(["Elsewhere"])
    app.press("Ctrl+N")
    app.exchange(model, "Hi", "Hello")
    request = get_last_reply_request(model)
    assert request.messages[0] == {"role": "system", "content": "Be brief"}
    assert (request.sampling, request.max_tokens) == (replace(model.sampling, temperature=0), 50)

    app.press("Ctrl+N")
    assert (panel.system_prompt.toPlainText(), panel.spin_boxes["temperature"].number) == ("", None)
    app.chat.open_chat(request.owner)
    type_number(app, panel.spin_boxes["temperature"], "")
    app.exchange(model, "More", "Yes")
    assert (get_last_reply_request(model).sampling, panel.system_prompt.toPlainText()) == (model.sampling, "Be brief")


def test_a_preset_can_be_saved_taken_and_made_the_start_of_new_chats(app, model, qtbot):
    panel = app.window.options
    app.exchange(model, "Hi", "Hello")
    app.click(app.window.header.options)
    panel.system_prompt.setPlainText("Talk like a pirate")
    app.click(panel.save)
    dialog = panel.findChild(BaseDialog)
    dialog.findChild(QLineEdit).setText("Pirate")
    dialog.findChild(QCheckBox).click()
    app.click(dialog.confirm)
    assert panel.preset.currentText() == "Pirate (for new chats)"
    qtbot.keyClick(panel.preset, Qt.Key.Key_Up)
    assert app.chat.conversation.options.system_prompt == ""
    app.press("Ctrl+N")
    app.exchange(model, "Hi", "Arr")
    assert get_last_reply_request(model).messages[0]["content"] == "Talk like a pirate"


def test_the_thinking_switch_is_offered_only_where_the_template_has_one(app, launch, model, model_file):
    app.exchange(model, "Hi", "Hello")
    assert app.chat.composer.think.isHidden() and get_last_reply_request(model).thinking is None
    app.quit()
    model.template = SimpleNamespace(has_thinking_switch=True, thinks_by_default=True)
    again = launch(model_file)
    again.wait_until(again.chat.composer.think.isChecked)
    again.click(again.chat.composer.think)
    again.exchange(model, "Hi", "Hello")
    assert get_last_reply_request(model).thinking is False


def test_each_chat_keeps_its_model_which_loads_when_a_message_is_sent(app, model, model_file):
    other = shutil.copy(model_file, model_file.with_stem("other"))
    app.exchange(model, "First chat", "One")
    app.press("Ctrl+N")
    app.exchange(model, "Second chat", "Two")
    app.window.picker.file_chosen.emit(other)
    app.exchange(model, "Changed mid-chat", "Three")
    assert [turn.message.model for turn in app.chat.conversation.turns[1::2]] == ["scripted", "other"]
    app.open_listed("First chat")
    assert (app.window.header.model.text(), len(model.loads)) == ("scripted", 2)
    app.exchange(model, "Back", "Four")
    assert [path for path, _ in model.loads] == [model_file, other, model_file]


def test_a_chat_whose_model_is_gone_takes_the_loaded_one(app, model, model_file):
    app.open_new(["Hi", "Hello"])
    app.chat.conversation.set_options(ChatOptions(model=str(model_file.with_stem("gone"))))
    app.exchange(model, "Still there?", "Yes")
    assert (app.shown_texts[-1], len(model.loads)) == ("Yes", 1)


def test_answering_again_with_another_model_makes_a_sibling(app, model, tiny_model_path):
    other = shutil.copy(tiny_model_path, get_models_directory() / "other.gguf")
    app.exchange(model, "Name a tree", "Oak")
    app.click(app.views[1].footer.other_model)
    model.queue_reply("Elm")
    app.choose_menu_item("other")
    app.wait_for_reply()
    assert (app.shown_texts[1], app.views[1].footer.branch.text(), model.loads[-1][0]) == ("Elm", "2/2", other)
    assert app.get_caption().startswith("other  ·") and app.window.header.model.text() == "scripted"
    model.queue_reply(" tree")
    app.press("Ctrl+J")
    app.wait_for_reply()
    assert (app.shown_texts[1], len(model.loads), app.window.header.model.text()) == ("Elm tree", 2, "scripted")


def test_load_settings_are_saved_and_take_effect_when_the_dialog_closes(app, model):
    app.press("Ctrl+,")
    dialog = app.window.settings_dialog
    dialog.sections.setCurrentRow(1)
    dialog.use_gpu.click()
    for box, text in ((dialog.threads, "1"), (dialog.gpu_layers, "7"), (dialog.cache_limit, "2")):
        type_number(app, box, text)
    app.click(dialog.mlock)
    app.qtbot.keyClicks(dialog.context_length, "2048")
    assert len(model.loads) == 1
    dialog.accept()
    app.wait_for_model()
    assert model.options[-1] == {"threads": 1, "gpu_layers": 7, "context_length": 2048, "mlock": True, "kv_type": "q16"}
    assert (load_settings().context_length, model.loads[-1][1].size_limit_bytes) == (2048, 2 << 30)
