"""Measures the window against its goals: `python -m benchmarks.window MODEL.gguf`.

It needs a display, such as Xvfb, and works in a data directory of its own.
"""

import argparse
import gc
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median, quantiles

from msgspec.structs import replace
from PySide6.QtCore import QEvent, QEventLoop, Qt, QTimer
from PySide6.QtWidgets import QApplication, QWidget

from benchmarks import window_texts
from benchmarks.tables import print_table, rate
from parlour.chats.records import ChatOptions, SamplingOptions, Status
from parlour.chats.repository import NEW_CHAT_ID, ChatRepository
from parlour.services.streaming_message import StreamingMessage
from parlour.settings import Settings
from parlour.ui import theme
from parlour.ui.chat import composer
from parlour.ui.main_window import MainWindow

Row = tuple[str, str, str]
ROUNDS = 5
PROMPT = "Write a long story about a lighthouse keeper."
REPLY_TOKENS = 256
UPDATE_CHARACTERS = 24
IDLE_SECONDS = 5


def run_event_loop(seconds: float = 0.0, until: Callable[[], object] = lambda: True) -> None:
    """Run the event loop for a time, and then until something is so."""
    loop = QEventLoop()
    QTimer.singleShot(round(seconds * 1000), loop.quit)
    loop.exec()
    while not until():
        QTimer.singleShot(50, loop.quit)
        loop.exec()


def measure_milliseconds(work: Callable[[], object]) -> float:
    """Milliseconds for some work and the painting that follows from it."""
    started = time.perf_counter()
    work()
    for _ in range(2):
        QApplication.processEvents()
    return (time.perf_counter() - started) * 1000


@contextmanager
def open_window(home: Path) -> Iterator[MainWindow]:
    """A window on a data directory, without a model."""
    os.environ["PARLOUR_HOME"] = str(home)
    with closing(ChatRepository(home)) as repository, closing(MainWindow(repository, Settings())) as window:
        window.show()
        gc.freeze()  # as the command does
        run_event_loop(0.3)
        yield window


def measure_launch(model: Path, home: Path, description: str) -> Row:
    """From starting the process to a typed letter on the screen."""
    seconds = []
    for _ in range(ROUNDS):
        started, command = time.time(), [sys.executable, "-m", "benchmarks.window_launch", str(model)]
        printed = subprocess.check_output(command, env=os.environ | {"PARLOUR_HOME": str(home)})
        seconds.append(float(printed.split()[0]) - started)
    return f"launch to a window that takes typing, {description}", "under 1 s", f"{median(seconds):.2f} s"


def measure_long_chats(window: MainWindow) -> Iterator[Row]:
    """Opening a long chat, and searching many."""
    repository, pane = window.chat.conversation.repository, window.chat
    for count in (100, 10_000):
        chat_id, times = window_texts.add_chat(repository.persistent_store, count), []
        for _ in range(ROUNDS):
            pane.open_chat(NEW_CHAT_ID)
            run_event_loop(0.05)
            times.append(measure_milliseconds(partial(pane.open_chat, chat_id)))
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
        widgets = len(pane.transcript.findChildren(QWidget))
        yield f"open a chat of {count:,} messages", "under 200 ms", f"{median(times):.0f} ms, {widgets} widgets"
    pane.open_chat(NEW_CHAT_ID)
    for _ in range(899):
        window_texts.add_chat(repository.persistent_store, 100)
    repository.maintenance.update_index_and_backup().result()
    words = window_texts.WORDS
    queries = [
        words[0],
        words[0][:2],
        words[5000],
        f"{words[1]} {words[900]}",
        f'"{words[0]} {words[1]}"',
        "天気",
        "zzz",
    ]

    def search(query: str) -> None:
        window.sidebar.search.setText(query)
        window.sidebar.show_hits(query, repository.maintenance.search(query).result())

    slowest = max(median(measure_milliseconds(partial(search, query)) for _ in range(ROUNDS)) for query in queries)
    window.sidebar.search.clear()
    yield f"search 100,000 messages, the slowest of {len(queries)} queries", "under 100 ms", f"{slowest:.0f} ms"


def measure_streaming(window: MainWindow) -> Iterator[Row]:
    """The last hundred updates of a 20 KB reply, each with its painting."""
    conversation, transcript = window.chat.conversation, window.chat.transcript
    for kind, text in window_texts.replies(20_000).items():
        window.chat.open_chat(window_texts.add_chat(conversation.repository.persistent_store, 2))
        reply = replace(conversation.turns[-1].message, status=Status.INTERRUPTED)
        live = conversation.generations.streaming[reply.chat_id] = StreamingMessage(reply, is_decoding=True)
        times = []
        for end in range(len(text) - 100 * UPDATE_CHARACTERS, len(text) + 1, UPDATE_CHARACTERS):
            live.message = replace(reply, text=text[:end])
            conversation.on_reply_updated(live)
            times.append(measure_milliseconds(transcript.refresh))
            run_event_loop(until=lambda: not transcript.views[-1].text.is_busy)
        del conversation.generations.streaming[reply.chat_id]
        measured = f"{median(times):.1f} ms; 95% under {quantiles(times[1:], n=20)[-1]:.1f} ms"
        yield f"one streaming update at the end of 20 KB of {kind}", "under 8 ms", measured


