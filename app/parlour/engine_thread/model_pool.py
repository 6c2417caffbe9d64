"""Loads and unloads every model of the application, within one memory budget.

Use it only on the engine thread. Model files are read on a loader thread, which hands the finished model over.
"""

import gc
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import cast

from parlour.engine_thread.events import LoadRequest, ModelRole
from parlour.engine_thread.file_versions import FileVersion, get_file_version, was_overwritten
from parlour.library.local.file_names import get_model_name
from parlour.utils.tasks import RequestHandle, SerialWorker, await_future, raise_if_cancelled
from parlour_engine.errors import EngineError
lazy from parlour.engine_thread.memory_budget import Footprint, MemoryBudget
lazy from parlour_engine import DiskCache, Model
lazy from parlour_engine.loader.model_info import ModelTask
lazy from parlour_engine.speech import SpeechModel
lazy from parlour_engine.survey import survey

IDLE_TIMEOUT_SECONDS = 300.0
"""An unreferenced model other than the current one is unloaded after this long."""


class PoolEntry:
    """A loaded model. `references` holds the handle of each request or lease that is using it."""

    def __init__(self, load: LoadRequest, instance: Model | SpeechModel, file_version: FileVersion) -> None:
        self.load = load
        self.instance = instance
        self.file_version = file_version
        self.name = get_model_name(load.path)
        """Cached, since computing it can read other files."""
        self.references: set[RequestHandle] = set()
        self.last_used = time.monotonic()
        self.footprint: Footprint | None = None
        """Read when another model is first loaded beside this one."""

    @property
    def model(self) -> Model:
        """The instance, for a role other than speech."""
        return cast("Model", self.instance)

    @property
    def is_chat(self) -> bool:
        """Whether the model was loaded to generate replies."""
        return self.load.role is ModelRole.CHAT

    @property
    def is_leased(self) -> bool:
        """Whether it is an embedding or speech model in use. Unlike a reply, a lease cannot be waited for."""
        return bool(self.references) and not self.is_chat

    @property
    def is_file_unchanged(self) -> bool:
        """Whether loading the path again would read the same file."""
        return get_file_version(self.load.path) == self.file_version

    def has_path(self, path: Path) -> bool:
        """Whether the model was loaded from `path`, or through a link to it."""
        return self.load.path.resolve() == path.resolve()


