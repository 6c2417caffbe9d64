"""Fixtures that open the window."""

import pytest
from PySide6.QtCore import QEvent

from parlour.ui import theme
from tests.app.library.isolated_home import create_isolated_home
from tests.app.ui.driver import Driver


def pytest_itemcollected(item):
    # Qt's offscreen platform says this of every window that has a minimum size, and of every menu.
    lacks = r"propagateSizeHints\(\)|raise\(\)|grabbing the keyboard"
    item.add_marker(pytest.mark.qt_log_ignore(f"^This plugin does not support ({lacks})$"))


@pytest.fixture(autouse=True)
def isolated_home(tmp_path, monkeypatch):
    return create_isolated_home(tmp_path, monkeypatch)


@pytest.fixture(scope="session")
def themed(qapp):
    theme.install_theme(qapp)


@pytest.fixture
def restore_theme():
    yield
    theme.set_theme("system", 100)


@pytest.fixture
def launch(qtbot, qapp, themed):
    drivers = []

    def open_window(model=None):
        drivers.append(Driver(qtbot, model))
        return drivers[-1]

    yield open_window
    for driver in drivers:
        driver.quit()
        driver.window.deleteLater()
    qapp.sendPostedEvents(None, QEvent.Type.DeferredDelete)


@pytest.fixture
def model_file(tmp_path):
    path = tmp_path / "scripted.gguf"
    path.touch()
    return path


@pytest.fixture
def app(launch, model, model_file):
    driver = launch(model_file)
    driver.wait_for_model()
    return driver
