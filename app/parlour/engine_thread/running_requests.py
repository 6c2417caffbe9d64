"""Steps the models that are generating, and delivers their events. Use it only on the engine thread."""

from collections.abc import Callable
from dataclasses import dataclass

from parlour.engine_thread.events import EngineErrorEvent, EngineEvent, GenerationEvent, RequestRejected, RequestStarted
from parlour.engine_thread.model_pool import ModelPool, PoolEntry
from parlour.utils.errors import format_error
from parlour.utils.tasks import RequestHandle
from parlour_engine.errors import EngineError
from parlour_engine.generation.events import Failed, Finished
lazy from parlour_engine import ChatRequest, CompletionRequest, Model

type RequestFactory = Callable[[Model], ChatRequest | CompletionRequest]
"""Builds a request on the engine thread, once its model is loaded."""


@dataclass(frozen=True)
class RunningRequest:
    """A request that its model has accepted."""

    entry: PoolEntry
    handle: RequestHandle
    on_event: Callable[[GenerationEvent], None]
    owner: str | None


class RunningRequests:
    """Each request holds a reference to its model until its last event."""

    def __init__(self, pool: ModelPool, on_event: Callable[[EngineEvent], None]) -> None:
        self._pool = pool
        self._on_event = on_event
        self._requests: dict[tuple[PoolEntry, int], RunningRequest] = {}
        """By model and reply id, since each model numbers its own replies."""

    def __bool__(self) -> bool:
        return bool(self._requests)

    def start(
        self,
        build_request: RequestFactory,
        on_event: Callable[[GenerationEvent], None],
        handle: RequestHandle,
        entry: PoolEntry,
    ) -> None:
        """Submit a request to the model of `entry`, and emit `RequestStarted` or `RequestRejected`."""
        try:
            request = build_request(entry.model)
            reply = entry.model.submit(request)
        except Exception as error:
            on_event(RequestRejected(error))
            return
        handle.add_cancel_callback(reply.cancel)
        self._pool.acquire(entry, handle)
        self._requests[entry, reply.id] = RunningRequest(entry, handle, on_event, request.owner)
        counts = reply.dropped_messages, reply.prompt_length, entry.model.context_length
        on_event(RequestStarted(entry.name, str(entry.load.path), *counts))

    def step_models(self) -> None:
        """Run one step of each model that has a request."""
        for entry in dict.fromkeys(entry for entry, _ in self._requests):
            self._step_model(entry)

    def cancel_all(self) -> None:
        """Cancel every request, without waiting. Unlike the other methods, it may be called from any thread."""
        for request in self._requests.copy().values():
            request.handle.cancel()

    def cancel_and_drain(self, is_selected: Callable[[RunningRequest], bool]) -> None:
        """Cancel the selected requests, and step their models until they have ended."""
        selected = {key: request for key, request in self._requests.items() if is_selected(request)}
        for request in selected.values():
            request.handle.cancel()
        for key, request in selected.items():
            while key in self._requests:
                self._step_model(request.entry)

    def _step_model(self, entry: PoolEntry) -> None:
        try:
            events = entry.model.step()
        except Exception as error:
            failure = EngineError(format_error(error))
            events = [Failed(reply_id, failure) for other, reply_id in self._requests if other is entry]
        for event in events:
            if request := self._requests.get((entry, event.reply_id)):
                if isinstance(event, Finished | Failed):
                    del self._requests[entry, event.reply_id]
                    self._pool.release(entry, request.handle)
                    request.handle.cancel()
                try:
                    request.on_event(event)
                except Exception as error:  # one callback's failure must not drop the other requests' events
                    request.handle.cancel()
                    self._on_event(EngineErrorEvent(format_error(error)))
