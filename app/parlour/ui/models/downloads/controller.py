"""Connects the cards of the picker's pages to the download queue."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import QCoreApplication, QObject, Signal
from PySide6.QtWidgets import QWidget

from parlour.library.candidates import DownloadCandidate
from parlour.library.download import choose_copy
from parlour.library.download_queue import Download, DownloadQueue, DownloadState
from parlour.library.hub.staging import get_staged_bytes
from parlour.library.memory_estimate import FitStatus, SystemResources
from parlour.ui.models.cards import CandidateCard
from parlour.ui.models.downloads.hub_page import HubPage
from parlour.ui.models.downloads.queue_page import DownloadsPage
from parlour.ui.models.downloads.token_dialog import TokenDialog
from parlour.ui.models.strings import format_shortfall
from parlour.ui.tasks import create_dispatcher, create_task
from parlour.ui.widgets.base_dialog import open_confirmation
from parlour.utils.formatting import format_size

_CONFIRM_CANCEL_BYTES = 500_000_000


class DownloadController(QObject):
    """Owns the queue, and the two pages that show it."""

    changed = Signal()
    ended = Signal(object)
    """Carries the `Download` that has finished or failed."""
    load_requested = Signal(object)
    """With a `Path`."""
    failed = Signal(str)

    def __init__(self, dialog: QWidget) -> None:
        super().__init__(dialog)
        self._dialog = dialog
        self._resources: SystemResources | None = None
        self._copies: dict[str, list[Path]] = {}
        dispatch = create_dispatcher(self)
        self.queue = DownloadQueue(lambda download: dispatch(partial(self._on_download_changed, download)))
        self.hub_page = HubPage(self._create_card)
        self.downloads_page = DownloadsPage(self._create_card)
        self.hub_page.cards_changed.connect(self._refresh)
        if application := QCoreApplication.instance():
            application.aboutToQuit.connect(self.shut_down)
        create_task(self, self.failed.emit).run(lambda _: self.queue.restore(), lambda _: None)

    def shut_down(self) -> None:
        """Stop the downloads, which resume at the next start."""
        self.queue.close()

    def set_resources(self, resources: SystemResources | None) -> None:
        """Set the resources that candidates are compared with."""
        self._resources = resources
        self.hub_page.set_resources(resources)
        self._refresh()

    def show_copies(self, copies: dict[str, list[Path]]) -> None:
        """Offer Load instead of Download for the models in `copies`."""
        self._copies = copies
        for name, download in self.queue.downloads.items():
            is_deleted = download.path and not download.path.exists()
            is_obsolete = (
                download.state is DownloadState.PAUSED
                and self._find_copy(download.candidate)
                and not get_staged_bytes(name)
            )
            if is_deleted or is_obsolete:
                self.queue.remove(name)
        self._refresh()

    def _on_download_changed(self, download: Download | None) -> None:
        self._refresh()
        if download and download.state in (DownloadState.DONE, DownloadState.FAILED):
            self.ended.emit(download)

    def _refresh(self) -> None:
        downloads = self.queue.downloads
        self.downloads_page.show_candidates([download.candidate for download in downloads.values()])
        for card in (*self.hub_page.list.candidate_cards, *self.downloads_page.list.candidate_cards):
            card.show_state(
                self._resources, downloads.get(card.candidate.name), is_downloaded=bool(self._find_copy(card.candidate))
            )
        self.changed.emit()

    def _find_copy(self, candidate: DownloadCandidate) -> Path | None:
        download = self.queue.downloads.get(candidate.name)
        if download and download.path:
            return download.path
        return choose_copy(self._copies.get(candidate.name.repo.lower(), []), candidate.name)

    def _create_card(self, candidate: DownloadCandidate, highlight: str) -> CandidateCard:
        card = CandidateCard(candidate, highlight)
        card.action.clicked.connect(lambda: self._run_card_action(candidate))
        card.pause.clicked.connect(lambda: self.queue.pause(candidate.name))
        card.cancel.clicked.connect(lambda: self._cancel(candidate))
        card.token.clicked.connect(lambda: self._ask_for_token(candidate))
        return card

    def _run_card_action(self, candidate: DownloadCandidate) -> None:
        download = self.queue.downloads.get(candidate.name)
        requirement = candidate.estimate_memory(self._resources) if self._resources else None
        if download and download.state is not DownloadState.DONE:
            self.queue.start(download.candidate)
        elif path := self._find_copy(candidate):
            self.load_requested.emit(path)
        elif requirement and requirement.status is FitStatus.TOO_LARGE:
            question = (
                f"It needs about {format_shortfall(requirement)}. Unless you can free more, it will run very slowly."
            )
            confirmation = open_confirmation(
                self._dialog, "This model is too large for this computer", question, "Download anyway"
            )
            confirmation.accepted.connect(lambda: self.queue.start(candidate))
        else:
            self.queue.start(candidate)

    def _cancel(self, candidate: DownloadCandidate) -> None:
        download = self.queue.downloads.get(candidate.name)
        transfer = download.progress.transfer if download and download.progress else None
        downloaded_bytes = transfer.done_bytes if transfer else 0
        if downloaded_bytes < _CONFIRM_CANCEL_BYTES:
            self.queue.remove(candidate.name)
        else:
            question = f"The {format_size(downloaded_bytes)} of {candidate.title} that has arrived will be deleted."
            confirmation = open_confirmation(self._dialog, "Give up this download?", question, "Delete", "destructive")
            confirmation.accepted.connect(lambda: self.queue.remove(candidate.name))

    def _ask_for_token(self, candidate: DownloadCandidate) -> None:
        dialog = TokenDialog(self._dialog, candidate.name.repo)
        dialog.accepted.connect(lambda: self.queue.start(candidate))
        dialog.open()
