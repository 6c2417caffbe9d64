"""Finds text in the open chat."""

from bisect import bisect_right
from itertools import accumulate

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QFrame, QLineEdit

from parlour.chats.search import MAX_QUERY_CHARACTERS
from parlour.services.conversation import Conversation
from parlour.ui.chat.transcript import Transcript
from parlour.ui.widgets.controls import Button, Label
from parlour.ui.widgets.layouts import create_row


class FindBar(QFrame):
    """Steps through the matches in the branch that is shown, starting from the latest."""

    closed = Signal()

    def __init__(self, conversation: Conversation, transcript: Transcript) -> None:
        super().__init__()
        self.setObjectName("find")
        self._conversation = conversation
        self._transcript = transcript
        self._match_index = 0
        self.query = QLineEdit(placeholderText="Find in this chat", maxLength=MAX_QUERY_CHARACTERS)
        self.query.setAccessibleName("Find in this chat")
        self.count = Label(variant="caption")
        self.previous_button = Button("Previous match", "icon", "collapse")
        self.next_button = Button("Next match", "icon", "expand")
        close = Button("Close", "icon", "close")
        layout = create_row(self.query, self.count, self.previous_button, self.next_button, close, spacing=4)
        layout.setContentsMargins(10, 4, 5, 4)
        self.setLayout(layout)
        self.query.textChanged.connect(lambda: self._go_to_match(-1))
        self.query.returnPressed.connect(self._step_by_keyboard)
        self.previous_button.clicked.connect(lambda: self.step(-1))
        self.next_button.clicked.connect(lambda: self.step(1))
        close.clicked.connect(self.dismiss)
        self.hide()

    def activate(self) -> None:
        """Open, ready for typing."""
        self.show()
        self.query.setFocus()
        self.query.selectAll()
        self._go_to_match(-1)

    def step(self, step: int) -> None:
        """Go to the next or the previous match, wrapping around."""
        if self.isVisible():
            self._go_to_match(self._match_index + step)

    def dismiss(self) -> None:
        """Close, and remove the highlights."""
        self._transcript.highlight(())
        if self.isVisible():
            self.hide()
            self.closed.emit()

    def _step_by_keyboard(self) -> None:
        self.step(-1 if QGuiApplication.keyboardModifiers() & Qt.KeyboardModifier.ShiftModifier else 1)

    def _go_to_match(self, match_index: int) -> None:
        query = self.query.text()
        counts = (turn.message.text.lower().count(query.lower()) for turn in self._conversation.turns) if query else ()
        before = [0, *accumulate(counts)]
        if not before[-1]:
            self.count.setText("No matches" if query else "")
            self._transcript.highlight(())
            return
        self._match_index = match_index % before[-1]
        index = bisect_right(before, self._match_index) - 1
        self.count.setText(f"{self._match_index + 1:,} of {before[-1]:,}")
        self._transcript.highlight([query], index, self._match_index - before[index])
