"""Works the window as a person would, and reads what it shows."""

from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent, QKeySequence
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QMenu

from parlour.chats.repository import ChatRepository
from parlour.settings import load_settings
from parlour.ui.main_window import MainWindow
from parlour.utils.paths import get_data_directory
from tests.app.chats.sample_chats import add_chat


def capture_appearance(text):
    """All that decides how a `MessageText` looks."""
    height, content = text.wrap_to_width(500), text.content
    lines = [content.get_text_block(index).layout().formats() for index in range(len(content.blocks))]
    colours = [[(part.start, part.length, part.format.foreground().color().name()) for part in line] for line in lines]
    return text.toHtml(), colours, height


class Driver:
    def __init__(self, qtbot, model=None):
        self.qtbot = qtbot
        self.repository = ChatRepository(get_data_directory())
        self.store = self.repository.persistent_store
        self.window = MainWindow(self.repository, load_settings())
        self.chat = self.window.chat
        self.sidebar = self.window.sidebar
        self.editor = self.chat.composer.editor
        self._has_quit = False
        self.window.show()
        self.window.start(model and str(model))

    def quit(self):
        if not self._has_quit:
            self._has_quit = True
            self.window.close()
            self.repository.close()

    def wait_until(self, condition):
        self.qtbot.waitUntil(lambda: bool(condition()), timeout=20_000)

    def wait_for_model(self):
        self.wait_until(lambda: self.window.model_manager.progress is None)

    def click(self, button):
        assert button.isVisible() and button.isEnabled()
        self.qtbot.mouseClick(button, Qt.MouseButton.LeftButton)

    def press(self, keys):
        """Press keys wherever the focus is."""
        if not self.window.isActiveWindow():
            self.window.activateWindow()
            self.wait_until(self.window.isActiveWindow)
        QTest.keySequence(self.window.focusWidget(), QKeySequence(keys))

    def choose_menu_item(self, text):
        """Choose an entry of the menu that is open, or about to be."""
        self.wait_until(lambda: isinstance(QApplication.activePopupWidget(), QMenu))
        menu = QApplication.activePopupWidget()
        (entry,) = [action for action in menu.actions() if action.text() == text]
        menu.close()
        entry.trigger()

    def drop(self, *paths):
        dragged = QMimeData()
        dragged.setUrls([QUrl.fromLocalFile(path) for path in paths])
        drop = QDropEvent(QPointF(), Qt.DropAction.CopyAction, dragged, Qt.MouseButton.NoButton, Qt.KeyboardModifier(0))
        self.window.dropEvent(drop)

    def send(self, text):
        self.editor.setPlainText(text)
        self.qtbot.keyClick(self.editor, Qt.Key.Key_Return)

    def wait_for_reply(self):
        self.wait_until(self.chat.composer.stop.isHidden)

    def exchange(self, model, question, answer):
        model.queue_reply(answer)
        self.send(question)
        self.wait_for_reply()

    def open_new(self, texts, title="Prepared"):
        """Store a chat of these messages, and open it."""
        chat_id = add_chat(self.store, texts, title)
        self.chat.open_chat(chat_id)
        return chat_id

    def open_listed(self, title):
        row = next(row for row, entry in enumerate(self.sidebar.list.entries) if entry.text == title)
        position = self.sidebar.list.visualRect(self.sidebar.list.model().index(row)).center()
        self.qtbot.mouseClick(self.sidebar.list.viewport(), Qt.MouseButton.LeftButton, pos=position)

    def wait_until_drawn(self):
        self.wait_until(lambda: not any(view.text.is_busy for view in self.views))

    @property
    def views(self):
        return self.chat.transcript.views

    @property
    def shown_texts(self):
        return [view.text.toPlainText() for view in self.views]

    def get_caption(self, index=-1):
        return self.views[index].footer.caption.text()

    @property
    def stored_texts(self):
        conversation = self.chat.conversation
        return [turn.message.text for turn in conversation.store.get_turns(conversation.chat_id)]

    @property
    def titles(self):
        return [entry.text for entry in self.sidebar.list.entries if entry.chat or entry.hit]

    @property
    def banner(self):
        return self.chat.banner.label.text()


RICH_MARKDOWN = "See $x^2$, ![it](https://example.org/a.png) and\n```c\nint x;\n```"
