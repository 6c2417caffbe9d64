"""The chats, and the search through them."""

from datetime import date

from PySide6.QtCore import QEvent, QObject, Qt, QTimer, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QAbstractButton, QFrame, QLineEdit

from parlour.chats.search import MAX_QUERY_CHARACTERS, SearchHit, compile_terms, parse_terms
from parlour.services.conversation import Conversation
from parlour.ui import theme
from parlour.ui.overrides import qt_override
from parlour.ui.sidebar.chat_list import ChatList, ChatListEntry, group_chats
from parlour.ui.widgets.controls import Button, Label
from parlour.ui.widgets.layouts import create_column

WIDTH = 248
_SEARCH_DEBOUNCE_MILLISECONDS = 120
_STEPS = {Qt.Key.Key_Down: 1, Qt.Key.Key_Return: 1, Qt.Key.Key_Enter: 1, Qt.Key.Key_Up: -1}


class Sidebar(QFrame):
    """Lists the chats, or, while the search box holds a query, the hits."""

    search_requested = Signal(str)

    def __init__(self, conversation: Conversation) -> None:
        super().__init__()
        self.setObjectName("sidebar")
        self.setFixedWidth(WIDTH)
        self._conversation = conversation
        self.new_chat = Button("New chat", "quiet", "plus")
        self.search = QLineEdit(placeholderText="Search chats", maxLength=MAX_QUERY_CHARACTERS)
        self.search.setObjectName("search")
        self.search.setAccessibleName("Search chats")
        self._search_action = self.search.addAction(theme.get_icon("search"), QLineEdit.ActionPosition.LeadingPosition)
        self._clear_action = self.search.addAction(theme.get_icon("close"), QLineEdit.ActionPosition.TrailingPosition)
        for button, name in zip(self.search.findChildren(QAbstractButton), ("Search", "Clear"), strict=True):
            button.setAccessibleName(name)
        self.note = Label(variant="caption", wrap=True)
        self.note.setContentsMargins(11, 12, 11, 0)
        self.list = ChatList()
        self.settings = Button("Settings", "quiet", "settings")
        self.server = Button("The server is on", "quiet", "server")
        self._debounce_timer = QTimer(self, singleShot=True, interval=_SEARCH_DEBOUNCE_MILLISECONDS)
        layout = create_column(self.new_chat, self.search, self.note, self.list, self.server, self.settings, spacing=6)
        layout.setContentsMargins(10, 11, 10, 10)
        self.setLayout(layout)
        self.server.hide()

        self.search.installEventFilter(self)
        self.search.textChanged.connect(self._on_query_changed)
        self._clear_action.triggered.connect(self.search.clear)
        self._debounce_timer.timeout.connect(lambda: self.search_requested.emit(self.search.text()))
        self.list.itemDelegate().closeEditor.connect(self.refresh, Qt.ConnectionType.QueuedConnection)
        self._update_icons()
        self._on_query_changed()

    @property
    def terms(self) -> list[str]:
        """What is being searched for."""
        return parse_terms(self.search.text())

    def refresh(self) -> None:
        """List the chats and mark the open one, unless a search or a rename is in progress."""
        if self.terms or self.list.is_renaming:
            return
        conversation, entries = self._conversation, []
        for heading, chats in group_chats(conversation.repository.list_chats(), date.today()).items():
            entries.append(ChatListEntry(heading))
            entries += (
                ChatListEntry(chat.title, chat, is_generating=chat.id in conversation.generations.streaming)
                for chat in chats
            )
        self.list.pattern = None
        self.list.show_entries(entries, conversation.chat_id)
        self._set_note("" if entries else "Your chats will appear here.")

    def show_hits(self, query: str, hits: list[SearchHit]) -> None:
        """List what a search found, unless the query has changed since."""
        if query == self.search.text() and self.terms:
            self.list.pattern = compile_terms(self.terms)
            self.list.show_entries([ChatListEntry(hit.title, hit=hit) for hit in hits], None)
            self.list.scrollToTop()
            self._set_note("" if hits else "No chat has all of these words.")

    @qt_override
    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Step through the hits without leaving the search box."""
        if isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress and event.key() in _STEPS:
            self.list.step(_STEPS[Qt.Key(event.key())])
            return True
        return False

    @qt_override
    def changeEvent(self, event: QEvent) -> None:
        """Follow the theme."""
        super().changeEvent(event)
        if event.type() == QEvent.Type.StyleChange:
            self._update_icons()

    def _update_icons(self) -> None:
        self._search_action.setIcon(theme.get_icon("search", theme.get_colours().muted))
        self._clear_action.setIcon(theme.get_icon("close", theme.get_colours().muted))

    def _on_query_changed(self) -> None:
        self._clear_action.setVisible(bool(self.search.text()))
        if self.terms:
            self._debounce_timer.start()
        else:
            self._debounce_timer.stop()
        self.refresh()

    def _set_note(self, text: str) -> None:
        self.note.setText(text)
        self.note.setVisible(bool(text))
