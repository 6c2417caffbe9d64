"""The main window, which connects the sidebar, the chat and the dialogs to the services."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cached_property, partial

from PySide6.QtCore import QByteArray, QEvent, QSize, Qt, QTimer, Signal
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QResizeEvent, QShortcut
from PySide6.QtWidgets import QWidget

from parlour.chats.repository import NEW_CHAT_ID, NEW_TEMPORARY_CHAT_ID, ChatRepository
from parlour.engine_thread.events import CacheMeasured, EngineErrorEvent, EngineEvent
from parlour.server.controller import ServerController, ServerState
from parlour.services.container import ServiceContainer
from parlour.settings import Settings
from parlour.ui import theme
from parlour.ui.chat.approval_dialog import show_approval_dialog
from parlour.ui.chat.composer import get_local_files
from parlour.ui.chat.header import Header
from parlour.ui.chat.message_footer import MessageAction
from parlour.ui.chat.pane import ChatPane
from parlour.ui.dictation import DictationController, insert_transcript
from parlour.ui.documents.collection_controller import CollectionController
from parlour.ui.file_drop import DropKind, group_by_kind
from parlour.ui.models.controller import ModelController
from parlour.ui.models.remote_controller import RemoteController
from parlour.ui.overrides import qt_override
from parlour.ui.panels import PanelController
from parlour.ui.settings.dialog import KEYS_SECTION, SERVER_SECTION, SettingsDialog
from parlour.ui.shortcuts import Command
from parlour.ui.sidebar.controller import HistoryController
from parlour.ui.tasks import create_dispatcher
from parlour.ui.widgets.controls import escape_tooltip
lazy from parlour.ui.models.picker import ModelPicker

_DEFAULT_SIZE = QSize(1120, 780)
_GEOMETRY_SAVE_MILLISECONDS = 1000


class MainWindow(QWidget):
    """Parlour's window. It must be closed, which ends its threads."""

    closing = Signal()

    def __init__(self, repository: ChatRepository, settings: Settings) -> None:
        super().__init__()
        self.setWindowTitle("Parlour")
        self.setAcceptDrops(True)
        self._is_closed = False
        dispatcher = create_dispatcher(self)

        def dispatch(call: Callable[[], None]) -> None:
            dispatcher(partial(self._run_if_open, call))

        self.services = services = ServiceContainer(
            settings, dispatch, self._handle_engine_event, lambda request: show_approval_dialog(self.chat, request)
        )
        self.chat: ChatPane = ChatPane(repository, services)
        self.collection_controller = CollectionController(self.chat, services)
        self.dictation = DictationController(services.engine)
        self.remote_controller = RemoteController(self.chat, services.approvals.consents)
        self.header = Header()
        self.model_controller = ModelController(services, self.chat, self.header, self.remote_controller)
        self.model_manager = self.model_controller.manager
        self._panels = PanelController(self, self.header, self.chat, self.model_controller, services.settings)
        self.sidebar, self.options = self._panels.sidebar, self._panels.options
        self.history_controller = HistoryController(self.chat, self.sidebar, dispatch)
        self.server_controller = ServerController(services.engine, dispatch, self._show_server_state)
        self._geometry_timer = QTimer(self, singleShot=True, interval=_GEOMETRY_SAVE_MILLISECONDS)
        if not self.restoreGeometry(QByteArray.fromBase64(settings.window_geometry.encode("ascii", "ignore"))):
            self.resize(self.screen().availableSize().boundedTo(_DEFAULT_SIZE))
        self._connect_signals()
        self.chat.composer.setFocus()

    @property
    def settings(self) -> Settings:
        """The settings in effect."""
        return self.services.settings.current

    @property
    def picker(self) -> ModelPicker:
        """The dialog for choosing a model."""
        return self.model_controller.picker

    @cached_property
    def settings_dialog(self) -> SettingsDialog:
        """Created on first use."""
        dialog = SettingsDialog(self)
        dialog.show_settings(self.settings)
        dialog.server.show_state(self.server_controller.state)
        dialog.changed.connect(self.change_settings)
        dialog.finished.connect(self.model_manager.reload)
        dialog.clear_cache.clicked.connect(self.services.engine.clear_cache)
        dialog.import_chats.clicked.connect(self.history_controller.choose_import)
        dialog.export_chats.clicked.connect(self.history_controller.export_all)
        dialog.restore_requested.connect(self.history_controller.restore_backup)
        return dialog

    def start(self, model: str | None) -> None:
        """Start the background work, with `model` or else the last one used."""
        self.model_controller.start(model)
        self.history_controller.start()
        self.collection_controller.start()
        self.server_controller.apply_settings(self.settings, self.model_manager.path)
        self.chat.chat_changed.emit()

    def handle_second_launch(self, model: str) -> None:
        """Raise the window, and load `model` if one is named."""
        self.setWindowState(self.windowState() & ~Qt.WindowState.WindowMinimized)
        self.raise_()
        self.activateWindow()
        if model:
            self.model_controller.load_by_name(model)

    def change_settings(self, settings: Settings) -> None:
        """Save and apply settings. Those for loading apply when the dialog closes."""
        if settings.disk_cache != self.settings.disk_cache:
            self.model_manager.set_disk_cache_enabled(settings.disk_cache)
        # The dialog knows nothing of what has changed behind it.
        settings = replace(settings, last_model=self.settings.last_model, window_geometry=self.settings.window_geometry)
        self.services.settings.update(**asdict(settings))
        self.server_controller.apply_settings(self.settings, self.model_manager.path)
        theme.set_theme(settings.theme, settings.text_zoom)
        self.chat.update_column_width()
        if "settings_dialog" in vars(self):
            self.settings_dialog.show_settings(self.settings)

    def open_settings(self, section: str = "") -> None:
        """Show the dialog."""
        dialog = self.settings_dialog
        self.services.engine.measure_cache()
        dialog.show_settings(self.settings)
        dialog.show_placement(self.model_controller.placement)
        dialog.show_backups(self.chat.conversation.repository.maintenance.backups.list_backups())
        if section:
            dialog.show_section(section)
        dialog.open()

    @qt_override
    def closeEvent(self, event: QCloseEvent) -> None:
        """Stop all work, save drafts and unfinished replies, and flush the disk cache."""
        if self._is_closed:
            return
        self._is_closed = True
        self.closing.emit()
        self.dictation.cancel()
        self.collection_controller.close()
        try:
            self._save_geometry()
            self.hide()
            self.chat.shut_down()
            self.history_controller.close()
        finally:
            self.server_controller.close()
            self.services.close()
            self.model_controller.close()

    @qt_override
    def resizeEvent(self, event: QResizeEvent) -> None:
        """Lay the panels out, and save the geometry after a delay."""
        self._panels.update_visibility()
        self._geometry_timer.start()

    @qt_override
    def changeEvent(self, event: QEvent) -> None:
        """A day may have passed since the chats were grouped."""
        if event.type() == QEvent.Type.ActivationChange and self.isActiveWindow() and not self._is_closed:
            self.sidebar.refresh()

    @qt_override
    def focusNextPrevChild(self, forward: bool) -> bool:
        """Take Tab through the messages, whose widgets come and go."""
        self.chat.transcript.update_tab_order()
        has_moved = super().focusNextPrevChild(forward)
        self.chat.transcript.ensure_visible(self.focusWidget())
        return has_moved

    @qt_override
    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        """Accept files."""
        event.setAccepted(bool(get_local_files(event.mimeData())))

    @qt_override
    def dropEvent(self, event: QDropEvent) -> None:
        """Pass each file to the handler of its kind."""
        for kind, paths in group_by_kind(get_local_files(event.mimeData())).items():
            match kind:
                case DropKind.CHATS:
                    for path in paths:
                        self.history_controller.import_file(path)
                case DropKind.AUDIO:
                    for path in paths:
                        self.dictation.transcribe_file(path)
                case DropKind.MODEL:
                    self.model_controller.add_paths(paths)
                case DropKind.DIRECTORY:
                    self.collection_controller.add_directories(paths)
                case DropKind.DOCUMENT:
                    self.chat.attachment_controller.add_files(paths)

    def _connect_signals(self) -> None:
        chat, header = self.chat, self.header
        chat.composer.tools.insertWidget(chat.composer.tools.indexOf(chat.composer.send), self.dictation)
        self.dictation.text_ready.connect(partial(insert_transcript, chat.composer.editor))
        self.dictation.expanded.connect(chat.composer.extras.setHidden)
        self.dictation.failed.connect(chat.banner.show_error)
        self.dictation.info_ready.connect(chat.banner.show_info)
        self._geometry_timer.timeout.connect(self._save_geometry)
        self.sidebar.list.clicked.connect(lambda: None if self.sidebar.terms else chat.composer.setFocus())
        self.sidebar.list.activated.connect(lambda: None if self.sidebar.list.is_renaming else chat.composer.setFocus())
        self.sidebar.search.textChanged.connect(lambda: chat.transcript.highlight(()))
        header.temporary.clicked.connect(
            lambda checked: self._open_new_chat(NEW_TEMPORARY_CHAT_ID if checked else NEW_CHAT_ID)
        )
        self.sidebar.server.clicked.connect(lambda: self.open_settings(SERVER_SECTION))
        header.more.clicked.connect(self._show_menu)
        commands = self._build_commands()
        for command, action in commands.items():
            shortcut = QShortcut(self)
            shortcut.setKeys(command.keys)
            shortcut.activated.connect(partial(self._run_if_open, action))
        for button, command in (
            (self.sidebar.new_chat, Command.NEW_CHAT),
            (self.sidebar.settings, Command.SETTINGS),
            (chat.composer.attach, Command.ATTACH),
            (header.sidebar, Command.SIDEBAR),
            (header.options, Command.CHAT_SETTINGS),
        ):
            button.setToolTip(f"{command.value[0]} ({command.keys_text})")
            button.clicked.connect(lambda _=False, action=commands[command]: action())

    def _build_commands(self) -> dict[Command, Callable[[], object]]:
        chat, history = self.chat, self.history_controller
        return {
            Command.NEW_CHAT: partial(self._open_new_chat, NEW_CHAT_ID),
            Command.TEMPORARY_CHAT: partial(self._open_new_chat, NEW_TEMPORARY_CHAT_ID),
            Command.NEXT_CHAT: partial(self.sidebar.list.step, 1),
            Command.PREVIOUS_CHAT: partial(self.sidebar.list.step, -1),
            Command.SEARCH: self._panels.begin_search,
            Command.FIND: chat.find_bar.activate,
            Command.FIND_NEXT: partial(chat.find_bar.step, 1),
            Command.FIND_PREVIOUS: partial(chat.find_bar.step, -1),
            Command.ESCAPE: lambda: (
                self.dictation.cancel() if self.dictation.is_active else self._panels.handle_escape()
            ),
            Command.REGENERATE: partial(chat.run_action, MessageAction.REGENERATE),
            Command.OTHER_MODEL: partial(chat.run_action, MessageAction.OTHER_MODEL),
            Command.CONTINUE: partial(chat.run_action, MessageAction.CONTINUE),
            Command.PREVIOUS_VERSION: partial(chat.step_last_branch, MessageAction.PREVIOUS),
            Command.NEXT_VERSION: partial(chat.step_last_branch, MessageAction.NEXT),
            Command.COPY_REPLY: chat.copy_last_reply,
            Command.ATTACH: chat.attachment_controller.choose_files,
            Command.COLLECTIONS: self.collection_controller.open,
            Command.DICTATE: self.dictation.toggle,
            Command.RENAME: history.begin_rename,
            Command.DELETE: history.delete_chat,
            Command.UNDO_DELETE: history.undo_delete,
            Command.EXPORT: history.export_chat,
            Command.IMPORT: history.choose_import,
            Command.CHOOSE_MODEL: self.model_controller.open_picker,
            Command.CHAT_SETTINGS: self._panels.toggle_options,
            Command.SIDEBAR: lambda: self._panels.show_sidebar(self.sidebar.isHidden()),
            Command.ZOOM_IN: partial(self._step_zoom, 1),
            Command.ZOOM_OUT: partial(self._step_zoom, -1),
            Command.ZOOM_RESET: lambda: self.change_settings(replace(self.settings, text_zoom=100)),
            Command.SETTINGS: self.open_settings,
            Command.KEYS: partial(self.open_settings, KEYS_SECTION),
            Command.QUIT: self.close,
        }

    def _run_if_open(self, call: Callable[[], object]) -> None:
        if not self._is_closed:
            with self.chat.catch_store_errors():
                call()

    def _handle_engine_event(self, event: EngineEvent) -> None:
        match event:
            case CacheMeasured(size_bytes=size_bytes):
                self.settings_dialog.show_cache_size(size_bytes)
            case EngineErrorEvent(reason=reason):
                self.chat.show_error(reason)
            case _:
                self.model_controller.handle_load_event(event)

    def _show_server_state(self, state: ServerState) -> None:
        self.sidebar.server.setVisible(bool(state.url))
        self.sidebar.server.setToolTip(escape_tooltip(state.url))
        dialog = vars(self).get("settings_dialog")
        if dialog:
            dialog.server.show_state(state)
        if state.error and not (dialog and dialog.isVisible()):
            action = ("Settings…", partial(self.open_settings, SERVER_SECTION))
            self.chat.banner.show_error(f"The server has not started. {state.error}", action)

    def _open_new_chat(self, chat_id: str) -> None:
        self.chat.composer.setFocus()
        self.sidebar.search.clear()
        self.chat.open_chat(chat_id)

    def _show_menu(self) -> None:
        if chat := self.history_controller.current_chat:
            self.history_controller.build_menu(chat).open_under(self.header.more)

    def _step_zoom(self, step: int) -> None:
        index = min(max(bisect_left(theme.ZOOMS, self.settings.text_zoom) + step, 0), len(theme.ZOOMS) - 1)
        self.change_settings(replace(self.settings, text_zoom=theme.ZOOMS[index]))

    def _save_geometry(self) -> None:
        self._geometry_timer.stop()
        self.services.settings.update(window_geometry=bytes(self.saveGeometry().toBase64().data()).decode())
