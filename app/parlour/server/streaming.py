"""Passes the events of one HTTP request's replies from the engine thread to the server's event loop."""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from parlour.engine_thread import EngineThread
from parlour.engine_thread.events import GenerationEvent, RequestRejected, RequestStarted
from parlour.engine_thread.running_requests import RequestFactory
from parlour.server.errors import build_interrupted_error, build_server_error, to_api_error
from parlour_engine import (
    ChatRequest,
    CompletionRequest,
    Failed,
    Finished,
    FinishReason,
    Model,
    Piece,
    PromptProgress,
    Reasoning,
    Scored,
)

_WRITE_INTERVAL_SECONDS = 0.03
"""Between two writes of a stream. Waking for every token of a fast model would take a core from the engine."""

KEEP_ALIVE_SECONDS = 15
"""Proxies and clients close an idle stream, and none is sent during a long prefill or a tool call."""

type Output = Piece | Reasoning | Scored | Finished
CACHE_SCOPE = "api"
"""Keeps clients from probing the cache for the user's own chats."""


class GenerationStream:
    """Leaving the `with` block cancels whatever has not ended. Failures are raised as ApiError."""

    def __init__(self, engine: EngineThread, model: Path, requests: Sequence[RequestFactory]) -> None:
        self._loop = asyncio.get_running_loop()
        self._events: deque[tuple[int, GenerationEvent]] = deque()
        self._wake = asyncio.Event()
        self._is_awaiting_output = False
        self._unstarted_count = self._unfinished_count = len(requests)
        self._outputs: list[tuple[int, Output]] = []
        self._handles = [
            engine.submit(partial(self._build_request, build), partial(self._on_event, index), model)
            for index, build in enumerate(requests)
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._handles:  # Each refers back to this object, which would otherwise wait for the collector.
            self._handles.pop().cancel()

    @property
    def has_more(self) -> bool:
        """Whether any output remains to be read."""
        return bool(self._unfinished_count or self._outputs)

    async def wait_until_started(self) -> None:
        """Wait until every request has started."""
        while self._unstarted_count:
            await self._process_events()

    async def read_all(self) -> list[tuple[int, Output]]:
        """Wait for the end, and return all the output, each with the index of its choice."""
        while self._unfinished_count:
            await self._process_events()
        return self._pop_outputs()

    async def read_available(self) -> list[tuple[int, Output]]:
        """Wait up to `KEEP_ALIVE_SECONDS` for output, and return it."""
        self._is_awaiting_output = True
        with suppress(TimeoutError):
            async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                while not self._outputs:
                    await self._process_events()
        self._is_awaiting_output = False
        return self._pop_outputs()

    async def wait_for_batch(self) -> None:
        """Let output accumulate for a moment, but not past the end of a reply."""
        if self._unfinished_count:
            with suppress(TimeoutError):
                async with asyncio.timeout(_WRITE_INTERVAL_SECONDS):
                    await self._wake.wait()

    def _pop_outputs(self) -> list[tuple[int, Output]]:
        outputs, self._outputs = self._outputs, []
        return outputs

    async def _process_events(self) -> None:
        if not self._events:
            await self._wake.wait()
        self._wake.clear()
        while self._events:
            index, event = self._events.popleft()
            if isinstance(event, RequestRejected):
                raise to_api_error(event.error)
            if isinstance(event, Failed):
                raise build_server_error(event.error)
            if isinstance(event, Finished):
                if event.summary.reason is FinishReason.CANCELLED:
                    raise build_interrupted_error()
                self._unfinished_count -= 1
            if isinstance(event, RequestStarted):
                self._unstarted_count -= 1
            elif not isinstance(event, PromptProgress):
                self._outputs.append((index, event))

    def _build_request(self, build: RequestFactory, model: Model) -> ChatRequest | CompletionRequest:
        """On the engine thread."""
        return replace(build(model), cache_scope=CACHE_SCOPE)

    def _on_event(self, index: int, event: GenerationEvent) -> None:
        """On the engine thread."""
        self._events.append((index, event))
        if self._is_awaiting_output or isinstance(event, RequestStarted | RequestRejected | Failed | Finished):
            with suppress(RuntimeError):  # The server has stopped.
                self._loop.call_soon_threadsafe(self._wake.set)
