"""Connects the collections to the window: their dialog, the chat's selection, and the embedding model's download."""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path

from msgspec.structs import replace
from PySide6.QtWidgets import QFileDialog

from parlour.documents.collection_list import list_collection_directories
from parlour.services.approval import DownloadRequest
from parlour.services.container import ServiceContainer
from parlour.services.document_records import encode_stored_path
from parlour.ui.chat.approval_dialog import show_approval_dialog
from parlour.ui.chat.pane import ChatPane
from parlour.ui.documents.collections_dialog import CollectionsDialog
from parlour.ui.tasks import create_dispatcher, create_task
from parlour.ui.widgets.base_dialog import open_confirmation
from parlour.ui.widgets.controls import escape_tooltip
from parlour.utils.formatting import format_quantity, format_size
from parlour.utils.progress import Progress
from parlour_engine.errors import EngineError
lazy from parlour.documents.index_files import remove_collection


class CollectionController:
    """Nothing is loaded until there is a collection, and nothing is downloaded without approval."""

    def __init__(self, pane: ChatPane, services: ServiceContainer) -> None:
        self._pane = pane
        self._retrieval = services.retrieval
        self._engine = services.engine
        self._task = create_task(pane, self._fail)
        self._pending: list[tuple[Path, str]] = []
        """Directories that wait for the search model, each with the chat that it was added in."""
        self._retrieval.on_changed = partial(create_dispatcher(pane), self._refresh_dialog)
        pane.composer.collections.clicked.connect(self.open)
        pane.chat_changed.connect(self._show_selection)

    @cached_property
    def dialog(self) -> CollectionsDialog:
        """Created on first use."""
        dialog = CollectionsDialog(self._pane)
        dialog.add.clicked.connect(self._choose_directory)
        dialog.switched.connect(self._set_enabled)
        dialog.removed.connect(self._confirm_removal)
        dialog.retried.connect(lambda: self._refresh(retry_failures=True))
        dialog.progress.cancel.clicked.connect(self._cancel_pending)
        return dialog

    def start(self) -> None:
        """Resume indexing, once the chat's model has loaded."""
        if self._list_directories():
            self._prepare(self._offer_download, after_model_load=True)

    def open(self) -> None:
        """Show the dialog, and rescan the collections."""
        self._show_selection()
        self.dialog.open()
        self._refresh_dialog()
        self._refresh()

    def add_directories(self, directories: Sequence[Path]) -> None:
        """Make directories collections, and have the open chat search them."""
        self._pending += [(directory, self._pane.conversation.chat_id) for directory in directories]
        self.open()
        self.dialog.banner.dismiss()
        self._prepare(self._ask_to_download)

    def close(self) -> None:
        """Stop any download."""
        self._task.cancel()

    @property
    def _is_dialog_open(self) -> bool:
        return "dialog" in vars(self) and self.dialog.isVisible()

    def _prepare(self, on_missing: Callable[[int], None], *, after_model_load: bool = False) -> None:
        def measure(_: threading.Event) -> int:
            if after_model_load:
                self._engine.call_with_model(lambda _: None).exception()  # an error means that there is no model
            return self._retrieval.get_download_bytes()

        self._task.run(measure, lambda size: on_missing(size) if size else self._load())

    def _ask_to_download(self, size_bytes: int) -> None:
        answer = show_approval_dialog(self.dialog if self._is_dialog_open else self._pane, DownloadRequest(size_bytes))
        answer.add_done_callback(lambda _: self._load() if answer.result() else self._cancel_pending())

    def _offer_download(self, size_bytes: int) -> None:
        action = (f"Download ({format_size(size_bytes)})", self._load)
        self.dialog.banner.show_info("The search model is no longer on this computer.", action)

    def _load(self) -> None:
        if self._is_dialog_open:
            self.dialog.progress.show_progress(Progress("Preparing the search model", None))
        self._task.run_with_progress(
            self._retrieval.open,
            lambda progress: self.dialog.progress.show_progress(progress),
            lambda _: self._add_pending(),
        )

    def _add_pending(self) -> None:
        assert self._retrieval.collections
        pending = self._pending
        self._cancel_pending()
        for directory, chat_id in pending:
            try:
                if encode_stored_path(directory) != str(directory):
                    raise EngineError(
                        f"The name of {encode_stored_path(directory)} is not valid Unicode. Rename the folder."
                    )
                resolved = self._retrieval.collections.add(directory)
            except EngineError as error:
                self._fail(str(error))
            else:
                if chat_id == self._pane.conversation.chat_id:
                    self._set_enabled(resolved, True)
        self._refresh_dialog()

    def _cancel_pending(self) -> None:
        self._task.cancel()
        self._pending = []
        if "dialog" in vars(self):
            self.dialog.progress.show_progress(None)

    def _fail(self, reason: str) -> None:
        self._cancel_pending()
        (self.dialog if self._is_dialog_open else self._pane).banner.show_error(reason)

    def _choose_directory(self) -> None:
        if name := QFileDialog.getExistingDirectory(self.dialog, "Add a folder of documents"):
            self.add_directories([Path(name)])

    def _set_enabled(self, directory: Path, enabled: bool) -> None:
        conversation = self._pane.conversation
        known = set(map(str, self._list_directories())) - {str(directory)}
        selected = [name for name in conversation.options.collections if name in known] + [str(directory)] * enabled
        with self._pane.catch_store_errors():
            conversation.set_options(replace(conversation.options, collections=tuple(selected)))

    def _confirm_removal(self, directory: Path) -> None:
        question = "Its index is deleted, and no chat searches it any more. The folder itself is not touched."
        dialog = open_confirmation(
            self.dialog, f"Remove {Path(encode_stored_path(directory)).name}?", question, "Remove", "destructive"
        )
        dialog.accepted.connect(lambda: self._remove(directory))

    def _remove(self, directory: Path) -> None:
        try:
            (self._retrieval.collections.remove if self._retrieval.collections else remove_collection)(directory)
        except EngineError as error:
            self._fail(str(error))
        self._set_enabled(directory, False)
        self._refresh_dialog()

    def _refresh(self, *, retry_failures: bool = False) -> None:
        if self._retrieval.collections:
            self._retrieval.collections.refresh(retry_failures=retry_failures)

    def _list_directories(self) -> list[Path]:
        try:
            return list_collection_directories()
        except EngineError as error:
            self._fail(str(error))
            return []

    def _refresh_dialog(self) -> None:
        if self._is_dialog_open:
            statuses = {status.directory: status for status in self._retrieval.get_collection_statuses()}
            shown = {directory: statuses.get(directory) for directory in self._list_directories()}
            self.dialog.show_collections(shown, self._pane.conversation.options.collections)

    def _show_selection(self) -> None:
        button, selected = self._pane.composer.collections, self._pane.conversation.options.collections
        button.setChecked(bool(selected))
        button.setText(f" {format_quantity(len(selected), 'collection')}" if selected else " Collections")
        button.setToolTip(
            escape_tooltip(", ".join(Path(name).name for name in selected) or "Chat about a folder of documents")
        )
        self._refresh_dialog()
