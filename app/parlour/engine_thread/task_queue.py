"""Holds work until its model is loaded, and runs the loads one at a time. Use it only on the engine thread."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from parlour.engine_thread.events import (
    EngineErrorEvent,
    EngineEvent,
    LoadProgress,
    LoadRequest,
    ModelLoaded,
    ModelLoadFailed,
    ModelRole,
)
from parlour.engine_thread.model_pool import ModelPool, PoolEntry
from parlour.utils.errors import format_error
from parlour.utils.tasks import Dispatch, RequestHandle, run_coroutine
from parlour_engine.errors import Cancelled, EngineError

_PROGRESS_STEP = 0.01


@dataclass(frozen=True, eq=False)
class PendingTask:
    """Work that needs a model. Either `run` or `fail` is called."""

    find_model: Callable[[], PoolEntry | LoadRequest | None]
    """Returns the model, or the load that provides it, or None if there is no current model."""
    handle: RequestHandle
    run: Callable[[PoolEntry], None]
    fail: Callable[[Exception], None]
    selects_model: bool = True
    """Whether its model becomes the current one, with load events for the owner."""


@dataclass
class _ActiveLoad:
    request: LoadRequest
    task: PendingTask | None
    """None for a load that the owner requested."""
    has_started: bool = False
    reported_fraction: float = 0.0

    @property
    def selects_model(self) -> bool:
        return self.task is None or self.task.selects_model

    @property
    def is_deferrable(self) -> bool:
        """Whether it may be waiting for replies to end, and would be retried if it were cancelled."""
        return self.task is not None and self.task.selects_model and not self.has_started


class TaskQueue:
    """The tasks of one model start in order. A task whose model is loaded does not wait for another model's load."""

    def __init__(self, pool: ModelPool, dispatch: Dispatch, on_event: Callable[[EngineEvent], None]) -> None:
        self._pool = pool
        self._dispatch = dispatch
        self._on_event = on_event
        self._tasks: list[PendingTask] = []
        self._requested_loads: deque[LoadRequest] = deque()
        self._active: _ActiveLoad | None = None
        self.is_closing = False
        """Once it is set, from any thread, tasks fail and no load starts."""

    @property
    def is_loading(self) -> bool:
        """Whether a load is in progress."""
        return self._active is not None

    def add_task(self, task: PendingTask) -> None:
        """Run `task` now, or once its model is loaded."""
        self._tasks.append(task)
        task.handle.add_cancel_callback(partial(self._dispatch, self.schedule))
        self.schedule()

    def add_load(self, load: LoadRequest) -> None:
        """Load a model ahead of those that tasks need, and make it the current one."""
        self._requested_loads.append(load)
        self.schedule()

    def cancel_load(self) -> None:
        """Cancel a chat model's load, or any load when closing. It may be called from any thread."""
        if (active := self._active) and (self.is_closing or active.request.role is ModelRole.CHAT):
            active.request.cancel.set()

    def schedule(self) -> None:
        """Start the tasks and the load that can start."""
        while self._requested_loads and not (self._active or self.is_closing):
            self._start_load(self._requested_loads.popleft(), None)
        # Embedding and speech models go first, since their loads never wait for replies.
        for task in sorted(self._tasks, key=lambda task: task.selects_model):
            try:
                entry = self._get_entry(task)
            except Exception as error:
                self._finish_task(task, error)
            else:
                if entry:
                    self._finish_task(task, entry)

    def _get_entry(self, task: PendingTask) -> PoolEntry | None:
        """Return None if the task must wait, and start its load if no other is in progress."""
        active = self._active
        is_own_load = active is not None and active.task is task
        if task.handle.is_cancelled or self.is_closing:
            if active and is_own_load and not active.has_started:
                active.request.cancel.set()
            raise Cancelled("The request was cancelled.")
        # New replies must not keep a blocked load waiting for ever.
        if is_own_load or (task.selects_model and self._pool.is_load_blocked):
            return None
        is_switching = self._requested_loads or (active and active.selects_model)
        found = task.find_model()
        if isinstance(found, LoadRequest):
            if (entry := self._pool.find_entry(found)) is None:
                if active is None:
                    self._start_load(found, task)
                elif not task.selects_model and active.is_deferrable:
                    active.request.cancel.set()
                return None
            if task.selects_model and not is_switching:
                self._select_model(entry, found)
            return entry
        if found is None and not is_switching:
            raise EngineError("No model is loaded. Choose one, then send again.")
        return found

    def _finish_task(self, task: PendingTask, result: PoolEntry | Exception) -> None:
        if task not in self._tasks:
            return
        self._tasks.remove(task)
        try:
            if isinstance(result, Exception):
                task.fail(result)
            else:
                self._pool.mark_used(result)
                task.run(result)
        except Exception as error:  # one callback's failure must not hold up the other tasks
            self._on_event(EngineErrorEvent(format_error(error)))

    def _select_model(self, entry: PoolEntry, load: LoadRequest) -> None:
        if self._pool.current:
            self._pool.mark_used(self._pool.current)
        self._pool.current, entry.load = entry, load
        self._on_event(ModelLoaded(load, tuple(entry.model.notices)))

    def _start_load(self, load: LoadRequest, task: PendingTask | None) -> None:
        self._active = _ActiveLoad(load, task)
        run_coroutine(self._run_load(self._active), self._dispatch, RequestHandle())

    async def _run_load(self, active: _ActiveLoad) -> None:
        load, task = active.request, active.task
        try:
            entry = await self._pool.load(load, partial(self._on_start, active), partial(self._on_progress, active))
        except Exception as error:
            is_cancelled = isinstance(error, Cancelled)
            if task is None or (task.selects_model and active.has_started):
                self._on_event(ModelLoadFailed(load, None if is_cancelled else format_error(error), error))
            # A task whose load was superseded before it started stays in the queue.
            if task and (active.has_started or not is_cancelled):
                self._finish_task(task, error)
        else:
            if active.selects_model:
                self._select_model(entry, load)
            if task and not (task.handle.is_cancelled or self.is_closing):
                self._finish_task(task, entry)
        finally:
            self._active = None
            self._dispatch(self.schedule)

    def _on_start(self, active: _ActiveLoad) -> None:
        active.has_started = True
        if active.task and active.selects_model:
            self._on_event(LoadProgress(active.request, 0.0))
        self._dispatch(self.schedule)

    def _on_progress(self, active: _ActiveLoad, fraction: float) -> None:
        """Runs on the loader thread."""
        if active.selects_model and fraction >= active.reported_fraction + _PROGRESS_STEP:
            active.reported_fraction = fraction
            self._dispatch(partial(self._on_event, LoadProgress(active.request, fraction)))
