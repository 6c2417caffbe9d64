"""The list of the models on this computer, and the card under it."""

import threading

import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import QFileDialog

from parlour.library import listing, memory_estimate
from parlour.library.download import pull
from parlour.library.load_options import get_load_options, save_load_options
from parlour.library.local.search_paths import list_added_directories, set_added_directories
from parlour.settings import LoadOptions, Settings, save_settings
from parlour.ui.models import picker
from parlour.utils.paths import get_data_directory, get_models_directory
from parlour_engine.backend import hardware
from parlour_engine.backend.devices import Device
from tests.app.library.tiny_gguf import MIB, write_gguf, write_header_only, write_parts
from tests.random_model import CHATML


@pytest.fixture
def models():
    return {
        name: write_gguf(get_models_directory() / f"{name}.gguf", size=size)
        for name, size in (("Otter-27B-Q8_0", 0), ("otter-9B-Q4_0", 2 * MIB), ("Walrus-Q8_0", MIB))
    }


def test_the_list_is_read_off_the_windows_thread_and_can_be_sorted_and_filtered(open_picker, models, monkeypatch):
    threads = set()
    for name in ("read_basic_info", "inspect_model"):
        read = getattr(listing, name)
        monkeypatch.setattr(listing, name, lambda it, read=read: threads.add(threading.current_thread()) or read(it))
    user = open_picker()
    user.wait_for_list(3)
    assert threads and threading.main_thread() not in threads
    assert user.get_column(0) == ["otter-9B-Q4_0", "Otter-27B-Q8_0", "Walrus-Q8_0"]
    assert [user.get_column(number)[0] for number in (1, 2, 3, 5, 6)] == ["llama", "2M", "Q4_0", "4K", "Fits"]

    user.select("Otter-27B-Q8_0")
    user.local.table.header().setSortIndicator(4, Qt.SortOrder.DescendingOrder)
    assert user.get_column(0) == ["otter-9B-Q4_0", "Walrus-Q8_0", "Otter-27B-Q8_0"]
    assert user.details.title.text() == "Otter-27B-Q8_0"
    user.local.filter.setText("q8 WAL")
    assert user.get_column(0) == ["Walrus-Q8_0"]
    user.local.filter.setText("seal")
    assert user.local.placeholder.isVisible() and not user.details.isVisible()


def test_a_model_is_chosen_with_the_keyboard_alone(open_picker, models, qtbot):
    user = open_picker()
    user.wait_for_list(3)
    qtbot.keyClicks(user.local.filter, "otter")
    qtbot.keyClick(user.local.filter, Qt.Key.Key_Down)
    qtbot.keyClick(user.local.filter, Qt.Key.Key_Return)
    assert user.chosen == [models["Otter-27B-Q8_0"]]


def test_what_cannot_be_used_comes_last_with_its_reason(open_picker, models, tmp_path, qtbot):
    (get_models_directory() / "cut.gguf").write_bytes(models["Walrus-Q8_0"].read_bytes()[:MIB])
    write_header_only(get_models_directory() / "mmproj.gguf", "clip")
    set_added_directories([tmp_path / "a drive"])
    user = open_picker()
    user.wait_for_list(5)
    assert user.get_column(6) == ["Fits"] * 3 + ["Cannot run", "Unavailable"]
    user.click(user.local.others)
    for name, reason in (("cut", "cut.gguf is cut off"), ("mmproj", "projector"), ("a drive", "connect the drive")):
        user.select(name)
        qtbot.keyClick(user.local.filter, Qt.Key.Key_Return)
        assert reason in user.details.reason.text() and not user.details.load.isVisible()
    assert user.chosen == []
    user.click(user.details.remove)
    user.wait_for_list(5)
    assert list_added_directories() == []


def test_a_context_that_does_not_fit_gives_the_metrics_and_takes_a_deliberate_click(open_picker, monkeypatch, qtbot):
    path = write_gguf(get_models_directory() / "large-context.gguf", heads=8, kv_heads=8, head_size=128, context=2**18)
    monkeypatch.setattr(hardware, "get_available_memory", lambda: 512 * MIB)
    user = open_picker()
    user.select("large-context")
    panel = user.details.panel
    assert "automatic" in panel.context.text() and "tokens a second" in panel.summary.text()
    qtbot.keyClick(panel.slider, Qt.Key.Key_End)
    assert "GB of RAM, and 537 MB is free" in panel.summary.text()
    assert f"{user.details.estimate.max_context_length:,} tokens fits" in panel.summary.text()
    qtbot.keyClick(user.local.filter, Qt.Key.Key_Return)
    assert user.chosen == [] and user.details.load.text() == "Load anyway"
    user.click(user.details.load)
    assert user.chosen == [path] and get_load_options(path, LoadOptions()).context_length == 2**18


