"""What a person is told when the window cannot open, and how the program begins and ends."""

import os
import subprocess
import sys

import pytest

from parlour.ui import system_libraries

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere Qt needs no system package or display")


def test_missing_libraries_give_the_line_that_installs_them(monkeypatch):
    def load(name):
        if name in ("libxcb-cursor.so.0", "libxcb-icccm.so.4"):
            raise OSError(f"{name}: cannot open shared object file")

    monkeypatch.setattr(system_libraries.ctypes, "CDLL", load)
    monkeypatch.setattr(system_libraries.shutil, "which", lambda program: program == "apt-get")
    assert system_libraries.format_startup_error("").endswith("sudo apt-get install libxcb-cursor0 libxcb-icccm4")


OPENING = """
import sys
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication
from parlour.cli import main
from parlour.ui import application

def start(window, _):
    QApplication.processEvents()
    print(window.isVisible(), *sys.modules)
    QTimer.singleShot(0, window.close)

application.MainWindow.start = start
main([])
"""


def test_the_window_is_shown_before_the_engine_and_the_server_are_imported():
    is_visible, *modules = subprocess.check_output([sys.executable, "-c", OPENING], text=True, timeout=60).split()
    slow = {"numpy", "gguf", "tokenizers", "jinja2", "llguidance", "uvicorn", "parlour_engine._native"}
    assert is_visible == "True" and "parlour.ui.main_window" in modules and slow.intersection(modules) == set()


TYPESETTING = """
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication
from parlour.ui.markdown.formulas import Formula, get_formula_renderer
application = QApplication([])
formulas = [Formula(f"x^{{{power}}}", False, "#000", 400, 0, 2) for power in range(5000)]
for formula in formulas:
    get_formula_renderer().get_image(formula)
timer = QTimer(interval=10)
timer.timeout.connect(lambda: get_formula_renderer().get_image(formulas[3]) is None or application.exit())
timer.start()
application.exec()
"""


def test_quitting_while_formulas_are_typeset_is_clean():
    result = subprocess.run([sys.executable, "-c", TYPESETTING], capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")


def test_no_display_gives_a_message_and_not_an_abort():
    environment = {name: value for name, value in os.environ.items() if name not in ("DISPLAY", "WAYLAND_DISPLAY")}
    environment["QT_QPA_PLATFORM"] = "xcb"
    result = subprocess.run([sys.executable, "-m", "parlour"], env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("The window ") and "Traceback" not in result.stderr
