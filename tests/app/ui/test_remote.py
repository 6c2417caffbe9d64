"""Chatting in the window with a model on a server."""

from pathlib import Path

import pytest
from msgspec.structs import replace
from PySide6.QtWidgets import QLabel

from parlour.chats.records import Status
from parlour.documents.prompting import insert_sources
from parlour.documents.records import Chunk
from parlour.providers.remote import servers
from parlour.providers.remote.records import RemoteModel
from parlour.ui.chat.message_footer import MessageAction
from parlour.ui.widgets.base_dialog import BaseDialog
from tests.app.providers.mock_server import (
    DROP,
    HOLD,
    install_memory_keyring,
    make_delta,
    make_reply_events,
    run_mock_server,
)


@pytest.fixture
def server(monkeypatch):
    install_memory_keyring(monkeypatch)
    with run_mock_server() as running:
        yield running


@pytest.fixture
def remote(app, server):
    """The window has a model of its own, and a new chat on the server."""
    servers.add_server(server.host)
    select_remote_model(app, server)
    return app


def select_remote_model(app, server):
    app.window.picker.servers.selected.emit(RemoteModel(server.address, "otter"))


def wait_for_dialog(app):
    def shown():
        return [each for each in app.window.findChildren(BaseDialog) if each.isVisible()]

    app.wait_until(shown)
    return shown()[0]


def get_label_text(widget):
    return " ".join(label.text() for label in widget.findChildren(QLabel))


def exchange(app, server, question, answer):
    server.answers.append(answer)
    app.send(question)
    app.wait_for_reply()


def get_contents(body):
    return [message["content"] for message in body["messages"]]


def test_a_server_is_added_in_the_picker_and_is_still_chosen_after_a_restart(app, server, launch):
    server.key = "sk-walrus"
    picker, page = app.window.picker, app.window.picker.servers
    app.click(app.window.header.model)
    picker.show_servers()
    app.click(page.add_first)
    dialog = wait_for_dialog(app)
    dialog.address.setText(server.host)
    app.click(dialog.confirm)
    app.wait_until(lambda: "needs a key" in dialog.error.text())
    dialog.key.setText(server.key)
    app.click(dialog.confirm)
    app.wait_until(
        lambda: page.list.cards and page.list.cards[0].isVisible() and page.list.cards[0].status_badge.isHidden()
    )
    app.click(page.list.cards[0].action)

    assert picker.isHidden() and "stay here" not in get_label_text(app.chat.welcome)
    app.quit()
    again = launch()
    assert (
        again.window.remote_controller.destination_label.isVisible()
        and server.host in again.window.remote_controller.destination_label.text()
    )
    exchange(again, server, "Hello", [make_delta(reasoning="Hm."), *make_reply_events("Hi", " there")])
    assert again.stored_texts == ["Hello", "Hi there"] and again.views[-1].reasoning_toggle.isVisible()
    assert again.chat.composer.think.isVisible() and again.window.model_manager.path is None
    again.wait_until(lambda: again.titles == ["Named afar"])


def test_stop_hangs_up_and_another_answer_is_a_branch(remote, server):
    server.answers += [[make_delta(content="Otters"), HOLD], make_reply_events("Walruses")]
    remote.send("Name an animal")
    remote.wait_until(lambda: remote.shown_texts[-1:] == ["Otters"])
    remote.click(remote.chat.composer.stop)
    assert server.hung_up.wait(10) and remote.get_caption().startswith("Stopped")
    assert remote.views[-1].footer.continue_button.isHidden()

    remote.chat.run_action(MessageAction.REGENERATE)
    remote.wait_for_reply()
    assert remote.stored_texts[-1] == "Walruses" and get_contents(server.bodies[-1]) == ["Name an animal"]
    remote.chat.run_action(MessageAction.PREVIOUS)
    assert remote.stored_texts[-1] == "Otters"


def test_a_dropped_connection_keeps_the_partial_reply_and_offers_to_retry(remote, server):
    exchange(remote, server, "Hello", [make_delta(content="Half an"), DROP])
    error = remote.views[-1].error
    assert (
        remote.stored_texts[-1] == "Half an" and "dropped" in error.label.text() and error.action.text() == "Try again"
    )

    server.answers.append(make_reply_events("A whole answer"))
    remote.click(error.action)
    remote.wait_for_reply()
    assert remote.stored_texts[-1] == "A whole answer" and len(remote.chat.conversation.turns[-1].sibling_ids) == 2


def test_a_wrong_key_leaves_the_message_in_the_box_and_leads_to_the_servers(remote, server):
    server.key = "changed"
    remote.send("Hello")
    remote.wait_until(lambda: "needs a key" in remote.banner)
    assert remote.editor.text() == "Hello" and remote.window.remote_controller.destination_label.isVisible()

    remote.click(remote.chat.banner.action)
    assert remote.window.picker.servers.isVisible()


