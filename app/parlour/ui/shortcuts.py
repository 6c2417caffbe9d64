"""The window's commands and their keys."""

from enum import Enum

from PySide6.QtGui import QKeySequence

from parlour.ui import dictation


class Command(Enum):
    """A command's name, and then its keys. On macOS, Qt reads Ctrl as Command."""

    NEW_CHAT = "New chat", "Ctrl+N"
    TEMPORARY_CHAT = "New temporary chat", "Ctrl+Shift+N"
    NEXT_CHAT = "Next chat", "Ctrl+PgDown", "Ctrl+Tab"
    PREVIOUS_CHAT = "Previous chat", "Ctrl+PgUp", "Ctrl+Shift+Tab"
    SEARCH = "Search all chats", "Ctrl+K", "Ctrl+Shift+F"
    FIND = "Find in this chat", "Ctrl+F"
    FIND_NEXT = "Next match", "F3", "Ctrl+G"
    FIND_PREVIOUS = "Previous match", "Shift+F3", "Ctrl+Shift+G"
    ESCAPE = "Stop the reply, or close what is open", "Esc"
    REGENERATE = "Regenerate", "Ctrl+R"
    OTHER_MODEL = "Regenerate with another model", "Ctrl+Shift+R"
    CONTINUE = "Continue the reply", "Ctrl+J"
    PREVIOUS_VERSION = "Previous version", "Alt+Left"
    NEXT_VERSION = "Next version", "Alt+Right"
    COPY_REPLY = "Copy the last reply", "Ctrl+Shift+C"
    ATTACH = "Attach files", "Ctrl+U"
    COLLECTIONS = "Collections", "Ctrl+Shift+U"
    DICTATE = "Start or finish dictating", dictation.SHORTCUT
    RENAME = "Rename the chat", "F2"
    DELETE = "Delete the chat", "Ctrl+Shift+Backspace"
    UNDO_DELETE = "Undo deleting", "Ctrl+Shift+T"
    EXPORT = "Export the chat as Markdown", "Ctrl+S"
    IMPORT = "Import chats", "Ctrl+O"
    CHOOSE_MODEL = "Choose a model", "Ctrl+L"
    CHAT_SETTINGS = "Chat settings", "Ctrl+."
    SIDEBAR = "Show or hide the sidebar", "Ctrl+B"
    ZOOM_IN = "Larger text", "Ctrl++", "Ctrl+="
    ZOOM_OUT = "Smaller text", "Ctrl+-"
    ZOOM_RESET = "Usual text size", "Ctrl+0"
    SETTINGS = "Settings", "Ctrl+,"
    KEYS = "Show these keys", "Ctrl+/", "F1"
    QUIT = "Quit", "Ctrl+Q"

    @property
    def keys(self) -> list[QKeySequence]:
        """The command's key sequences."""
        return [QKeySequence(text) for text in self.value[1:]]

    @property
    def keys_text(self) -> str:
        """The first of the keys, as this system writes it."""
        return self.keys[0].toString(QKeySequence.SequenceFormat.NativeText)


def list_shortcuts() -> list[tuple[str, str]]:
    """Every action and its keys."""
    composer_shortcuts = [
        ("Send", "Enter"),
        ("New line", "Shift+Enter"),
        ("Edit your last message", "Up, in the empty box"),
    ]
    return composer_shortcuts + [(command.value[0], command.keys_text) for command in Command]
