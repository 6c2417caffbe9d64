"""The window, worked by keyboard and judged by its pixels and by what it saves."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from parlour.chats.records import ChatOptions, Preset, SamplingOptions
from parlour.chats.repository import ChatRepository
from tests.app.chats.sample_chats import add_chat
from tests.screen import COLOURS, virtual_screen, wait_for

# Full blocks and a thick rule give pixels that antialiasing leaves alone. Untypeset, the formula has no magenta.
RICH_REPLY = '```python\nbar = "████████"\n```\n\n$$\\color{magenta}{\\sqrt{x^2} + \\rule{3em}{1em} \\blacksquare}$$'

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Xvfb")


@pytest.fixture
def screen(parlour, tmp_path):
    with virtual_screen(tmp_path) as screen:
        parlour.environment |= screen.environment
        yield screen


def replies(home):
    with closing(sqlite3.connect(f"{(home / 'chats.sqlite').as_uri()}?mode=ro", uri=True)) as database:
        return [text for (text,) in database.execute("SELECT text FROM messages WHERE role = 'assistant'")]


@on_linux
def test_the_window_answers_from_a_real_model(parlour, model, screen, capfd):
    with closing(ChatRepository(parlour.home)) as history:
        options = ChatOptions(sampling=SamplingOptions(temperature=0), max_tokens=16)
        history.persistent_store.save_preset(Preset("Repeatable", options, is_default=True))
    with parlour.running(model("chat")) as window:
        screen.focus("Parlour")
        wait_for(screen.shows_window, "window")
        screen.xdotool("type", "What is the capital of France?")
        screen.xdotool("key", "Return")
        wait_for(lambda: any("Paris" in reply for reply in replies(parlour.home)), "answer")
        screen.xdotool("key", "ctrl+q")
        assert window.wait(60) == 0
    assert "Traceback" not in capfd.readouterr().err


@on_linux
def test_maths_is_typeset_and_code_is_coloured(parlour, screen):
    with closing(ChatRepository(parlour.home)) as history:
        add_chat(history.persistent_store, ["Show me", RICH_REPLY])
    with parlour.running():
        screen.focus("Parlour")
        wait_for(screen.shows_window, "window")
        screen.xdotool("key", "ctrl+Next")
        wait_for(lambda: screen.count(COLOURS["code_string"]) > 100, "coloured code")
        wait_for(lambda: screen.count("#ff00ff") > 10, "typeset formula")


@pytest.mark.skipif(sys.platform == "linux", reason="the tests above do more")
def test_the_window_opens_and_stays_open(parlour):
    with parlour.running() as window:
        wait_for((parlour.home / "chats.sqlite").exists, "chat store")
        with pytest.raises(subprocess.TimeoutExpired):
            window.wait(10)