def measure_stall(window: MainWindow, work: Callable[[], object]) -> float:
    """The most milliseconds of processor time in one turn of the event loop, until all that follows is drawn."""
    ticks = [time.thread_time()]
    work()
    while len(ticks) < 3 or any(view.text.is_busy for view in window.chat.transcript.views):
        ticks.append(time.thread_time())
        QApplication.processEvents()
    return max(later - earlier for earlier, later in pairwise([*ticks, time.thread_time()])) * 1000


def measure_large_texts(window: MainWindow) -> Iterator[Row]:
    """Opening replies, and pasting, far beyond the usual size."""
    pane, store = window.chat, window.chat.conversation.repository.persistent_store
    texts = window_texts.replies(100_000) | {"markup on one line": "**a** `b` *c* " * 7000}
    for kind, text in texts.items():
        chat_id = window_texts.add_chat(store, 2)
        store.update_message(replace(store.get_turns(chat_id)[-1].message, text=text))
        longest = measure_stall(window, partial(pane.open_chat, chat_id))
        yield f"longest stall in opening a reply with 100 KB of {kind}", "under 100 ms", f"{longest:.0f} ms"
    pane.open_chat(NEW_CHAT_ID)
    QApplication.clipboard().setText(texts["prose"] * 10)
    yield "paste 1 MB of prose", "under 100 ms", f"{measure_stall(window, pane.composer.editor.paste):.0f} ms"
    pane.composer.editor.clear()


def send_prompt(window: MainWindow, prompt: str, seed: int) -> float:
    """Send a message in a new chat, and return the reply's tokens a second."""
    conversation = window.chat.conversation
    window.chat.open_chat(NEW_CHAT_ID)
    conversation.set_options(ChatOptions(sampling=SamplingOptions(seed=seed), max_tokens=REPLY_TOKENS))
    window.chat.composer.editor.setPlainText(prompt)
    run_event_loop(0.1)  # as between typing and sending
    window.chat.composer.send.click()
    loop = QEventLoop()

    def quit_when_finished() -> None:
        if not conversation.streaming_reply:
            loop.quit()

    window.chat.chat_changed.connect(quit_when_finished)
    loop.exec()
    window.chat.chat_changed.disconnect(quit_when_finished)
    return conversation.turns[-1].message.cost.tokens_per_second


def measure_with_model(window: MainWindow, model: Path) -> Iterator[Row]:
    """Stalls, speed and idleness."""
    ticks = [(time.perf_counter(), time.thread_time())]
    timer = QTimer(interval=2, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(lambda: ticks.append((time.perf_counter(), time.thread_time())))
    timer.start()

    def format_longest_stall() -> str:
        longest, own = (max(b - a for a, b in pairwise(clock)) for clock in zip(*ticks, strict=True))
        del ticks[:-1]
        return f"{longest * 1000:.0f} ms; own work at most {own * 1000:.0f} ms"

    window.start(str(model))
    run_event_loop(until=lambda: window.model_manager.path and not window.model_manager.progress)
    yield "longest stall while the model loads", "under 50 ms", format_longest_stall()
    send_prompt(window, f"{window_texts.sentence(400)}\n\n{PROMPT}", seed=0)
    timer.stop()
    yield "longest stall during a long prompt and its reply", "under 50 ms", format_longest_stall()

    window_rates, ask_rates = [], []
    for seed in range(ROUNDS):
        run_event_loop(1)  # the title is written meanwhile
        options = ["-m", str(model), "--seed", str(seed), "--max-tokens", str(REPLY_TOKENS), "--json", PROMPT]
        printed = subprocess.check_output([sys.executable, "-m", "parlour", "ask", *options], stdin=subprocess.DEVNULL)
        ask_rates.append(json.loads(printed)["tokens_per_second"])
        window_rates.append(send_prompt(window, PROMPT, seed))
    ratio = median(window_rate / ask_rate for window_rate, ask_rate in zip(window_rates, ask_rates, strict=True))
    measured = f"{rate(median(window_rates))} against {rate(median(ask_rates))} ({ratio - 1:+.1%})"
    yield "tokens a second in the window", "within 5% of `parlour ask`", measured

    run_event_loop(composer.CARET_IDLE_SECONDS + 3)
    started = time.process_time()
    run_event_loop(IDLE_SECONDS)
    yield "processor use when idle", "none", f"{(time.process_time() - started) * 1000:.1f} ms in {IDLE_SECONDS} s"


def measure_all(model: Path, directory: Path) -> Iterator[Row]:
    """Every measurement."""
    yield measure_launch(model, directory / "empty", "no chats")
    with open_window(directory / "model") as window:
        yield from measure_with_model(window, model)
    with open_window(directory / "full") as window:
        yield from measure_streaming(window)
        yield from measure_long_chats(window)
    with open_window(directory / "large") as window:
        yield from measure_large_texts(window)
    yield measure_launch(model, directory / "full", "100,000 messages")


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    model = parser.parse_args().model.absolute()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command does
    theme.install_theme(QApplication([]))
    with tempfile.TemporaryDirectory() as directory:
        print_table(f"The window, with {model.stem}", ("work", "goal", "measured"), measure_all(model, Path(directory)))


if __name__ == "__main__":
    main()
