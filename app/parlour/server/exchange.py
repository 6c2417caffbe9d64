"""One HTTP request and its response. Its handler is cancelled when the client disconnects."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from parlour.server.errors import ApiError, build_interrupted_error, to_api_error

MAX_BODY_BYTES = 2**23
CLIENT_TIMEOUT_SECONDS = 60
"""For a client to send its body, or to accept more of a stream."""

_STREAM_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-cache")]


class HttpExchange:
    """A handler ends with either `send_json` or `end_stream`."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.request = Request(scope, receive)
        self._send = send
        self._is_streaming = False
        self._is_answered = False
        self._has_body = asyncio.Event()

    async def read_body(self) -> bytes:
        """Read the whole body. A disconnect is detected only after this call."""
        too_large = ApiError(413, f"The body is larger than {MAX_BODY_BYTES:,} bytes.", "request_too_large")
        if int(self.request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            raise too_large
        body = bytearray()
        async with asyncio.timeout(CLIENT_TIMEOUT_SECONDS):
            async for part in self.request.stream():
                body += part
                if len(body) > MAX_BODY_BYTES:
                    raise too_large
        self._has_body.set()
        return bytes(body)

    async def send_json(self, value: object) -> None:
        """The whole response."""
        await self._respond(Response(msgspec.json.encode(value), media_type="application/json"))

    async def send_events(self, values: Sequence[object]) -> None:
        """More of a stream, which the first call opens."""
        await self._write(b"".join(b"data: %s\n\n" % msgspec.json.encode(value) for value in values))

    async def keep_alive(self) -> None:
        """Send an SSE comment, which clients ignore."""
        await self._write(b": working\n\n")

    async def end_stream(self, values: Sequence[object]) -> None:
        """Send the last events, and end the stream."""
        await self.send_events([*values, msgspec.Raw(b"[DONE]")])
        self._is_answered = True
        await self._send({"type": "http.response.body"})

    async def run(self, handler: Callable[[HttpExchange], Coroutine[Any, Any, None]], closing: asyncio.Event) -> None:
        """Run `handler` until it returns, the client disconnects, or `closing` is set."""
        work = asyncio.create_task(handler(self))
        watches = [asyncio.create_task(self._wait_for_disconnect()), asyncio.create_task(closing.wait())]
        try:
            await asyncio.wait([work, *watches], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in (work, *watches):
                task.cancel()
        await asyncio.wait([work])
        error = build_interrupted_error() if work.cancelled() else work.exception()
        if isinstance(error, TimeoutError):
            error = ApiError(408, f"The client made no progress for {CLIENT_TIMEOUT_SECONDS} seconds.")
        if isinstance(error, Exception) and not isinstance(error, ClientDisconnect) and not self._is_answered:
            await self._send_error(to_api_error(error))

    async def _write(self, body: bytes) -> None:
        if not self._is_streaming:
            self._is_streaming = True
            await self._send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        async with asyncio.timeout(CLIENT_TIMEOUT_SECONDS):
            await self._send({"type": "http.response.body", "body": body, "more_body": True})

    async def _wait_for_disconnect(self) -> None:
        await self._has_body.wait()
        while (await self.request.receive())["type"] != "http.disconnect":
            pass

    async def _send_error(self, error: ApiError) -> None:
        if not self._is_streaming:
            await self._respond(error.to_response())
            return
        with suppress(TimeoutError):
            await self.end_stream([error.to_json()])

    async def _respond(self, response: Response) -> None:
        self._is_answered = True
        await response(self.request.scope, self.request.receive, self._send)
