"""Runs generation and other calls into the engine, one at a time.

Public methods may be called from any thread and, except for leases and `close`, return at once. Private methods and all
callbacks run on the engine thread, which blocks on its queue when idle. The engine's heavy modules are first imported
on that thread or the pool's loader thread, so that the window does not wait for them.
"""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import cast

from parlour.engine_thread.events import (
    CacheMeasured,
    EngineErrorEvent,
    EngineEvent,
    GenerationEvent,
    LoadRequest,
    ModelRole,
    ModelUnavailableError,
    RequestRejected,
)
from parlour.engine_thread.model_pool import ModelPool, PoolEntry
from parlour.engine_thread.running_requests import RequestFactory, RunningRequests
from parlour.engine_thread.task_queue import PendingTask, TaskQueue
from parlour.library.load_options import get_load_options
from parlour.settings import LoadOptions, Settings, get_kv_cache_directory, load_settings
from parlour.utils.errors import format_error
from parlour.utils.tasks import RequestHandle, resolve_future, start_daemon_thread, wait_for_result
from parlour_engine.errors import Cancelled
lazy from parlour_engine import DiskCache, Model
lazy from parlour_engine.speech import SpeechModel

_DEFAULT_OPTIONS = LoadOptions()


class EngineThread:
    """Owns the models. `get_settings` gives the disk cache's limit, and the defaults for a model that a request names.

    `load_model` replaces `Model.load` for chat models, and `choose_options` replaces `get_load_options`.
    """

    def __init__(
        self,
        on_event: Callable[[EngineEvent], None] = lambda _: None,
        get_settings: Callable[[], Settings] = load_settings,
        load_model: Callable[..., Model] | None = None,
        choose_options: Callable[[Path, LoadOptions], LoadOptions] = get_load_options,
    ) -> None:
        self._on_event = on_event
        self._get_settings = get_settings
        self._choose_options = choose_options
        self._commands: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._background: deque[Callable[[], None]] = deque()
        self._cache: DiskCache | None = None
        self._pool = ModelPool(self._get_disk_cache, load_model)
        self._tasks = TaskQueue(self._pool, self._commands.put, on_event)
        self._running = RunningRequests(self._pool, on_event)
        self._latest_load: LoadRequest | None = None
        self._is_stopping = False
        self._thread = start_daemon_thread(self._run, "engine")

    @property
    def model(self) -> Model | None:
        """The current model: the chat model last loaded or named by a request. Only for work on the engine thread."""
        return self._pool.current.model if self._pool.current else None

    def load(self, path: Path, options: LoadOptions = _DEFAULT_OPTIONS, *, use_disk_cache: bool) -> LoadRequest:
        """Replace the current model, cancelling its requests and an earlier load.

        Requests on other models are cancelled only if their memory is needed, or `use_disk_cache` differs.
        """
        self._cancel_loads()
        load = self._latest_load = LoadRequest(path, options, use_disk_cache)
        self._commands.put(partial(self._replace_current_model, load))
        return load

    def unload(self) -> None:
        """Free the memory of every model that is not leased. Running requests and a chat model's load are cancelled."""
        self._cancel_loads()
        self._commands.put(partial(self._unload_models, lambda entry: not entry.is_leased))

    def submit(
        self, build_request: RequestFactory, on_event: Callable[[GenerationEvent], None], model: Path | None = None
    ) -> RequestHandle:
        """Queue a request for the current model, or for `model`, which is loaded if necessary and becomes current.

        Cancelling it interrupts a step if necessary, and a last event still follows.
        """
        handle = RequestHandle()
        run = partial(self._running.start, build_request, on_event, handle)
        find_model = partial(self._find_chat_model, model)
        self._add_task(
            PendingTask(find_model, handle, run, lambda error: on_event(RequestRejected(_wrap_error(error))))
        )
        return handle

    def call_with_model[Result](self, work: Callable[[Model], Result], model: Path | None = None) -> Future[Result]:
        """Run `work` on the model that `submit` would use, in the same queue."""
        return self._call_with_entry(
            lambda entry: work(entry.model), partial(self._find_chat_model, model), _wrap_error, selects_model=True
        )

    def call_with_embedding_model[Result](self, work: Callable[[Model], Result], path: Path) -> Future[Result]:
        """Run `work` on the chat model of `path` if that is loaded, and else on one that is loaded for embedding."""
        return self._call_with_entry(
            lambda entry: work(entry.model), partial(self._find_embedding_model, path), _wrap_error
        )

    @contextmanager
    def lease_model(
        self, path: Path, options: LoadOptions, role: ModelRole, cancel: threading.Event | None = None
    ) -> Iterator[Model]:
        """Block until the model is loaded, and keep it loaded until exit. Load errors are raised unchanged.

        Leases share a model, so use it through `call` unless nothing else uses this engine.
        """
        with self._lease_instance(partial(LoadRequest, path, options, role=role), cancel) as instance:
            yield cast("Model", instance)

    @contextmanager
    def lease_speech_model(
        self, path: Path, threads: int | None = None, cancel: threading.Event | None = None
    ) -> Iterator[SpeechModel]:
        """Like `lease_model`, for a Whisper model."""
        create_load = partial(LoadRequest, path, LoadOptions(threads), role=ModelRole.SPEECH)
        with self._lease_instance(create_load, cancel) as instance:
            yield cast("SpeechModel", instance)

    def call[Result](self, work: Callable[[], Result], background: bool = False) -> Future[Result]:
        """Run `work` between steps or, with `background`, only while no request is running."""
        future: Future[Result] = Future()

        def run() -> None:
            if background and self._tasks.is_closing:
                future.cancel()
            resolve_future(future, work)

        self._commands.put(partial(self._background.append, run) if background else run)
        return future

    def get_load_options(self, path: Path) -> LoadOptions:
        """Return the options that a model is loaded with when a request names it."""
        return self._choose_options(path, self._get_settings().load_defaults)

    def get_loaded_model(self, path: Path) -> Model | None:
        """Return the chat model of `path`, if it is in memory. Only for work on the engine thread."""
        entry = self._pool.find_chat_entry(path)
        return entry.model if entry else None

    def list_loaded_paths(self) -> list[Path]:
        """Return the path of each model in memory that a chat model's load could evict."""
        return [entry.load.path for entry in self._pool.entries if not entry.is_leased]

    def evict_chat(self, owner: str) -> Future[None]:
        """Remove a deleted chat from every model's KV cache, in memory and on disk."""
        return self.call(partial(self._evict_chat, owner))

    def measure_cache(self) -> None:
        """Request a `CacheMeasured` event. This also applies a changed size limit."""
        self._commands.put(lambda: self._on_event(CacheMeasured(self._get_disk_cache().size_bytes)))

    def clear_cache(self) -> None:
        """Empty the disk cache."""
        self._commands.put(lambda: self._get_disk_cache().clear())
        self.measure_cache()

    def close(self) -> None:
        """Cancel loads and requests, and wait until the disk cache is flushed and the thread has ended."""
        self._tasks.is_closing = True
        self._cancel_loads()
        self._running.cancel_all()
        self._commands.put(self._begin_shutdown)
        self._thread.join()

    def _cancel_loads(self) -> None:
        """Runs on the caller's thread. The owner ignores the undelivered events of a cancelled load."""
        self._tasks.cancel_load()
        current = self._pool.current
        for load in (self._latest_load, current.load if current else None):
            if load:
                load.cancel.set()

    def _add_task(self, task: PendingTask) -> None:
        self._commands.put(partial(self._tasks.add_task, task))

    def _call_with_entry[Result](
        self,
        work: Callable[[PoolEntry], Result],
        find_model: Callable[[], PoolEntry | LoadRequest | None],
        convert_error: Callable[[Exception], Exception] = lambda error: error,
        *,
        selects_model: bool = False,
    ) -> Future[Result]:
        future: Future[Result] = Future()
        handle = RequestHandle()
        future.add_done_callback(lambda _: handle.cancel())

        def run(entry: PoolEntry) -> None:
            resolve_future(future, partial(work, entry))

        def fail(error: Exception) -> None:
            if future.set_running_or_notify_cancel():
                future.set_exception(convert_error(error))

        self._add_task(PendingTask(find_model, handle, run, fail, selects_model))
        return future

    @contextmanager
    def _lease_instance(
        self, create_load: Callable[[], LoadRequest], cancel: threading.Event | None
    ) -> Iterator[Model | SpeechModel]:
        lease = RequestHandle()

        def acquire(entry: PoolEntry) -> Model | SpeechModel:
            self._pool.acquire(entry, lease)
            lease.add_cancel_callback(partial(self._commands.put, partial(self._pool.release, entry, lease)))
            return entry.instance

        try:
            yield wait_for_result(self._call_with_entry(acquire, create_load), cancel)
        finally:
            lease.cancel()

    def _run(self) -> None:
        # A cancelled load is waited for, since it may still hand over a model to close.
        while not self._is_stopping or self._tasks.is_loading:
            self._run_guarded(self._run_next_work)
        self._run_guarded(self._shut_down)

    def _run_guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            self._on_event(EngineErrorEvent(format_error(error)))

    def _run_next_work(self) -> None:
        timeout_seconds = self._pool.poll()
        if self._running and self._commands.empty():
            self._running.step_models()
        elif self._background and self._commands.empty():
            self._background.popleft()()
        else:
            try:
                command = self._commands.get(timeout=timeout_seconds)
            except queue.Empty:
                return
            command()

    def _get_disk_cache(self) -> DiskCache:
        limit = self._get_settings().cache_limit_bytes
        self._cache = self._cache or DiskCache(get_kv_cache_directory(), limit)
        self._cache.size_limit_bytes = limit
        return self._cache

    def _find_chat_model(self, path: Path | None) -> PoolEntry | LoadRequest | None:
        """The current model keeps the options that it was loaded with. Another is reloaded if its options changed."""
        current = self._pool.current
        if path is None:
            if current is None:
                return None
            path = current.load.path
        if current and self._pool.find_chat_entry(path) is current:
            return current
        return LoadRequest(path, self.get_load_options(path), self._get_settings().disk_cache, is_implicit=True)

    def _find_embedding_model(self, path: Path) -> PoolEntry | LoadRequest:
        if entry := self._pool.find_chat_entry(path):
            return entry
        saved = self.get_load_options(path)
        return LoadRequest(path, LoadOptions(saved.threads, mlock=saved.mlock), role=ModelRole.EMBEDDING)

    def _replace_current_model(self, load: LoadRequest) -> None:
        reused, current = self._pool.find_entry(load), self._pool.current

        def is_replaced(entry: PoolEntry) -> bool:
            is_outdated = entry.is_chat and entry.load.use_disk_cache != load.use_disk_cache
            return entry is not reused and (entry is current or is_outdated)

        try:
            self._unload_models(is_replaced)
        finally:
            self._tasks.add_load(load)

    def _unload_models(self, is_selected: Callable[[PoolEntry], bool]) -> None:
        self._tasks.cancel_load()  # one may have begun since the caller's `_cancel_loads`
        entries = [entry for entry in self._pool.entries if is_selected(entry)]
        self._running.cancel_and_drain(lambda request: request.entry in entries)
        self._pool.unload(entries)

    def _evict_chat(self, owner: str) -> None:
        # A request that ended later would put its pages back in the cache.
        self._running.cancel_and_drain(lambda request: request.owner == owner)
        entries = self._pool.chat_entries
        with ExitStack() as stack:  # one failure must not leave the pages in the other caches
            for entry in entries:
                stack.callback(entry.model.forget, owner)
            if not any(entry.load.use_disk_cache for entry in entries):
                self._get_disk_cache().forget(owner)

    def _begin_shutdown(self) -> None:
        self._is_stopping = True
        self._tasks.cancel_load()

    def _shut_down(self) -> None:
        self._tasks.schedule()
        while self._background:
            self._background.popleft()()
        self._running.cancel_and_drain(lambda _: True)
        self._pool.close()
        if self._cache:
            self._cache.close()


def _wrap_error(error: Exception) -> Exception:
    return error if isinstance(error, Cancelled) else ModelUnavailableError(error)
