"""The page for getting more models: the catalogue, a search of Hugging Face, or one repository's files."""

import threading
from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QLineEdit, QStackedLayout, QWidget

from parlour.library.candidates import DownloadCandidate, check_architecture
from parlour.library.catalogue import list_catalogue, recommend_model
from parlour.library.memory_estimate import SystemResources
from parlour.ui.models.cards import CandidateCard, Card, CardList
from parlour.ui.tasks import create_task
from parlour.ui.widgets.controls import Button, ElidedLabel, Label
from parlour.ui.widgets.indicators import Placeholder
from parlour.ui.widgets.layouts import create_column, create_row
from parlour.utils.formatting import format_count, format_size
lazy from parlour.library.hub.browsing import RepositoryCandidates, browse_hub
lazy from parlour.library.hub.client import RepositorySummary


def _browse(query: str, cancel: threading.Event) -> RepositoryCandidates | list[RepositorySummary]:
    return browse_hub(query, cancel)


class HubPage(QWidget):
    """`create_card` returns a connected card. `cards_changed` is emitted when the cards need their state."""

    cards_changed = Signal()

    def __init__(self, create_card: Callable[[DownloadCandidate, str], CandidateCard]) -> None:
        super().__init__()
        self._create_card = create_card
        self._resources: SystemResources | None = None
        self._recommended: DownloadCandidate | None = None
        self._history: list[Callable[[], None]] = []
        """A function that shows each view since the catalogue, ending with the current one."""
        self._browse_task = create_task(self, self._show_failure)
        self.query = QLineEdit(placeholderText="Search Hugging Face, or paste a model’s name or address")
        self.query.setAccessibleName("Search Hugging Face")
        self.query.setClearButtonEnabled(True)
        self.search = Button("Search")
        self.back = Button("Back", "icon", "previous")
        self.heading = ElidedLabel(variant="strong")
        self.note = Label(variant="caption")
        self.list = CardList()
        self.retry = Button("Try again")
        self.placeholder = Placeholder(self.retry)
        self._body = QStackedLayout()
        self._body.addWidget(self.list)
        self._body.addWidget(self.placeholder)
        title = create_row(self.back, self.heading, None, self.note, spacing=4)
        title.addStrut(self.back.height())
        self.setLayout(create_column(create_row(self.query, self.search), title, self._body, spacing=6))
        self.setFocusProxy(self.query)
        self.query.returnPressed.connect(self._search)
        self.query.textChanged.connect(lambda text: None if text else self._search())
        self.search.clicked.connect(self._search)
        self.retry.clicked.connect(lambda: self._history[-1]())
        self.back.clicked.connect(self._go_back)

    def set_resources(self, resources: SystemResources | None) -> None:
        """Only a new measurement of speed changes the recommendation, so that cards do not move under the pointer."""
        before, self._resources = self._resources, resources
        recommended = self._recommended
        if resources and (before is None or before.bytes_per_second != resources.bytes_per_second):
            self._recommended = recommend_model(list_catalogue(), resources)
        if not self._history:
            if recommended != self._recommended or not self.list.cards:
                self._show_catalogue()
            self.note.setText(self._format_free_memory())

    def _format_free_memory(self) -> str:
        return f"{format_size(self._resources.free_bytes)} of RAM is free" if self._resources else ""

    def _search(self) -> None:
        self._history = []
        if query := self.query.text().strip():
            self._open_query(query)
        else:
            self._show_catalogue()

    def _open_query(self, query: str) -> None:
        self._history.append(partial(self._request, query))
        self._request(query)

    def _request(self, query: str) -> None:
        self._show_view(query, "", [])
        self.placeholder.set_text("", "Asking Hugging Face…")
        self._browse_task.run(partial(_browse, query), partial(self._on_result, query))

    def _on_result(self, query: str, found: RepositoryCandidates | list[RepositorySummary]) -> None:
        self._history[-1] = (
            partial(self._show_results, query, found)
            if isinstance(found, list)
            else partial(self._show_candidates, found)
        )
        self._history[-1]()

    def _go_back(self) -> None:
        self._history.pop()
        if self._history:
            self._history[-1]()
        else:
            self.query.clear()
            self._show_catalogue()

    def _show_catalogue(self) -> None:
        candidates = sorted(list_catalogue(), key=lambda candidate: candidate != self._recommended)
        cards = [
            self._create_card(candidate, "Recommended" if candidate == self._recommended else "")
            for candidate in candidates
        ]
        self._show_view("Good models to start with", self._format_free_memory(), [*cards])

    def _show_results(self, query: str, summaries: list[RepositorySummary]) -> None:
        cards = []
        for summary in summaries:
            card = Card(summary.name, "", "Show files")
            details = [f"{format_count(summary.downloads)} downloads this month", summary.architecture, summary.licence]
            card.details.setText(" · ".join(filter(None, details)))
            card.highlight.set_status("Gated" if summary.is_gated else "")
            card.status_badge.set_status("Cannot run" if check_architecture(summary.architecture) else "")
            card.action.clicked.connect(partial(lambda name, *_: self._open_query(name), summary.name))
            cards.append(card)
        self._show_view(f"Results for “{query}”", "Most downloaded first" if cards else "", cards)
        self.placeholder.set_text("No GGUF model has that name", "Try fewer words, or paste the model’s address.")

    def _show_candidates(self, result: RepositoryCandidates) -> None:
        candidates = sorted(
            result.candidates, key=lambda candidate: (bool(candidate.problem), candidate != result.default)
        )
        cards = [
            self._create_card(each, "Suggested" if each == result.default and not each.problem else "")
            for each in candidates
        ]
        summary = result.summary
        notes = [summary.licence and f"Licence: {summary.licence}", summary.is_gated and "Gated: needs an access token"]
        self._show_view(summary.name, " · ".join(note for note in notes if note), [*cards])

    def _show_failure(self, reason: str) -> None:
        self.placeholder.set_text("That did not work", reason)
        self.retry.show()

    def _show_view(self, heading: str, note: str, cards: list[Card]) -> None:
        self._browse_task.cancel()
        self.heading.setText(heading)
        self.note.setText(note)
        self.back.setVisible(bool(self._history))
        self.retry.hide()
        self.list.show_cards(cards)
        self.list.verticalScrollBar().setValue(0)
        self._body.setCurrentWidget(self.list if cards else self.placeholder)
        self.cards_changed.emit()
