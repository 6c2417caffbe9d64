"""Selects the window's local model: finds, downloads and loads it, and saves the choice.

Use it from the thread that the container's `dispatch` serves.
"""

import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Protocol

from parlour.chats.records import RecoveryAction
from parlour.engine_thread.events import LoadEvent, LoadProgress, LoadRequest, ModelLoaded, ModelLoadFailed
from parlour.engine_thread.file_versions import FileVersion, get_file_version
from parlour.library.hub.names import HubName
from parlour.library.hub.staging import delete_staged_files
from parlour.library.load_options import get_load_options
from parlour.library.resolve import find_preferred_local_model, resolve_model
from parlour.providers.base import ModelCapabilities
from parlour.providers.local import read_capabilities
from parlour.services.container import ServiceContainer
from parlour.services.streaming_message import get_recovery_action
from parlour.settings import LoadOptions
from parlour.utils.progress import Progress
from parlour.utils.tasks import BackgroundTask
from parlour_engine import EngineError

type _Resolver = Callable[[Callable[[Progress], None], threading.Event], Path | None]


class ModelListener(Protocol):
    """Displays the selected model."""

    def on_model_changed(self) -> None:
        """`path` or `progress` has changed."""

    def on_capabilities_changed(self) -> None:
        """`capabilities` has a new entry."""

    def on_model_ready(self, warnings: tuple[str, ...]) -> None:
        """The model that the user selected has loaded."""

    def on_model_failed(self, reason: str, action: RecoveryAction = RecoveryAction.CHOOSE_MODEL) -> None:
        """A model could not be found, downloaded or loaded."""


