"""The actions on whole chats: search, rename, pin, delete and undo, export, import and restore."""

import re
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from PySide6.QtCore import QPoint, QStandardPaths, Qt, QTimer
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QFileDialog

from parlour.chats import exporters
from parlour.chats.backups import Backup
from parlour.chats.importers import ImportResult
from parlour.chats.records import Chat
from parlour.chats.repository import is_temporary
from parlour.chats.search import SearchHit
from parlour.ui.chat.pane import ChatPane
from parlour.ui.sidebar.chat_list import ChatListEntry
from parlour.ui.sidebar.panel import Sidebar
from parlour.ui.widgets.controls import Menu
from parlour.utils.tasks import Dispatch

_MAINTENANCE_DELAY_MILLISECONDS = 5000
_INVALID_FILE_NAME_CHARACTERS = re.compile(r'[\x00-\x1f<>:"/\\|?*]')
_JSON_FILTER = "JSON (*.json)"


class HistoryController:
    """Connects the sidebar to the chat repository."""

    def __init__(self, pane: ChatPane, sidebar: Sidebar, dispatch: Dispatch) -> None:
        self._pane = pane
        self._sidebar = sidebar
        self._dispatch = dispatch
        self._conversation = pane.conversation
        self._repository = pane.conversation.repository
        self._maintenance = self._repository.maintenance
        self._undoable: list[Chat] = []
        self._search: Future[list[SearchHit]] | None = None
        self._maintenance_timer = QTimer(pane, singleShot=True, interval=_MAINTENANCE_DELAY_MILLISECONDS)
        self._maintenance_timer.timeout.connect(self._run_maintenance)
        pane.list_changed.connect(sidebar.refresh)
        pane.list_changed.connect(self._maintenance_timer.start)
        pane.toast.undo.clicked.connect(self.undo_delete)
        pane.toast.expired.connect(self.erase_deleted)
        sidebar.search_requested.connect(self._start_search)
        sidebar.list.selected.connect(self._open_entry)
        sidebar.list.renamed.connect(self._rename)
        sidebar.list.menu_requested.connect(self._show_menu)
        for keys, action in (
            (QKeySequence.StandardKey.Delete, self.delete_chat),
            (QKeySequence.StandardKey.Undo, self.undo_delete),
        ):
            QShortcut(keys, sidebar.list, context=Qt.ShortcutContext.WidgetShortcut).activated.connect(action)

    @property
    def current_chat(self) -> Chat | None:
        """The open chat, unless it is a new one."""
        return self._conversation.store.get_chat(self._conversation.chat_id)

    def start(self) -> None:
        """Report a corrupt store, and finish the erasures that a crash interrupted."""
        if corruption := self._repository.corruption:
            text = (
                "Your saved chats are damaged, so Parlour has started afresh. "
                f"The old file is kept: {corruption.quarantined_path}"
            )
            backup = corruption.backup
            action = (
                (f"Restore the backup of {format_backup_date(backup)}", partial(self.restore_backup, backup))
                if backup
                else None
            )
            self._pane.banner.show_error(text, action)
        with self._pane.catch_store_errors():
            self._on_done(self._conversation.erase_chats(self._repository.list_deleted_ids()))
        self._maintenance_timer.start()

    def close(self) -> None:
        """Erase the chats that are still marked as deleted."""
        self._maintenance_timer.stop()
        self._pane.toast.dismiss()
        self.erase_deleted()

    def build_menu(self, chat: Chat) -> Menu:
        """Return a chat's context menu."""
        menu = Menu(self._pane, "Chat")
        menu.add_item("Rename", partial(self.begin_rename, chat), "edit")
        if not is_temporary(chat.id):
            menu.add_item("Unpin" if chat.is_pinned else "Pin", partial(self._toggle_pinned, chat), "pin")
        if chat.id == self._conversation.chat_id:
            menu.add_item("Find in this chat", self._pane.find_bar.activate, "search")
        menu.add_item("Export as Markdown…", partial(self.export_chat, chat), "export")
        menu.add_item("Export as JSON…", partial(self.export_chat, chat, as_json=True), "export")
        menu.addSeparator()
        menu.add_item("Delete", partial(self.delete_chat, chat), "delete")
        return menu

    def begin_rename(self, chat: Chat | None = None) -> None:
        """Open the inline editor for a chat's title."""
        if chat := chat or self.current_chat:
            self._sidebar.search.clear()
            self._sidebar.show()
            index = self._sidebar.list.find_index(chat.id)
            self._sidebar.list.scrollTo(index)
            self._sidebar.list.edit(index)

    def delete_chat(self, chat: Chat | None = None) -> None:
        """Delete a chat, or the open one, and offer to undo that."""
        if chat := chat or self.current_chat:
            with self._pane.catch_store_errors():
                self._conversation.delete_chat(chat.id)
                self._undoable.append(chat)
                self._offer_undo()

    def undo_delete(self) -> None:
        """Restore the chat that was deleted last."""
        if self._undoable:
            with self._pane.catch_store_errors():
                self._pane.transcript.enable_auto_scroll()
                self._conversation.restore_chat(self._undoable.pop().id)
            self._offer_undo()

    def erase_deleted(self) -> None:
        """End the undo period, and erase the deleted chats."""
        self._undoable.clear()
        with self._pane.catch_store_errors():
            if chat_ids := self._repository.list_deleted_ids():
                self._on_done(self._conversation.erase_chats(chat_ids))

    def export_chat(self, chat: Chat | None = None, *, as_json: bool = False) -> None:
        """Ask for a path, and export a chat to it."""
        if not (chat := chat or self.current_chat):
            return
        name = _INVALID_FILE_NAME_CHARACTERS.sub("", chat.title)[:60].strip(". …") or "Chat"
        if path := self._ask_for_path(
            *((f"{name}.json", _JSON_FILTER) if as_json else (f"{name}.md", "Markdown (*.md)"))
        ):
            with self._pane.catch_store_errors():
                self._conversation.save()
                store = self._repository.get_store(chat.id)
                tree = store.get_tree(chat)
                markdown = exporters.encode_markdown(chat, tree.options, store.get_turns(chat.id))
                exporters.write_export(path, exporters.encode_json([tree]) if as_json else markdown)

    def export_all(self) -> None:
        """Ask for a path, and export every saved chat to it."""
        if path := self._ask_for_path("Parlour chats.json", _JSON_FILTER):
            done = f"Your chats have been exported to {path}."
            self._on_done(self._maintenance.export_all(path), lambda _: self._pane.banner.show_info(done))

    def choose_import(self) -> None:
        """Ask for an export, and import it."""
        name, _ = QFileDialog.getOpenFileName(
            self._pane, "Import chats", _get_documents_directory(), f"{_JSON_FILTER};;All files (*)"
        )
        if name:
            self.import_file(Path(name))

    def import_file(self, path: Path) -> None:
        """Add the chats of an export from Parlour or ChatGPT."""
        self._pane.banner.show_info(f"Importing {path.name}…")
        self._show_import_result(self._maintenance.import_file(path))

    def restore_backup(self, backup: Backup) -> None:
        """Add the chats of a backup."""
        self._show_import_result(self._maintenance.restore_backup(backup))

    def _show_import_result(self, future: Future[ImportResult]) -> None:
        def show_result() -> None:
            self._pane.banner.dismiss()
            self._pane.on_chats_changed()
            self._pane.banner.show_info(str(future.result()))

        future.add_done_callback(lambda _: self._dispatch(show_result))

    def _ask_for_path(self, name: str, file_filter: str) -> Path | None:
        path, _ = QFileDialog.getSaveFileName(
            self._pane, "Export", str(Path(_get_documents_directory(), name)), file_filter
        )
        return Path(path) if path else None

    def _on_done[Result](self, future: Future[Result], on_result: Callable[[Result], None] = lambda _: None) -> None:
        future.add_done_callback(
            lambda _: self._dispatch(lambda: None if future.cancelled() else on_result(future.result()))
        )

    def _run_maintenance(self) -> None:
        # The end of a reply starts the timer again, and until then the processor is the engine's.
        if not self._conversation.generations.streaming:
            self._on_done(self._maintenance.update_index_and_backup())

    def _start_search(self, query: str) -> None:
        if self._search:
            self._search.cancel()
        self._search = self._maintenance.search(query)
        self._on_done(self._search, partial(self._sidebar.show_hits, query))

    def _open_entry(self, entry: ChatListEntry) -> None:
        if entry.chat:
            self._pane.open_chat(entry.chat.id)
        elif entry.hit and self._repository.persistent_store.get_chat(entry.hit.chat_id):
            self._pane.open_hit(entry.hit, self._sidebar.terms)

    def _rename(self, chat: Chat, title: str) -> None:
        with self._pane.catch_store_errors():
            self._repository.get_store(chat.id).rename_chat(chat.id, title)
        self._pane.on_chats_changed()

    def _toggle_pinned(self, chat: Chat) -> None:
        with self._pane.catch_store_errors():
            self._repository.persistent_store.set_pinned(chat.id, not chat.is_pinned)
        self._pane.on_chats_changed()

    def _show_menu(self, chat: Chat, point: QPoint) -> None:
        self.build_menu(chat).popup(point)

    def _offer_undo(self) -> None:
        if self._undoable:
            self._pane.toast.show_message(f"Deleted “{self._undoable[-1].title}”")
        else:
            self._pane.toast.dismiss()
        if self._sidebar.terms:
            self._start_search(self._sidebar.search.text())


def format_backup_date(backup: Backup) -> str:
    """Such as "2 January"."""
    return f"{backup.day.day} {backup.day:%B}"


def _get_documents_directory() -> str:
    return QStandardPaths.writableLocation(QStandardPaths.StandardLocation.DocumentsLocation)