class ModelPool:
    """The loaded models. `load_model` replaces `Model.load` for chat models."""

    def __init__(self, get_disk_cache: Callable[[], DiskCache], load_model: Callable[..., Model] | None = None) -> None:
        self._get_disk_cache = get_disk_cache
        self._load_model = load_model
        self._loader = SerialWorker("model-loader")
        self._blocked: tuple[LoadRequest, Future[None]] | None = None
        self.entries: tuple[PoolEntry, ...] = ()
        """Replaced on each change, so other threads may read it."""
        self.current: PoolEntry | None = None
        """The chat model for requests that name none. It has no idle timeout, and only a chat model evicts it."""

    @property
    def chat_entries(self) -> list[PoolEntry]:
        """The models that were loaded to generate replies."""
        return [entry for entry in self.entries if entry.is_chat]

    @property
    def is_load_blocked(self) -> bool:
        """Whether a load is waiting for the replies of models that it must evict."""
        return self._blocked is not None

    def find_entry(self, load: LoadRequest) -> PoolEntry | None:
        """Return the entry that equals what `load` would produce."""
        matching = (entry for entry in self.entries if entry.has_path(load.path) and entry.load.is_equivalent(load))
        return next((entry for entry in matching if entry.is_file_unchanged), None)

    def find_chat_entry(self, path: Path) -> PoolEntry | None:
        """Return the chat model of `path`, with any options. The current one outlives the replacement of its file."""
        for entry in self.chat_entries:
            if entry.has_path(path):
                is_intact = entry is self.current and not was_overwritten(path, entry.file_version)
                return entry if is_intact or entry.is_file_unchanged else None
        return None

    async def load(
        self, load: LoadRequest, on_start: Callable[[], None], on_progress: Callable[[float], None]
    ) -> PoolEntry:
        """Return the entry for `load`, evicting and loading as necessary. Only one call may be in progress.

        Nothing is evicted before `on_start` is called. `on_progress` is called on the loader thread.
        """
        raise_if_cancelled(load.cancel)
        if entry := self.find_entry(load):
            return entry
        evicted = await self._wait_for_memory(load) if self.entries else []
        on_start()
        self.unload(evicted)
        disk_cache = self._get_disk_cache() if load.use_disk_cache else None
        entry = await await_future(self._loader.submit(self._open_model, load, disk_cache, on_progress))
        self.entries = (*self.entries, entry)
        if load.cancel.is_set():
            self.unload([entry])
            raise_if_cancelled(load.cancel)
        return entry

    def mark_used(self, entry: PoolEntry) -> None:
        """Restart the idle timeout of `entry`, and make it the last to be evicted."""
        entry.last_used = time.monotonic()

    def acquire(self, entry: PoolEntry, handle: RequestHandle) -> None:
        """Keep `entry` from being evicted until `handle` is released."""
        entry.references.add(handle)

    def release(self, entry: PoolEntry, handle: RequestHandle) -> None:
        """Drop the reference of `handle`, if it has one, and restart the idle timeout."""
        entry.references.discard(handle)
        self.mark_used(entry)
        if not entry.references:
            self._resume_blocked_load()

    def poll(self) -> float | None:
        """Unload idle models and notice a cancelled load. Returns the seconds until the next idle timeout, if any."""
        if self._blocked and self._blocked[0].cancel.is_set():
            self._resume_blocked_load()
        now = time.monotonic()
        idle = [entry for entry in self.entries if not entry.references and entry is not self.current]
        remaining = {entry: entry.last_used + IDLE_TIMEOUT_SECONDS - now for entry in idle}
        self.unload([entry for entry, seconds in remaining.items() if seconds <= 0])
        return min((seconds for seconds in remaining.values() if seconds > 0), default=None)

    def unload(self, entries: list[PoolEntry]) -> None:
        """Free the memory of `entries`, whose requests must have ended."""
        if entries:
            self._resume_blocked_load()
            self._close_entries(entries)
            gc.collect()  # a vocabulary is in a reference cycle, and the next full collection may be far off

    def close(self) -> None:
        """Close every model, leased or not. No load may be in progress."""
        self._loader.shutdown()
        self._close_entries(list(self.entries))

    def _close_entries(self, entries: list[PoolEntry]) -> None:
        self.entries = tuple(entry for entry in self.entries if entry not in entries)
        if self.current in entries:
            self.current = None
        with ExitStack() as stack:
            for entry in entries:
                stack.callback(entry.instance.close)
                del entry.instance  # callers may still hold the entry

    def _resume_blocked_load(self) -> None:
        if self._blocked and not self._blocked[1].done():
            self._blocked[1].set_result(None)

    async def _wait_for_memory(self, load: LoadRequest) -> list[PoolEntry]:
        """Return the entries to evict, once none of them is referenced."""
        for entry in self.entries:
            if entry in self.entries and entry.footprint is None and entry.is_file_unchanged:
                length = None if entry.load.role is ModelRole.SPEECH else entry.model.context_length
                entry.footprint = await await_future(self._loader.submit(_read_footprint, entry.load, length))
        footprint = await await_future(self._loader.submit(_read_footprint, load, load.options.context_length))
        try:
            while True:
                raise_if_cancelled(load.cancel)
                evicted = self._select_evictions(load, footprint)
                handles = [handle for entry in evicted for handle in entry.references]
                if not handles:
                    return evicted
                if not load.is_implicit:
                    for handle in handles:
                        handle.cancel()
                released: Future[None] = Future()
                self._blocked = load, released
                await await_future(released)
        finally:
            self._blocked = None

    def _select_evictions(self, load: LoadRequest, footprint: Footprint | None) -> list[PoolEntry]:
        """If the model cannot fit, all evictable entries are selected, and the engine plans with what is then free."""
        is_chat = load.role is ModelRole.CHAT
        if is_chat:
            evictable = [entry for entry in self.entries if not entry.is_leased]
        else:
            evictable = [entry for entry in self.entries if entry is not self.current and not entry.references]
        evicted = [entry for entry in evictable if is_chat and _has_conflict(entry, load)]
        budget = MemoryBudget(entry.footprint for entry in self.entries)

        def can_fit() -> bool:
            return budget.can_fit(footprint, (entry.footprint for entry in self.entries if entry not in evicted))

        for entry in sorted(evictable, key=lambda entry: (bool(entry.references), entry.last_used)):
            if entry not in evicted and not can_fit():
                evicted.append(entry)
        is_second_chat_file = footprint is not None and footprint.info.purpose is ModelTask.CHAT and self.current
        if not is_chat and is_second_chat_file and not can_fit():
            raise EngineError(
                f"{load.path.stem} does not fit in memory beside the loaded chat model. Use an embedding model."
            )
        return evicted

    def _open_model(
        self, load: LoadRequest, disk_cache: DiskCache | None, on_progress: Callable[[float], None]
    ) -> PoolEntry:
        """Runs on the loader thread."""
        file_version = get_file_version(load.path)
        if load.role is ModelRole.SPEECH:
            return PoolEntry(load, SpeechModel(load.path, threads=load.options.threads), file_version)
        options = {name: value for name, value in asdict(load.options).items() if value is not None}
        load_model = self._load_model if self._load_model and load.role is ModelRole.CHAT else Model.load
        model = load_model(load.path, **options, disk_cache=disk_cache, progress=on_progress, cancel=load.cancel)
        return PoolEntry(load, model, file_version)


def _has_conflict(entry: PoolEntry, load: LoadRequest) -> bool:
    """A chat model is never loaded twice. GPU memory has no budget, so only one model may use it."""
    return entry.is_chat and (entry.has_path(load.path) or bool(load.options.gpu_layers and entry.model.gpu_layers))


def _read_footprint(load: LoadRequest, context_length: int | None) -> Footprint | None:
    """None if the file cannot be read. Loading it reports the reason."""
    try:
        return Footprint(survey(load.path, load.options.kv_type), context_length)
    except EngineError, OSError:
        return None
