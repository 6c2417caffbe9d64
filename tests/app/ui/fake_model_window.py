"""Runs `parlour` with a model that begins a reply and never ends it. It prints what the window does."""

import sys
from pathlib import Path

from PySide6.QtCore import Qt, QTimer
from PySide6.QtTest import QTest

from parlour.cli import main
from parlour.ui import application
from parlour_engine import Model
from tests.app.fake_model import FakeModel

model = FakeModel()


class TypedInWindow(application.MainWindow):
    def start(self, name):
        self.model_manager.load(Path(name))
        model.queue_bytes(b"Bring a rug")
        box = self.chat.composer.editor
        QTest.keyClicks(box, "Plan a picnic for nine")
        QTest.keyClick(box, Qt.Key.Key_Return)
        QTest.keyClicks(box, "and bring cups")
        QTimer.singleShot(2000, lambda: print("waited", flush=True))

    def handle_second_launch(self, name):
        print("raised", name, flush=True)


if __name__ == "__main__":
    Model.load = model.load
    application.MainWindow = TypedInWindow
    sys.exit(main())