def test_options_are_checked_remembered_and_counted_in_the_fit(open_picker, models):
    user = open_picker()
    user.select("Walrus-Q8_0")
    before = user.details.estimate.requirements[0].needed_bytes
    user.click(user.details.edit)
    dialog = user.dialog
    dialog.template.setPlainText("{% if messages %}")
    user.click(dialog.confirm)
    user.wait_until(lambda: "endif" in dialog.error.text())
    user.click(dialog.copy_template)
    user.wait_until(lambda: dialog.template.toPlainText() == CHATML)
    dialog.threads.setText("3")
    dialog.quantized_cache.setChecked(True)
    user.click(dialog.confirm)
    user.wait_until(lambda: user.dialog is None and user.details.estimate)
    assert user.details.estimate.requirements[0].needed_bytes < before
    expected = LoadOptions(threads=3, kv_type="q8", chat_template=CHATML)
    assert [get_load_options(path, LoadOptions()) for path in models.values()] == [
        LoadOptions(),
        LoadOptions(),
        expected,
    ]


def test_the_model_in_use_is_selected_and_can_be_unloaded_or_reloaded(open_picker, models, qtbot):
    user = open_picker()
    user.picker.hide()
    user.picker.show_in_use(models["Walrus-Q8_0"])
    user.picker.open()
    user.wait_until(lambda: user.details.estimate)
    assert user.details.row.state == "In use" and user.details.load.text() == "Use"
    qtbot.keyClick(user.details.panel.slider, Qt.Key.Key_Left)
    assert user.details.load.text() == "Reload"
    user.click(user.details.load)
    assert user.chosen == [models["Walrus-Q8_0"]]
    user.picker.accept()
    user.picker.open()
    user.wait_until(lambda: user.details.estimate)
    assert user.details.load.text() == "Use"
    user.click(user.details.unload)
    assert user.unloads == [True]


def test_only_a_downloaded_model_can_be_deleted_and_only_after_a_question(open_picker, models, hub):
    hub.repos["acme/seal"] = {"seal.gguf": models["Walrus-Q8_0"].read_bytes()}
    path = pull("acme/seal")
    user = open_picker()
    user.select("Walrus-Q8_0")
    assert not user.details.delete.isVisible()
    user.select("seal")
    user.click(user.details.delete)
    user.click(user.dialog.cancel)
    assert path.exists()
    user.click(user.details.delete)
    user.click(user.dialog.confirm)
    user.wait_for_list(3)
    assert not path.exists()


def test_an_opened_part_and_a_dropped_directory_join_the_list_where_they_are(
    open_picker, models, tmp_path, monkeypatch
):
    parts = write_parts(write_gguf(tmp_path / "zebra.gguf"), tmp_path / "parts")
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(parts[1]), ""))
    user = open_picker()
    user.click(user.local.open_file)
    user.wait_until(lambda: user.details.title.text() == "zebra" and user.details.estimate)
    user.click(user.details.load)
    assert user.chosen == [parts[0]]

    dropped = QMimeData()
    dropped.setUrls([QUrl.fromLocalFile(write_gguf(tmp_path / "Папка 🦦" / "yak.gguf").parent)])
    none = Qt.KeyboardModifier.NoModifier
    user.picker.dropEvent(QDropEvent(QPointF(), Qt.DropAction.CopyAction, dropped, Qt.MouseButton.LeftButton, none))
    user.wait_for_list(5)
    open_picker().wait_for_list(5)


def test_directories_are_added_and_removed(open_picker, models, tmp_path, monkeypatch):
    set_added_directories([write_gguf(tmp_path / "old" / "old.gguf").parent])
    new = write_gguf(tmp_path / "new" / "new.gguf").parent
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(new))
    user = open_picker()
    user.click(user.local.directories)
    for name in ("remove", "add", "confirm"):
        user.click(getattr(user.dialog, name))
    user.wait_until(lambda: "new" in user.get_column(0))
    assert "old" not in user.get_column(0) and (tmp_path / "old" / "old.gguf").exists()


def test_an_unreadable_list_of_directories_is_named_and_not_saved_over(open_picker):
    (get_data_directory() / "model-folders.json").mkdir()
    user = open_picker()
    user.local.directories.click()
    assert "model-folders.json" in user.dialog.error.text() and not user.dialog.confirm.isEnabled()


@pytest.mark.parametrize(("free_bytes", "fit_status"), [(10**10, "Fits"), (1000, "Partly on the GPU")])
def test_the_list_and_the_card_count_the_gpu(open_picker, models, monkeypatch, free_bytes, fit_status):
    monkeypatch.setattr(memory_estimate, "find_gpu", lambda: Device("Stand-in", free_bytes, 10**10))
    save_load_options(models["Walrus-Q8_0"], LoadOptions(gpu_layers="auto"), LoadOptions())
    user = open_picker()
    user.select("Walrus-Q8_0")
    user.wait_until(lambda: user.get_column(6) == ["Fits", "Fits", fit_status])
    assert [name.text() for name, bar, _ in user.details.panel.meters if bar.isVisible()] == ["RAM", "GPU memory"]
    assert user.details.estimate.status == fit_status


def test_speed_is_measured_with_the_chosen_threads_where_quitting_waits_for_it(open_picker, monkeypatch):
    calls = []

    def measure(threads):
        calls.append((threads, threading.current_thread().name))
        return memory_estimate.SystemResources(1, 1)

    save_settings(Settings(threads=1))
    monkeypatch.setattr(picker, "measure_system_resources", measure)
    open_picker().wait_until(lambda: calls)
    assert calls == [(1, "bandwidth_0")]  # an executor's thread
