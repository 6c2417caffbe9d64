"""Opens the picker by itself, on a computer with no models, 8 GB free, and a hub on loopback."""

import threading

import pytest
from PySide6.QtCore import QEvent, Qt
from PySide6.QtWidgets import QWidget

from parlour.library.memory_estimate import SystemResources
from parlour.ui.models import picker as picker_module
from parlour.ui.widgets.base_dialog import BaseDialog
from parlour_engine.backend import hardware
from tests.app.library.mock_hub import run_mock_hub


class PickerDriver:
    """Works the picker, and records what it asks the window to do."""

    def __init__(self, qtbot):
        self.qtbot = qtbot
        self.window = QWidget()
        self.picker = picker = picker_module.ModelPicker(self.window)
        self.local, self.details, self.hub_page = picker.local, picker.local.details, picker.downloads.hub_page
        self.chosen, self.notices, self.unloads = [], [], []
        picker.file_chosen.connect(self.chosen.append)
        picker.info_ready.connect(self.notices.append)
        picker.unload_requested.connect(lambda: self.unloads.append(True))
        picker.open()

    def wait_until(self, condition):
        self.qtbot.waitUntil(lambda: bool(condition()), timeout=20_000)

    def click(self, button):
        self.wait_until(button.isVisible)
        assert button.isEnabled()
        self.qtbot.mouseClick(button, Qt.MouseButton.LeftButton)

    def get_column(self, number):
        table = self.local.table
        return [table.topLevelItem(row).text(number) for row in range(table.topLevelItemCount())]

    def wait_for_list(self, count):
        self.wait_until(lambda: len(self.get_column(0)) == count and all(self.get_column(6)))

    def select(self, name):
        self.wait_until(lambda: name in self.get_column(0) and all(self.get_column(6)))
        self.local.table.setCurrentItem(self.local.table.topLevelItem(self.get_column(0).index(name)))
        self.wait_until(lambda: self.details.estimate or self.details.reason.isVisible())

    def search(self, query):
        self.picker.tabs.setCurrentIndex(1)
        self.hub_page.query.setText(query)
        self.qtbot.keyClick(self.hub_page.query, Qt.Key.Key_Return)
        self.wait_until(lambda: self.hub_page.list.cards)
        return self.hub_page.list.cards

    @property
    def dialog(self):
        return next((dialog for dialog in self.picker.findChildren(BaseDialog) if dialog.isVisible()), None)


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch, isolated_home):
    monkeypatch.setattr(hardware, "get_available_memory", lambda: 8 * 10**9)
    monkeypatch.setattr(
        picker_module, "measure_system_resources", lambda _: SystemResources(hardware.get_available_memory(), 40e9)
    )
    with run_mock_hub(tmp_path, monkeypatch) as server:
        yield server


@pytest.fixture
def open_picker(qtbot, qapp, themed, hub):
    users = []
    yield lambda: users.append(PickerDriver(qtbot)) or users[-1]
    for user in users:
        user.picker.shut_down()
        user.window.deleteLater()
    for thread in threading.enumerate():
        if thread.name == "parlour-task":
            thread.join()
    qapp.sendPostedEvents(None, QEvent.Type.DeferredDelete)
