"""A killed process or a corrupt store loses nothing that the window has shown as sent or finished."""

import json
import shutil
import subprocess
import sys
import time
import uuid
from contextlib import closing, contextmanager
from pathlib import Path
from random import Random

from parlour.chats.database import MIGRATIONS, connect
from parlour.chats.repository import ChatRepository
from parlour.ui.single_instance import SingleInstance
from parlour.utils.paths import get_data_directory
from tests.app.chats.sample_exports import make_node

OLD_MESSAGES = 500
IMPORTED_CHATS, IMPORTED_MESSAGES = 10, 20


class CrashHarness:
    """A data directory of the first release, and what the windows that ran on it have promised."""

    def __init__(self, home, files):
        self.home, self.files = home, files
        self.shown, self.to_delete, self.deleted, self.imports = set(), set(), set(), set()
        (files / "scripted.gguf").touch()
        with closing(connect(home / "chats.sqlite", MIGRATIONS[:1])) as database, database:
            database.execute("INSERT INTO chats VALUES ('old', 'Old', 1, 5.0)")
            insert = "INSERT INTO messages (chat_id, chosen, role, text, status, created_at) VALUES (?, ?, ?, ?, ?, ?)"
            database.executemany(insert, [("old", 0, "user", "Oak", "complete", 1.0)] * OLD_MESSAGES)

    def kill(self, step, delay):
        """Start the app, and kill it `delay` seconds after it begins `step`. Return the last thing that it said."""
        title = f"Import {uuid.uuid4().hex}"
        mapping = {str(number): make_node(str(number - 1), "user", "Elm") for number in range(IMPORTED_MESSAGES)}
        export = [{"id": f"{title} {number}", "title": title, "mapping": mapping} for number in range(IMPORTED_CHATS)]
        (self.files / "conversations.json").write_text(json.dumps(export))
        command = [sys.executable, "-m", "tests.app.ui.busy_window", str(self.files)]
        with subprocess.Popen(command, cwd=Path(__file__).parents[3], stdout=subprocess.PIPE, text=True) as process:
            steps = []
            for line in process.stdout:
                steps.append(json.loads(line))
                if steps[-1][0] == step:
                    time.sleep(delay)
                    process.kill()
        assert step in [word for word, *_ in steps]
        self.shown |= {tuple(rest) for word, *rest in steps if word == "shown"}
        self.to_delete |= {rest[0] for word, *rest in steps if word == "delete"}
        self.deleted |= {rest[0] for word, *rest in steps if word == "deleted"}
        self.imports |= {title for word, *_ in steps if word == "imported"}
        return steps[-1][0]

    def check(self):
        """Look at a copy, which leaves the recovery to the next window."""
        copy = self.files / "copy"
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(self.home, copy)
        with closing(ChatRepository(copy)) as history:
            store = history.persistent_store
            assert history.corruption is None
            assert store.connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            trees = {chat.id: store.get_tree(chat) for chat in store.list_chats()}
            kept = {(chat_id, message.text) for chat_id, tree in trees.items() for message in tree.messages}
            assert {shown for shown in self.shown if shown[0] not in self.to_delete} <= kept
            assert self.deleted.isdisjoint(trees) and all(tree.messages for tree in trees.values())
            assert len(trees["old"].messages) == OLD_MESSAGES
            imported = [tree for tree in trees.values() if tree.chat.title.startswith("Import")]
            assert all(len(tree.messages) == IMPORTED_MESSAGES for tree in imported)
            assert sum(tree.chat.title in self.imports for tree in imported) == len(self.imports) * IMPORTED_CHATS
            for chat_id, text in self.shown & kept:
                assert [hit.chat_id for hit in history.maintenance.search(text).result()] == [chat_id]
            for backup in history.maintenance.backups.list_backups():
                assert history.maintenance.restore_backup(backup).result().duplicate_count > 0


def test_what_was_shown_outlives_kills_at_random_moments(parlour_home, tmp_path):
    harness, random = CrashHarness(parlour_home, tmp_path), Random(0)
    for step in ("open", "edit", "delete", "import"):
        harness.kill(step, random.uniform(0, 0.01))
        harness.check()
    assert len(harness.shown) >= 14


@contextmanager
def run_window_process(model_file):
    command = [sys.executable, "-m", "tests.app.ui.fake_model_window", str(model_file)]
    with subprocess.Popen(command, cwd=Path(__file__).parents[3], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "waited\n"
            yield process
        finally:
            process.kill()


def test_a_second_launch_raises_the_first_and_killing_it_mid_reply_loses_nothing(launch, model, model_file):
    with run_window_process(model_file) as first:
        subprocess.run(
            [sys.executable, "-m", "parlour", model_file.name], cwd=model_file.parent, check=True, timeout=60
        )
        assert first.stdout.readline() == f"raised {model_file}\n"
    with closing(SingleInstance(get_data_directory())) as instance:
        assert instance.acquire(None)
    app = launch()
    app.open_listed("Plan a picnic for nine")
    assert app.shown_texts == ["Plan a picnic for nine", "Bring a rug"]
    assert (app.get_caption(), app.editor.text()) == ("Interrupted", "and bring cups")


def test_a_store_full_of_zeros_is_reported_kept_and_restored_from_its_backup(app, launch, model):
    app.exchange(model, "Plan a picnic for nine", "Bring a rug")
    app.quit()
    store = get_data_directory() / "chats.sqlite"
    zeros = bytes(store.stat().st_size)
    store.write_bytes(zeros)
    again = launch()
    (kept,) = get_data_directory().glob("chats-damaged-*.sqlite")
    assert "damaged" in again.banner and str(kept) in again.banner and kept.read_bytes() == zeros
    assert again.chat.banner.action.text().startswith("Restore the backup")
    again.click(again.chat.banner.action)
    again.wait_until(lambda: again.titles)
    again.open_listed("Plan a picnic for nine")
    assert again.shown_texts == ["Plan a picnic for nine", "Bring a rug"]
