"""An exception in an override of a Qt virtual method is reported, and does not corrupt the interpreter."""

import pkgutil
import sys
from importlib import import_module
from inspect import isfunction

from PySide6.QtCore import QObject
from PySide6.QtWidgets import QWidget

import parlour.ui
from parlour.ui.overrides import qt_override


def test_a_failing_override_is_reported_and_other_overrides_keep_their_references(qtbot):
    class Failing(QWidget):
        @qt_override
        def resizeEvent(self, event):
            raise ValueError("Cannot resize.")

    class Working(QWidget):
        @qt_override
        def showEvent(self, event):
            self.was_shown = True

    qtbot.addWidget(window := QWidget())
    _failing, working = Failing(window), Working(window)
    reference_count = sys.getrefcount(Working.showEvent)
    with qtbot.captureExceptions() as exceptions:
        window.show()

    assert [str(error) for _, error, _ in exceptions] == ["Cannot resize."]
    assert working.was_shown
    assert sys.getrefcount(Working.showEvent) >= reference_count


def test_every_override_is_decorated():
    overrides = {}
    for entry in pkgutil.walk_packages(parlour.ui.__path__, "parlour.ui."):
        for kind in vars(import_module(entry.name)).values():
            if isinstance(kind, type) and issubclass(kind, QObject) and kind.__module__ == entry.name:
                qt_base = next(base for base in kind.__mro__ if base.__module__.startswith("PySide6"))
                methods = {name: value for name, value in vars(kind).items() if isfunction(value) and name[0] != "_"}
                overrides |= {method.__qualname__: method for name, method in methods.items() if hasattr(qt_base, name)}

    assert len(overrides) > 50
    assert [name for name, method in overrides.items() if not hasattr(method, "__wrapped__")] == []
