"""Runs `parlour` through one of everything that writes, to be killed meanwhile. Its argument is a directory of files.

It prints a JSON list for each step that it begins, and for each text that the window has shown as sent or finished.
"""

import json
import sys
import uuid
from pathlib import Path

from PySide6.QtCore import Qt, QTimer
from PySide6.QtTest import QTest

from parlour.chats.repository import NEW_CHAT_ID
from parlour.cli import main
from parlour.ui import application
from parlour_engine import Model
from tests.app.fake_model import FakeModel

STEPS = ("start", "open", "send", "stream", "edit", "back up", "delete", "import", "quit")
model = FakeModel()


def print_step(*words):
    print(json.dumps(words), flush=True)


class BusyWindow(application.MainWindow):
    def start(self, name):
        self.model_manager.load(Path(name, "scripted.gguf"))
        self.history_controller.start()
        self._script = self._work(Path(name))
        self._timer = QTimer(self, interval=2)
        self._timer.timeout.connect(lambda: next(self._script, None))
        self._timer.start()

    def _work(self, directory):
        maintenance = self.chat.conversation.repository.maintenance
        yield from self._exchange("send")
        QTest.keyClick(self.chat.composer.editor, Qt.Key.Key_Up)
        yield from self._exchange("edit")
        self.chat.open_chat(NEW_CHAT_ID)
        yield from self._exchange("send")
        print_step("back up")
        for backup in maintenance.backups.list_backups():
            backup.path.rename(backup.path.with_name("chats-2026-01-01.sqlite"))
        yield from yield_until(maintenance.update_index_and_backup().done)
        chat_id = self.chat.conversation.chat_id
        print_step("delete", chat_id)
        self.history_controller.delete_chat()
        print_step("deleted", chat_id)
        self.history_controller.erase_deleted()
        yield from yield_until(maintenance.search("").done)
        print_step("import")
        self.history_controller.import_file(directory / "conversations.json")
        yield from yield_until(lambda: "Imported" in self.chat.banner.label.text())
        print_step("imported")
        print_step("quit")
        self.close()

    def _exchange(self, step):
        self.chat.composer.editor.setPlainText(f"Question {uuid.uuid4().hex}")
        print_step(step)
        QTest.keyClick(self.chat.composer.editor, Qt.Key.Key_Return)
        self._tell_shown(-2)
        print_step("stream")
        model.queue_bytes(f"Answer {uuid.uuid4().hex}".encode())
        yield
        self.chat.conversation.save()
        model.queue_reply(" and so on" * 10)
        yield from yield_until(self.chat.composer.stop.isHidden)
        self._tell_shown(-1)

    def _tell_shown(self, index):
        print_step("shown", self.chat.conversation.chat_id, self.chat.transcript.views[index].text.toPlainText())


def yield_until(condition):
    while not condition():
        yield


def open_history(directory, history=application.ChatRepository):
    print_step("open")
    return history(directory)


if __name__ == "__main__":
    Model.load = model.load
    application.MainWindow, application.ChatRepository = BusyWindow, open_history
    print_step("start")
    sys.exit(main())
