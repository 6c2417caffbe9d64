"""A disk that fills in the middle of a chat loses nothing, once there is room again."""

import pytest

from parlour.chats.repository import NEW_CHAT_ID
from parlour_engine import EngineError
from tests.app.chats.sample_chats import simulate_full_disk
from tests.app.fake_model import END

LONG = "acorn " * 5000


@pytest.mark.parametrize("earlier", [[], ["Hi", "Hello"]])
def test_a_message_that_cannot_be_saved_stays_in_the_box_and_is_sent_once_later(app, model, earlier):
    if earlier:
        app.open_new(earlier)
    chats = app.store.list_chats()
    with simulate_full_disk(app.store):
        app.send(LONG)
        assert "the disk is full" in app.banner
        assert (app.editor.text(), app.stored_texts, app.store.list_chats(), model.requests) == (
            LONG,
            earlier,
            chats,
            [],
        )
    app.exchange(model, LONG, "Oak")
    assert app.stored_texts == [*earlier, LONG, "Oak"] and len(app.titles) == 1


def test_a_reply_that_ends_on_a_full_disk_stays_in_its_chat_and_is_saved_later(app, launch, model):
    app.send("Go")
    with simulate_full_disk(app.store):
        model.queue_reasoning(LONG)
        model.queue_bytes(b"Oak")
        model.feed.put(END)
        app.wait_for_reply()
        assert "the disk is full" in app.banner
        app.chat.open_chat(NEW_CHAT_ID)
        app.open_listed("Go")
        assert (app.shown_texts, app.stored_texts) == (["Go", "Oak"], ["Go", ""])
    app.quit()
    again = launch()
    again.open_listed("Go")
    assert again.shown_texts == ["Go", "Oak"] and "tokens/s" in again.get_caption()


def test_a_refusal_on_a_full_disk_ends_the_wait_and_gives_the_text_back(app, model):
    model.rejection = EngineError("No.")
    app.send(LONG)
    with simulate_full_disk(app.store):
        app.wait_for_reply()
    assert app.editor.text() == LONG and "not sent. No." in app.banner