def test_an_existing_chat_goes_only_once_that_is_agreed_and_is_asked_about_once(remote, server, launch):
    chat_id = remote.open_new(["My secret", "Noted"])
    assert remote.window.remote_controller.destination_label.isHidden()
    select_remote_model(remote, server)
    remote.send("Repeat it")
    remote.click(wait_for_dialog(remote).cancel)
    remote.wait_until(lambda: remote.editor.text() == "Repeat it")
    assert remote.stored_texts == ["My secret", "Noted"] and not server.bodies and not server.titles

    server.answers.append(make_reply_events("Your secret"))
    remote.send("Repeat it")
    remote.click(wait_for_dialog(remote).confirm)
    remote.wait_for_reply()
    assert get_contents(server.bodies[0]) == ["My secret", "Noted", "Repeat it"]

    remote.quit()
    again = launch()
    again.chat.open_chat(chat_id)
    exchange(again, server, "Thanks", make_reply_events("Welcome"))
    assert again.stored_texts[-1] == "Welcome"


def test_one_answer_from_a_server_in_a_local_chat_is_asked_about_and_signed(app, model, server):
    servers.add_server(server.host)
    app.exchange(model, "My secret", "Noted")
    entry, sign = f"otter on {server.host}", app.window.remote_controller.destination_label

    app.chat.run_action(MessageAction.OTHER_MODEL)
    app.choose_menu_item(entry)
    app.click(wait_for_dialog(app).cancel)
    app.wait_for_reply()
    assert app.stored_texts == ["My secret", "Noted"] and len(app.chat.conversation.turns[-1].sibling_ids) == 1
    assert not server.bodies and not server.titles and sign.isHidden()

    server.answers.append([make_delta(content="Afar"), HOLD])
    app.chat.run_action(MessageAction.OTHER_MODEL)
    app.choose_menu_item(entry)
    app.click(wait_for_dialog(app).confirm)
    app.wait_until(lambda: app.shown_texts[-1] == "Afar")
    assert sign.isVisible()
    app.click(app.chat.composer.stop)
    assert sign.isHidden() and entry in app.get_caption()


def test_a_local_chat_and_its_title_stay_here_while_new_chats_go_to_a_server(remote, model, server):
    remote.open_new(["My secret", "Noted"])
    remote.exchange(model, "More", "Here")

    assert remote.stored_texts[-1] == "Here" and not server.bodies and not server.titles


def test_an_attached_file_goes_to_a_server_only_once_that_is_agreed_to(remote, server, tmp_path):
    (tmp_path / "gate.txt").write_text("At 06:40")
    server.answers.append(make_reply_events("Early"))
    remote.drop(tmp_path / "gate.txt")
    remote.send("When?")
    assert "gate.txt" in get_label_text(wait_for_dialog(remote)) and not server.bodies
    remote.click(wait_for_dialog(remote).confirm)
    remote.wait_for_reply()
    assert "At 06:40" in get_contents(server.bodies[0])[0] and remote.shown_texts == ["When?", "Early"]


def test_a_second_file_of_the_same_name_is_asked_about_too(remote, server, tmp_path):
    for directory, button in (("public", "confirm"), ("private", "cancel")):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "README.md").write_text(f"The {directory} plan")
        server.answers.append(make_reply_events("Noted"))
        remote.drop(tmp_path / directory / "README.md")
        remote.send("Read it")
        remote.click(getattr(wait_for_dialog(remote), button))
        remote.wait_for_reply()
    assert len(server.bodies) == 1 and "private plan" not in str(server.bodies)


def test_each_document_is_asked_about_once_even_in_a_new_chat(remote, server):
    def about(name, page):
        return insert_sources("When?", [Chunk("At 06:40", Path("/private") / name, page)])

    server.answers.append(make_reply_events("Early"))
    remote.send(about("gate.pdf", 2))
    assert "gate.pdf" in get_label_text(wait_for_dialog(remote)) and not server.bodies
    remote.click(wait_for_dialog(remote).confirm)
    remote.wait_for_reply()
    exchange(remote, server, about("gate.pdf", 3), make_reply_events("Still early"))

    remote.send(about("wages.csv", None))
    assert "wages.csv" in get_label_text(wait_for_dialog(remote)) and "gate.pdf" not in get_label_text(
        wait_for_dialog(remote)
    )
    remote.click(wait_for_dialog(remote).cancel)
    remote.wait_for_reply()
    assert len(server.bodies) == 2


def test_a_chat_that_names_a_server_which_was_never_added_sends_nothing(app, server):
    app.open_new(["My secret", "Noted"])
    conversation = app.chat.conversation
    conversation.set_options(replace(conversation.options, model=f"{server.address}#otter"))

    app.chat.run_action(MessageAction.REGENERATE)
    app.wait_for_reply()

    assert conversation.turns[-1].message.status is Status.FAILED and not server.headers


def test_removing_the_server_or_choosing_a_file_brings_new_chats_home(remote, model, model_file, server):
    remote.window.picker.file_chosen.emit(model_file)
    assert remote.window.remote_controller.destination_label.isHidden() and servers.get_default_model() is None

    select_remote_model(remote, server)
    remote.click(remote.window.header.model)
    (card,) = remote.window.picker.servers.list.cards
    remote.wait_until(card.isVisible)
    remote.click(card.remove)
    remote.click(wait_for_dialog(remote).confirm)
    remote.wait_until(remote.window.picker.servers.add_first.isVisible)
    assert remote.window.remote_controller.destination_label.isHidden() and not servers.get_servers()
