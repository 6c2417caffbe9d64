"""The server's switch in the settings."""

import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import openai
import pytest

from parlour.chats.records import ChatOptions
from parlour.settings import load_settings
from parlour.utils.paths import get_models_directory


@pytest.fixture
def taken():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def enable_server(app, port, key=""):
    app.window.open_settings("Server")
    fields = app.window.settings_dialog.server
    fields.port.setValue(port)
    app.qtbot.keyClicks(fields.key, key)
    app.click(fields.switch)
    app.wait_until(lambda: fields.copy.isEnabled() or fields.error.isVisible())
    return fields


def test_the_sidebar_says_that_the_server_is_on_and_leads_to_its_switch(app, port):
    assert app.sidebar.server.isHidden()
    fields = enable_server(app, port)
    app.window.open_settings("Keys")
    app.window.settings_dialog.accept()
    app.click(app.sidebar.server)
    app.click(fields.switch)
    assert app.sidebar.server.isHidden()


def run_in_thread(app, work):
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(work)
        app.wait_until(future.done)
    return future.result()


def test_a_client_is_answered_beside_a_chat_and_its_other_model_leaves_the_chat_its_own(launch, tiny_model_path, port):
    get_models_directory().mkdir(parents=True, exist_ok=True)
    other = shutil.copy(tiny_model_path, get_models_directory() / "other.gguf")
    app = launch(tiny_model_path)
    app.wait_for_model()
    assert app.window.server_controller.state.url == ""
    fields = enable_server(app, port, "sesame")
    assert fields.address.text() == f"http://127.0.0.1:{port}/v1"
    app.window.settings_dialog.accept()

    def ask(model, key="sesame"):
        with openai.OpenAI(base_url=fields.address.text(), api_key=key, max_retries=0) as client:
            return client.chat.completions.create(
                model=model, messages=[{"role": "user", "content": "Hi"}], max_tokens=4
            )

    with pytest.raises(openai.AuthenticationError):
        run_in_thread(app, lambda: ask("tiny", "wrong"))
    app.chat.conversation.set_options(ChatOptions(max_tokens=40))
    app.send("Hello")
    assert run_in_thread(app, lambda: ask("tiny")).usage.completion_tokens > 0
    app.wait_for_reply()

    assert run_in_thread(app, lambda: ask("other")).model == "other"
    app.wait_until(lambda: app.window.model_manager.path == other and not app.window.model_manager.progress)
    assert (app.window.header.model.text(), app.banner) == ("tiny", "")
    assert load_settings().last_model == str(tiny_model_path)
    app.send("Again")
    app.wait_for_reply()
    assert [turn.message.model for turn in app.chat.conversation.turns[1::2]] == ["tiny", "tiny"]
    assert app.window.model_manager.path == tiny_model_path
    app.quit()
    socket.create_server(("127.0.0.1", port)).close()


def test_a_port_in_use_or_a_bad_key_is_explained_in_place_and_at_the_next_start(app, launch, model_file, taken, port):
    fields = enable_server(app, taken.getsockname()[1])
    assert "Cannot listen on port" in fields.error.text() and app.banner == ""
    app.quit()
    app = launch(model_file)
    app.wait_until(lambda: "The server has not started. Cannot listen" in app.banner)
    app.click(app.chat.banner.action)
    fields = app.window.settings_dialog.server
    assert fields.error.isVisible()
    fields.port.setValue(port)
    app.wait_until(fields.copy.isEnabled)
    app.window.change_settings(replace(app.window.settings, server_key="two words"))
    app.wait_until(lambda: "no spaces" in fields.error.text())
    socket.create_server(("127.0.0.1", port)).close()
    app.click(fields.switch)
    assert not (fields.error.isVisible() or load_settings().server_on)
