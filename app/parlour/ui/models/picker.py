"""The dialog for choosing a model: from this computer, from the catalogue, from Hugging Face, or on a server."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from PySide6.QtCore import QTimer, Signal
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QHideEvent, QKeySequence, QShortcut, QShowEvent
from PySide6.QtWidgets import QDialog, QStackedWidget, QTabBar, QWidget

from parlour.library.download import list_copies_by_repo
from parlour.library.download_queue import Download, DownloadState
from parlour.library.listing import ModelListing, scan_models
from parlour.library.local.model_info import LocalModel, describe_model
from parlour.library.local.search_paths import ModelSource, SearchPath, list_search_paths
from parlour.library.memory_estimate import FitStatus, SystemResources, get_free_memory, measure_system_resources
from parlour.settings import load_settings
from parlour.ui.models.downloads.controller import DownloadController
from parlour.ui.models.local.page import LocalPage
from parlour.ui.models.local.rows import estimate_gpu_statuses
from parlour.ui.models.servers_page import ServersPage
from parlour.ui.overrides import qt_override
from parlour.ui.tasks import create_task
from parlour.ui.widgets.banner import Banner
from parlour.ui.widgets.layouts import create_column
from parlour.ui.widgets.progress_panel import ProgressPanel
from parlour.utils.tasks import SerialWorker
from parlour_engine.files.splits import first_part

_SIZE = (880, 680)
_SCREEN_MARGIN = 40
_MEMORY_MILLISECONDS = 2000
_MEMORY_CHANGE_FRACTION = 0.03
_BANDWIDTH_WORKER = SerialWorker("bandwidth")
_DOWNLOADED_MESSAGE = "{} has been downloaded. Choose it in the model picker."


class ModelPicker(QDialog):
    """Finds and downloads models, and leaves loading to `ModelController`. Downloads resume when it is created."""

    file_chosen = Signal(object)
    unload_requested = Signal()
    info_ready = Signal(str)
    """Reports a download that ended while the picker was closed."""

    def __init__(self, parent: QWidget, list_loaded_paths: Callable[[], list[Path]] = list) -> None:
        super().__init__(parent)
        self._list_loaded_paths = list_loaded_paths
        self.setWindowTitle("Models")
        self.setAcceptDrops(True)
        self._listing = ModelListing()
        self._resources: SystemResources | None = None
        self._gpu_statuses: dict[Path, FitStatus] = {}
        self._in_use: Path | None = None
        self._can_switch_page = True
        """The user has not chosen a page, so an empty computer can open at the catalogue."""
        self.banner = Banner()
        self.progress = ProgressPanel()
        self.local = LocalPage()
        self.downloads = DownloadController(self)
        self.servers = ServersPage()
        self.tabs = QTabBar(expanding=False, drawBase=False)
        self.tabs.setObjectName("pages")
        self.pages = QStackedWidget()
        self._scan_task = create_task(self, self.banner.show_error)
        self._copies_task = create_task(self, self.banner.show_error)
        self._inspect_task = create_task(self, self.banner.show_error)
        # The card under the list reports options that cannot be read.
        self._gpu_task = create_task(self, lambda _: None)
        self._memory_timer = QTimer(self, interval=_MEMORY_MILLISECONDS)
        self._lay_out()
        self._connect_signals()

    def show_in_use(self, path: Path | None) -> None:
        """Mark the model that is loaded or loading. It is cheap to call when nothing has changed."""
        path = path and first_part(path)
        if path != self._in_use:
            self._in_use = path
            self.local.details.set_in_use(path)
            self._refresh()

    def add_paths(self, paths: Sequence[Path]) -> None:
        """Add model files or directories to the list, and open at the last file, to show whether it fits."""
        self.open()
        self._switch_to_page(self.local)
        self.local.add_paths(paths)

    def show_servers(self) -> None:
        """Switch to the page of servers."""
        self._switch_to_page(self.servers)

    def shut_down(self) -> None:
        """Stop all work. Running downloads resume at the next start."""
        self.hide()
        self.downloads.shut_down()

    @qt_override
    def showEvent(self, event: QShowEvent) -> None:
        """Rescan the models, and measure the system's resources."""
        super().showEvent(event)
        if not event.spontaneous():
            self.local.select(self._in_use)
            self._scan(measure=True)
            self._memory_timer.start()
            self._focus_page()

    @qt_override
    def hideEvent(self, event: QHideEvent) -> None:
        """Cancel the background work."""
        super().hideEvent(event)
        if not event.spontaneous():
            self._scan_task.cancel()
            self._gpu_task.cancel()
            self._memory_timer.stop()

    @qt_override
    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        """Accept files, directories and URLs."""
        event.setAccepted(event.mimeData().hasUrls())

    @qt_override
    def dropEvent(self, event: QDropEvent) -> None:
        """List files and directories. An address is put in the search box."""
        urls = event.mimeData().urls()
        if paths := [Path(url.toLocalFile()) for url in urls if url.isLocalFile()]:
            self.add_paths(paths)
        elif urls:
            self._switch_to_page(self.downloads.hub_page)
            self.downloads.hub_page.query.setText(urls[0].toString())
            self.downloads.hub_page.search.click()

    def _lay_out(self) -> None:
        pages = {
            "On this computer": self.local,
            "Get more": self.downloads.hub_page,
            "Downloads": self.downloads.downloads_page,
        }
        for name, page in (pages | {"Servers": self.servers}).items():
            self.tabs.addTab(name)
            self.pages.addWidget(page)
        layout = create_column(self.tabs, self.pages, self.progress, self.banner, spacing=12)
        layout.setContentsMargins(20, 10, 20, 16)
        layout.setStretch(1, 1)
        self.setLayout(layout)
        available = self.screen().availableSize()
        self.resize(
            min(_SIZE[0], available.width() - _SCREEN_MARGIN), min(_SIZE[1], available.height() - _SCREEN_MARGIN)
        )

    def _connect_signals(self) -> None:
        self.accepted.connect(lambda: self.local.details.set_in_use(self._in_use))
        self.tabs.currentChanged.connect(self._show_page)
        self.local.selected.connect(self._choose)
        self.local.unload_requested.connect(self.unload_requested)
        self.local.changed.connect(self._scan)
        self.local.details.options_changed.connect(self._estimate_gpu_fit)
        self.local.failed.connect(self.banner.show_error)
        self.local.get_model_button.clicked.connect(lambda: self._switch_to_page(self.downloads.hub_page))
        self.downloads.changed.connect(self._update_download_count)
        self.downloads.ended.connect(self._on_download_ended)
        self.downloads.load_requested.connect(self._load_if_usable)
        self.downloads.failed.connect(self.banner.show_error)
        self.servers.failed.connect(self.banner.show_error)
        self._memory_timer.timeout.connect(self._check_memory)
        QShortcut(QKeySequence.StandardKey.Find, self).activated.connect(self._focus_page)
        QShortcut(QKeySequence.StandardKey.Open, self).activated.connect(self.local.open_file.click)
        QShortcut(QKeySequence.StandardKey.NextChild, self).activated.connect(
            lambda: self.tabs.setCurrentIndex((self.tabs.currentIndex() + 1) % self.tabs.count())
        )

    def _switch_to_page(self, page: QWidget) -> None:
        self.tabs.setCurrentIndex(self.pages.indexOf(page))
        page.setFocus()

    def _show_page(self, number: int) -> None:
        self._can_switch_page = False
        self.pages.setCurrentIndex(number)
        if not self.tabs.hasFocus():
            self._focus_page()

    def _focus_page(self) -> None:
        if page := self.pages.currentWidget():
            page.setFocus()

    def _scan(self, measure: bool = False) -> None:
        in_use = [SearchPath(self._in_use, ModelSource.FILE)] if self._in_use else []
        must_measure = measure or self._resources is None

        def work(cancel: threading.Event) -> Iterator[ModelListing | SystemResources]:
            # The list comes first. The bandwidth is measured before the surveys, which would take a core from it.
            for number, listing in enumerate(scan_models([*list_search_paths(), *in_use], cancel)):
                yield listing
                if number == 0 and must_measure:
                    yield _BANDWIDTH_WORKER.submit(measure_system_resources, load_settings().threads).result()

        self._scan_task.stream(work, self._on_scan_result)
        self._copies_task.run(lambda _: list_copies_by_repo(), self.downloads.show_copies)

    def _on_scan_result(self, result: ModelListing | SystemResources) -> None:
        if isinstance(result, ModelListing):
            self._listing = result
            is_empty = not (result.unreadable or any(model.is_for_chat for model in result.models))
            if result.is_complete and self._can_switch_page:
                self._can_switch_page = False
                if is_empty and not self.local.others.isChecked():
                    self._switch_to_page(self.downloads.hub_page)
        else:
            # Other work can only slow a measurement down, so the best one is the truest.
            best = max(result.bytes_per_second, self._resources.bytes_per_second if self._resources else 0)
            self._resources = SystemResources(self._get_free_bytes(), best)
        self._refresh()
        self._estimate_gpu_fit()

    def _estimate_gpu_fit(self) -> None:
        if self._resources and self._listing.is_complete:
            self._gpu_task.run(
                partial(estimate_gpu_statuses, self._listing.models, self._resources), self._on_gpu_statuses
            )

    def _on_gpu_statuses(self, statuses: dict[Path, FitStatus]) -> None:
        self._gpu_statuses = statuses
        self._refresh()

    def _get_free_bytes(self) -> int:
        evictable = {self._in_use, *self._list_loaded_paths()}
        return get_free_memory(sum(model.memory_bytes for model in self._listing.models if model.path in evictable))

    def _check_memory(self) -> None:
        free = self._get_free_bytes()
        if self._resources and abs(free - self._resources.free_bytes) > free * _MEMORY_CHANGE_FRACTION:
            self._resources = replace(self._resources, free_bytes=free)
            self._refresh()
            self._estimate_gpu_fit()

    def _refresh(self) -> None:
        self.local.show_listing(self._listing, self._resources, self._in_use, self._gpu_statuses)
        if self.isVisible():
            self.downloads.set_resources(self._resources)

    def _choose(self, path: Path) -> None:
        self.banner.dismiss()
        self.file_chosen.emit(path)

    def _load_if_usable(self, path: Path) -> None:
        """A model that cannot chat, or does not fit, is shown in the list with the reason instead."""

        def decide(model: LocalModel) -> None:
            requirement = SystemResources(self._get_free_bytes(), 0).get_requirement(model.memory_bytes)
            if model.is_for_chat and not model.problem and requirement.status is not FitStatus.TOO_LARGE:
                self._choose(path)
            elif not self.isVisible():
                self.info_ready.emit(_DOWNLOADED_MESSAGE.format(model.name))
            else:
                self._switch_to_page(self.local)
                self.local.select(path)
                self._refresh()

        self._inspect_task.run(lambda _: describe_model(path), decide)

    def _update_download_count(self) -> None:
        count = sum(download.state is not DownloadState.DONE for download in self.downloads.queue.downloads.values())
        self.tabs.setTabText(
            self.pages.indexOf(self.downloads.downloads_page), f"Downloads ({count})" if count else "Downloads"
        )

    def _on_download_ended(self, download: Download) -> None:
        if download.path and self._in_use is None and self.servers.in_use is None and self.progress.isHidden():
            self._load_if_usable(download.path)
        elif not self.isVisible():
            title = download.candidate.title
            stopped = f"The download of {title} stopped. {download.error}"
            self.info_ready.emit(_DOWNLOADED_MESSAGE.format(title) if download.path else stopped)
        if download.path and self.isVisible():
            self._scan()
