"""The page of the downloads that are running, paused, failed or just finished."""

from collections.abc import Callable, Sequence

from PySide6.QtWidgets import QStackedWidget

from parlour.library.candidates import DownloadCandidate
from parlour.ui.models.cards import CandidateCard, CardList
from parlour.ui.widgets.indicators import Placeholder


class DownloadsPage(QStackedWidget):
    """`create_card` returns a connected card."""

    def __init__(self, create_card: Callable[[DownloadCandidate, str], CandidateCard]) -> None:
        super().__init__()
        self._create_card = create_card
        self.list = CardList()
        self._placeholder = Placeholder()
        self._placeholder.set_text(
            "Nothing is downloading", "Downloads go on while you chat, and resume after a restart."
        )
        self.addWidget(self._placeholder)
        self.addWidget(self.list)

    def show_candidates(self, candidates: Sequence[DownloadCandidate]) -> None:
        """Show a card for each candidate."""
        cards = {card.candidate: card for card in self.list.candidate_cards}
        if list(cards) != list(candidates):
            self.list.show_cards([cards.get(candidate) or self._create_card(candidate, "") for candidate in candidates])
        self.setCurrentWidget(self.list if candidates else self._placeholder)
