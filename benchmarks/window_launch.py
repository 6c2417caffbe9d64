"""Runs `parlour` as the command does, and prints the time at which its window has shown a typed letter."""

import sys
import time
from importlib import import_module

from parlour.cli import main
from parlour.commands import window as command


def run_watched(options, run=command.run):
    """Stand in for the window command. It imports only what that would."""
    application = import_module("parlour.ui.application")
    from PySide6.QtCore import QEvent, Qt, QTimer
    from PySide6.QtGui import QKeyEvent
    from PySide6.QtWidgets import QApplication

    class WatchedWindow(application.MainWindow):
        has_painted = False

        def paintEvent(self, event):
            if not self.has_painted:
                self.has_painted = True
                QTimer.singleShot(0, self.type_a_letter)

        def type_a_letter(self):
            box = self.chat.composer.editor
            QApplication.sendEvent(box, QKeyEvent(QEvent.Type.KeyPress, Qt.Key.Key_A, Qt.KeyboardModifier(0), "a"))
            box.repaint()
            print(time.time(), time.thread_time(), flush=True)
            box.clear()
            self.close()

    application.MainWindow = WatchedWindow
    run(options)


if __name__ == "__main__":
    command.run = run_watched
    sys.exit(main(sys.argv[1:]))
