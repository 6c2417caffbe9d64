"""The cards that offer a model or a repository, and the scrolling list that holds them."""

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QScrollArea, QWidget

from parlour.library.candidates import DownloadCandidate
from parlour.library.download_queue import Download, DownloadState
from parlour.library.memory_estimate import SystemResources
from parlour.ui.models.strings import format_candidate_details, format_download_status
from parlour.ui.widgets.controls import Button, ElidedLabel, Label, set_style_property
from parlour.ui.widgets.indicators import Badge, ProgressBar
from parlour.ui.widgets.layouts import create_column, create_row

_ACTIONS = {DownloadState.PAUSED: "Resume", DownloadState.FAILED: "Retry", DownloadState.DONE: "Load"}


class Card(QFrame):
    """A title with badges, two lines of detail, and a button."""

    def __init__(self, title: str, description: str, action: str) -> None:
        super().__init__()
        self.setObjectName("card")
        self.title = ElidedLabel(title, "strong")
        self.highlight = Badge()
        self.status_badge = Badge()
        self.description = Label(description, wrap=True)
        self.details = ElidedLabel(variant="caption")
        self.action = Button(action)
        self.action.setAccessibleDescription(title)
        self.action.setMinimumWidth(104)
        self.buttons = create_row(self.action, spacing=6)
        text_column = create_column(
            create_row(self.title, self.highlight, self.status_badge, None), self.description, self.details, spacing=3
        )
        top = create_row(text_column, self.buttons, spacing=16)
        top.setStretch(0, 1)
        self.body = create_column(top)
        self.body.setContentsMargins(16, 11, 14, 11)
        self.setLayout(self.body)
        self.description.setVisible(bool(description))


class CandidateCard(Card):
    """One download candidate, and the state of its download. `action` starts, resumes, retries or loads."""

    def __init__(self, candidate: DownloadCandidate, highlight: str = "") -> None:
        super().__init__(candidate.title, candidate.about, "Download")
        self.candidate = candidate
        self.is_downloaded = False
        self.pause = Button("Pause")
        self.pause.setMinimumWidth(self.action.minimumWidth())
        self.cancel = Button("Cancel, and delete what has arrived", "icon", "close")
        self.token = Button("Enter a token…", "primary")
        self.bar = ProgressBar(f"Download of {candidate.title}")
        self.status = ElidedLabel(variant="caption")
        self.reason = Label(variant="error", wrap=True)
        self.buttons.insertWidget(0, self.token)
        for button in (self.pause, self.cancel):
            self.buttons.addWidget(button)
        for widget in (self.bar, self.status, self.reason):
            self.body.addWidget(widget)
        self.highlight.set_status(highlight)

    def show_state(self, resources: SystemResources | None, download: Download | None, *, is_downloaded: bool) -> None:
        """`is_downloaded` says that this computer has a copy."""
        candidate = self.candidate
        state = download.state if download else DownloadState.DONE if is_downloaded else None
        is_unfinished = download is not None and state is not DownloadState.DONE
        is_active = download is not None and download.is_active
        had_focus = self.action.hasFocus() or self.pause.hasFocus()
        self.is_downloaded = state is DownloadState.DONE
        self.details.setText(
            "On this computer" if self.is_downloaded else format_candidate_details(candidate, resources)
        )
        self.details.setVisible(bool(self.details.text()))
        self.status_badge.set_status(
            candidate.estimate_memory(resources).status
            if resources and candidate.file_bytes and not candidate.problem
            else ""
        )
        self.action.setText(_ACTIONS.get(state, "Download") if state else "Download")
        self.action.setAccessibleName(self.action.text())
        self.action.setVisible(not is_active and not candidate.problem)
        set_style_property(
            self.action, "variant", "primary" if self.is_downloaded or (self.highlight.text() and not state) else ""
        )
        self.pause.setVisible(is_active)
        if had_focus:
            (self.pause if is_active else self.action).setFocus()
        self.token.setVisible(download is not None and download.needs_token)
        self.cancel.setVisible(is_unfinished)
        failed_at_once = (
            download and state is DownloadState.FAILED and not (download.progress and download.progress.fraction)
        )
        for widget in (self.bar, self.status):
            widget.setVisible(is_unfinished and not failed_at_once)
        if download and is_unfinished:
            self.bar.set_fraction(download.progress.fraction if download.progress else None)
            set_style_property(self.bar, "word", download.state)
            self.status.setText(format_download_status(download))
        self.reason.setText(download.error if download else candidate.problem or "")
        self.reason.setVisible(bool(self.reason.text()))


class CardList(QScrollArea):
    """Cards one above another."""

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("cards")
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.cards: list[Card] = []
        self._column = create_column(None)
        content = QWidget()
        content.setLayout(self._column)
        self.setWidget(content)

    @property
    def candidate_cards(self) -> list[CandidateCard]:
        """Those that can be downloaded."""
        return [card for card in self.cards if isinstance(card, CandidateCard)]

    def show_cards(self, cards: Sequence[Card]) -> None:
        """Replace the cards. One that is given again stays as it is."""
        for card in self.cards:
            self._column.removeWidget(card)
            if card not in cards:
                card.hide()
                card.deleteLater()
        self.cards = list(cards)
        for number, card in enumerate(cards):
            self._column.insertWidget(number, card)