class ModelManager:
    """The loaded model, and the one that is being resolved or loaded."""

    def __init__(self, services: ServiceContainer, listener: ModelListener) -> None:
        self._engine = services.engine
        self._settings = services.settings
        self._dispatch = services.dispatch
        self._listener = listener
        self._resolve_task = BackgroundTask(services.dispatch, self._on_resolve_failed, "library")
        self._resolve_progress: Progress | None = None
        self._download_name: HubName | None = None
        self._load: LoadRequest | None = None
        self._load_progress: Progress | None = None
        self._last_successful_load: LoadRequest | None = None
        self._file_version: FileVersion = {}
        self._is_rolling_back = False
        self.capabilities: dict[Path | None, ModelCapabilities] = {}
        """Of each model that has been loaded, by path."""

    @property
    def path(self) -> Path | None:
        """The model that is loaded or loading. Messages can be sent to either."""
        return self._load.path if self._load else None

    @property
    def progress(self) -> Progress | None:
        """The progress of the current download or load."""
        return self._resolve_progress or self._load_progress

    def start(self, name: str | None) -> None:
        """Load the model `name`, or else the last one used, or else one in the library."""
        if name is not None:
            self.load_by_name(name)
        elif self._settings.current.last_model:
            self.load(Path(self._settings.current.last_model))
        else:
            self._resolve(lambda _on_progress, _cancel: find_preferred_local_model())

    def load_by_name(self, name: str) -> None:
        """Load a path, a name in the library or a hub name. The loaded model stays usable during a download."""
        self._resolve(partial(resolve_model, name))
        self._download_name = HubName.parse(name)

    def load(self, path: Path) -> None:
        """Load `path`, unless it is in memory. After a failure or a cancellation, the previous model is reloaded."""
        self._cancel_resolve()
        self._is_rolling_back = False
        path = path.absolute()
        options = self._get_load_options(path)
        last = self._last_successful_load
        is_loaded = last is not None and last is self._load and (last.path, last.options) == (path, options)
        if is_loaded and get_file_version(path) == self._file_version:
            self._settings.update(last_model=str(path))
            self._listener.on_model_ready(())
            self._listener.on_model_changed()
        else:
            self._start_load(path, options)

    def unload(self) -> None:
        """Free the memory of this model, and of the others that requests have loaded."""
        self._load = self._load_progress = self._last_successful_load = None
        self._engine.unload()
        self._listener.on_model_changed()

    def cancel(self) -> None:
        """Cancel the download or load that `progress` describes, and delete the partial download."""
        if self._resolve_progress:
            self._cancel_resolve(partial(delete_staged_files, self._download_name) if self._download_name else None)
            self._listener.on_model_changed()
        elif self._load and self._load_progress:
            self._load.cancel.set()

    def reload(self) -> None:
        """Load the model again if its options, or the defaults in the settings, have changed."""
        if self._load and self._get_load_options(self._load.path) != self._load.options:
            self.load(self._load.path)

    def set_disk_cache_enabled(self, enabled: bool) -> None:
        """Turn the disk cache on, or turn it off and clear it. Either reloads the model."""
        self._settings.update(disk_cache=enabled)
        if self.path:
            self._start_load(self.path)
        else:
            self._engine.unload()  # models other than the selected one may be loaded
        if not enabled:
            self._engine.clear_cache()

    def handle_event(self, event: LoadEvent) -> None:
        """Follow a load on the engine thread."""
        load = event.load
        if isinstance(event, ModelLoaded):
            self._engine.call(partial(self._read_capabilities, load.path))
        # A request may name another model. A load that the user has started since then is queued after it.
        is_user_loading = self._load is not None and not self._load.is_implicit and self._load_progress is not None
        if load.is_implicit and not is_user_loading and not load.cancel.is_set():
            self._load = load
        if load is not self._load:
            return
        match event:
            case LoadProgress(fraction=fraction):
                self._load_progress = Progress("Loading the model", fraction)
            case ModelLoaded(warnings=warnings):
                self._load_progress = None
                self._last_successful_load, self._file_version = load, get_file_version(load.path)
                if not load.is_implicit:
                    self._settings.update(last_model=str(load.path))
                    if not self._is_rolling_back:
                        self._listener.on_model_ready(warnings)
            case ModelLoadFailed(reason=reason, error=error):
                self._load = self._load_progress = None
                if reason:
                    self._listener.on_model_failed(reason, get_recovery_action(error, RecoveryAction.CHOOSE_MODEL))
                last = self._last_successful_load
                if last and (last.path, last.options) != (load.path, load.options):
                    self._is_rolling_back = True
                    self._start_load(last.path, last.options)
        self._listener.on_model_changed()

    def close(self) -> None:
        """Stop any download, which can be resumed later, and wait for it."""
        self._cancel_resolve()
        self._resolve_task.close()

    def _get_load_options(self, path: Path) -> LoadOptions:
        defaults = self._settings.current.load_defaults
        try:
            return get_load_options(path, defaults)
        except EngineError as error:
            self._listener.on_model_failed(str(error))
            return defaults

    def _start_load(self, path: Path, options: LoadOptions | None = None) -> None:
        options = options or self._get_load_options(path)
        self._load = self._engine.load(path, options, use_disk_cache=self._settings.current.disk_cache)
        self._load_progress = Progress("Loading the model", 0)
        self._listener.on_model_changed()

    def _read_capabilities(self, path: Path) -> None:
        """Runs on the engine thread."""
        if model := self._engine.get_loaded_model(path):
            self._dispatch(partial(self._set_capabilities, path, read_capabilities(model)))

    def _set_capabilities(self, path: Path, capabilities: ModelCapabilities) -> None:
        self.capabilities[path] = capabilities
        self._listener.on_capabilities_changed()

    def _resolve(self, resolver: _Resolver) -> None:
        self._cancel_resolve()
        self._set_resolve_progress(Progress("Looking for a model", None))
        self._resolve_task.run_with_progress(
            resolver,
            self._set_resolve_progress,
            lambda path: self.load(path) if path else self._set_resolve_progress(None),
        )

    def _on_resolve_failed(self, reason: str) -> None:
        self._set_resolve_progress(None)
        self._listener.on_model_failed(reason)

    def _set_resolve_progress(self, progress: Progress | None) -> None:
        self._resolve_progress = progress
        self._listener.on_model_changed()

    def _cancel_resolve(self, cleanup: Callable[[], None] | None = None) -> None:
        self._resolve_task.cancel(cleanup)
        self._resolve_progress = self._download_name = None
