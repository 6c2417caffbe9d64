"""Connects the model manager to the window: the header, the picker, and the capabilities of the open chat's model."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from PySide6.QtWidgets import QWidget
from shiboken6 import isValid

from parlour.chats.records import RecoveryAction, Turn
from parlour.engine_thread.events import LoadEvent, ModelLoadFailed
from parlour.library.download import DEFAULT_MODEL
from parlour.library.load_options import get_load_options, save_load_options
from parlour.library.local.file_names import get_model_name
from parlour.providers.base import ModelCapabilities
from parlour.providers.remote.addresses import get_display_host
from parlour.providers.remote.records import RemoteModel
from parlour.services.container import ServiceContainer
from parlour.services.model_manager import ModelManager
from parlour.settings import LoadOptions
from parlour.ui.chat.header import Header
from parlour.ui.chat.pane import ChatPane
from parlour.ui.models.remote_controller import RemoteController
from parlour.ui.tasks import create_task
from parlour.ui.widgets.controls import Menu
from parlour_engine.errors import EngineError
lazy from parlour.library.download_queue import has_downloads_to_resume
lazy from parlour.library.listing import list_models
lazy from parlour.library.local.model_info import LocalModel, describe_model
lazy from parlour.ui.models.options_dialog import LoadOptionsDialog
lazy from parlour.ui.models.picker import ModelPicker


class ModelController:
    """The listener of `manager`. A chat's own model is loaded when a message is sent, not when the chat is opened."""

    def __init__(self, services: ServiceContainer, pane: ChatPane, header: Header, remote: RemoteController) -> None:
        self._engine = services.engine
        self._settings = services.settings
        self._pane = pane
        self._header = header
        self._remote = remote
        self._picker: ModelPicker | None = None
        self._error_model_paths: dict[str, Path] = {}
        """By chat id: a model that failed to load, or that one reply requested. Recovery actions apply to it."""
        self._listing_task = create_task(pane, self.on_model_failed)
        self._task = create_task(pane, pane.show_error)
        self.manager = ModelManager(services, self)
        pane.chat_changed.connect(self.on_model_changed)
        pane.recovery_requested.connect(self._run_recovery_action)
        pane.other_model_requested.connect(self._show_model_menu)
        pane.welcome.download.clicked.connect(lambda: self.load_by_name(DEFAULT_MODEL))
        for button in (pane.welcome.choose, header.model):
            button.clicked.connect(self.open_picker)
        for panel in (header.progress, pane.welcome.progress):
            panel.cancel.clicked.connect(self.manager.cancel)

    @property
    def path(self) -> Path | None:
        """The model that will answer in the open chat, unless it is on a server."""
        model = self._pane.conversation.model or self.manager.path
        return model if isinstance(model, Path) else None

    @property
    def capabilities(self) -> ModelCapabilities:
        """Those of that model, once it has loaded. A remote model's are inferred from its replies."""
        if self._remote.model:
            has_reasoning = any(turn.message.reasoning for turn in self._pane.conversation.turns)
            return ModelCapabilities(has_thinking_switch=has_reasoning, thinks_by_default=has_reasoning)
        return self.manager.capabilities.get(self.path, ModelCapabilities())

    @property
    def placement(self) -> str:
        """The loaded model's device placement, or an empty string."""
        return self.manager.capabilities.get(self.manager.path, ModelCapabilities()).placement

    @property
    def picker(self) -> ModelPicker:
        """Created on first use, which keeps it out of the launch time."""
        if self._picker is None:
            self._picker = picker = ModelPicker(self._pane.window(), self._engine.list_loaded_paths)
            picker.file_chosen.connect(self._load)
            picker.servers.selected.connect(self._use_remote)
            picker.servers.removed.connect(self._remote.on_server_removed)
            picker.unload_requested.connect(self.manager.unload)
            picker.info_ready.connect(self._pane.banner.show_info)
            picker.progress.cancel.clicked.connect(self.manager.cancel)
            self.on_model_changed()
        return self._picker

    def start(self, name: str | None) -> None:
        """Load the model `name` or else the last one used, and resume interrupted downloads."""
        if name is not None:
            self._remote.set_default_model(None)
        if not self._remote.default_model:
            self.manager.start(name)
        self._task.run(_has_downloads, lambda has_any: self.picker.show_in_use(self.manager.path) if has_any else None)

    def open_picker(self) -> None:
        """Show the picker."""
        self.picker.banner.dismiss()
        self.picker.open()
        if self._remote.model:
            self.picker.show_servers()

    def add_paths(self, paths: Sequence[Path]) -> None:
        """Show dropped model files in the picker."""
        self.picker.add_paths(paths)

    def load_by_name(self, name: str) -> None:
        """Use a file, a name in the library or a hub name in the open chat."""
        self._remote.set_default_model(None)
        self._set_chat_model(None)
        self._pane.composer.setFocus()
        self.manager.load_by_name(name)

    def handle_load_event(self, event: LoadEvent) -> None:
        """Pass an event of the engine thread to the manager."""
        # If the open chat is not generating, the request belongs to another chat or to an API client.
        is_for_chat = event.load.is_implicit and self._pane.conversation.streaming_reply is not None
        if is_for_chat or (isinstance(event, ModelLoadFailed) and event.reason):
            self._error_model_paths[self._pane.conversation.chat_id] = event.load.path
        self.manager.handle_event(event)

    def close(self) -> None:
        """Stop downloads and searches."""
        self._task.cancel()
        self._listing_task.cancel()
        if self._picker:
            self._picker.shut_down()
        self.manager.close()

    def on_model_changed(self) -> None:
        """Show the open chat's model, and any download or load."""
        pane, path, progress = self._pane, self.path, self.manager.progress
        remote = self._remote.model
        name = remote.title if remote else get_model_name(path) if path else ""
        pane.has_model = bool(name)
        self._header.show_model(remote.name if remote else name)
        if name != pane.transcript.chat_model:
            pane.transcript.chat_model = name
            pane.transcript.refresh()
        is_first_model = not name and not pane.conversation.turns
        host = get_display_host(remote.address) if remote else ""
        pane.welcome.show_state(has_model=not is_first_model, progress=progress if is_first_model else None, host=host)
        self._header.progress.show_progress(None if is_first_model else progress)
        thinking, capabilities = pane.conversation.options.thinking, self.capabilities
        is_loaded = path == self.manager.path and not progress
        self._header.show_device(capabilities.device * is_loaded, capabilities.placement)
        is_unknown = path not in self.manager.capabilities
        pane.composer.think.setVisible(capabilities.has_thinking_switch or (is_unknown and thinking is not None))
        pane.composer.think.setChecked(capabilities.thinks_by_default if thinking is None else thinking)
        if self._picker:
            self._picker.show_in_use(self.manager.path)
            self._picker.servers.in_use = remote
            self._picker.progress.show_progress(progress)

    def on_capabilities_changed(self) -> None:
        """Update every widget that depends on the open chat's model."""
        self._pane.chat_changed.emit()

    def on_model_ready(self, warnings: tuple[str, ...]) -> None:
        """Close the picker, and show the model's warnings."""
        if self._picker:
            self._picker.accept()
        if self._pane.conversation.turns and self._pane.conversation.model is None:
            self._set_chat_model(self.manager.path, keep_banner=True)
        for warning in warnings:
            self._pane.banner.show_info(warning)

    def on_model_failed(self, reason: str, action: RecoveryAction = RecoveryAction.CHOOSE_MODEL) -> None:
        """Show the error in the picker if it is open, and otherwise in the chat."""
        if self._picker and self._picker.isVisible():
            self._picker.banner.show_error(reason)
        else:
            self._pane.show_error(reason, action)

    def _load(self, path: Path) -> None:
        self._remote.set_default_model(None)
        self._set_chat_model(None)
        self.manager.load(path)

    def _use_remote(self, model: RemoteModel) -> None:
        self._remote.set_default_model(model)
        self._set_chat_model(model)
        self.picker.accept()

    def _set_chat_model(self, path: Path | RemoteModel | None, *, keep_banner: bool = False) -> None:
        conversation = self._pane.conversation
        self._error_model_paths.pop(conversation.chat_id, None)
        if not keep_banner:
            self._pane.banner.dismiss()
        with self._pane.catch_store_errors():
            conversation.set_options(replace(conversation.options, model=str(path) if path else None))

    def _run_recovery_action(self, action: RecoveryAction) -> None:
        path = self._error_model_paths.get(self._pane.conversation.chat_id, self.path)
        if action is RecoveryAction.LOAD_OPTIONS and path:
            defaults = self._settings.current.load_defaults
            self._task.run(
                lambda _: (describe_model(path), get_load_options(path, defaults)),
                lambda found: self._edit_options(*found),
            )
        else:
            self.open_picker()
            if action is RecoveryAction.SERVERS:
                self.picker.show_servers()

    def _edit_options(self, model: LocalModel, current: LoadOptions) -> None:
        defaults = self._settings.current.load_defaults

        def save(options: LoadOptions) -> None:
            try:
                save_load_options(model.path, options, defaults)
            except EngineError as error:
                self.on_model_failed(str(error))
            else:
                self.manager.load(model.path)

        dialog = LoadOptionsDialog(self._pane, model, current, defaults)
        dialog.saved.connect(save)
        dialog.open()

    def _show_model_menu(self, turn: Turn, source: QWidget) -> None:
        def show(models: list[LocalModel]) -> None:
            if turn not in self._pane.conversation.turns:
                return
            local_models = [model for model in models if model.is_for_chat and not model.problem]
            others: list[tuple[str, Path | RemoteModel]] = [
                *(
                    (model.name, model.path)
                    for model in local_models
                    if get_model_name(model.path) != turn.message.model
                ),
                *((model.title, model) for model in self._remote.list_models() if model.title != turn.message.model),
            ]
            menu = Menu(self._pane, "Regenerate with another model")
            menu.add_item("Regenerate with" if others else "There is no other model yet")
            for name, model in others:
                menu.add_item(name, partial(self._pane.regenerate, turn, model))
            menu.addSeparator()
            menu.add_item("Get more models…", self.open_picker)
            menu.open_under(source if isValid(source) else self._pane.composer)

        self._listing_task.run(lambda _: list_models(), show)


def _has_downloads(_: object) -> bool:
    return has_downloads_to_resume()
