"""The HTTP client for a server. It never follows redirects, so the key and the text reach no other address."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from http import HTTPStatus

import httpx2
import msgspec

from parlour.engine_thread.events import GenerationEvent, RequestRejected, RequestStarted
from parlour.providers.base import SamplingOverrides
from parlour.providers.remote.addresses import get_display_host
from parlour.providers.remote.errors import MaxTokensUnsupportedError, RemoteContextOverflowError, RemoteErrorFactory
from parlour.providers.remote.keys import get_key
from parlour.providers.remote.protocol import ErrorResponse, ModelList, StreamChunk, encode_request
from parlour.providers.remote.records import RemoteModel, RemoteModelInfo, RemoteServer
from parlour.providers.remote.stream_parser import REPLY_ID, StreamParser
from parlour.utils.errors import format_error
from parlour.utils.tasks import RequestHandle
from parlour_engine.errors import EngineError
from parlour_engine.generation.events import Failed, Finished, FinishReason, Summary
from parlour_engine.generation.request import ChatRequest

CONNECT_TIMEOUT_SECONDS = 10.0
LIST_TIMEOUT_SECONDS = 20.0
REPLY_TIMEOUT_SECONDS = 300.0
"""The read timeout. A server may first have to load the model, and then prefill a long prompt."""
MAX_BODY_BYTES = 16 << 20

_DECODE_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)


def list_models(address: str, key: str) -> tuple[RemoteModelInfo, ...]:
    """The models that a server offers for chat."""

    async def fetch() -> ModelList:
        async with _send_request(address, key, "/models", None, LIST_TIMEOUT_SECONDS) as response:
            return msgspec.json.decode(await _read_body(response), type=ModelList)

    models = asyncio.run(fetch()).data or []
    return tuple({model.id: model for model in models if model.id and model.purpose in (None, "chat")}.values())


class RemoteReply:
    """One reply. Cancelling `handle` closes the connection, which tells the server to stop."""

    def __init__(
        self,
        server: RemoteServer,
        model: RemoteModelInfo,
        request: ChatRequest,
        sampling: SamplingOverrides,
        on_event: Callable[[GenerationEvent], None],
        handle: RequestHandle,
    ) -> None:
        self._server = server
        self._model = model
        self._request = request
        self._sampling = sampling
        self._on_event = on_event
        self._handle = handle
        self._parser = StreamParser()
        self._is_started = False

    def run(self) -> None:
        """Block until the last event has been emitted."""
        last: GenerationEvent
        try:
            asyncio.run(self._send_with_retries(get_key(self._server)))
            last = Finished(REPLY_ID, self._finish(self._parser.reason or FinishReason.STOP))
        except asyncio.CancelledError:
            last = Finished(REPLY_ID, self._finish(FinishReason.CANCELLED))
        except Exception as error:
            self._finish(FinishReason.CANCELLED)
            failure = error if isinstance(error, EngineError) else EngineError(format_error(error))
            last = Failed(REPLY_ID, failure) if self._is_started else RequestRejected(failure)
        self._on_event(last)

    def _finish(self, reason: FinishReason) -> Summary:
        for event in self._parser.finish():
            self._on_event(event)
        return self._parser.build_summary(reason)

    async def _send_with_retries(self, key: str) -> None:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task is not None

        def interrupt() -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(task.cancel)

        self._handle.add_cancel_callback(interrupt)
        if self._handle.is_cancelled:
            raise asyncio.CancelledError
        messages = self._request.messages
        system = [message for message in messages[:1] if message["role"] == "system"]
        turns, dropped = messages[len(system) :], 0
        # Some servers ignore the newer field, and OpenAI's reasoning models reject this one.
        max_tokens_field = "max_tokens"
        while True:
            request = replace(self._request, messages=[*system, *turns[dropped:]])
            try:
                body = encode_request(self._model, request, self._sampling, max_tokens_field)
                return await self._stream(key, body, dropped)
            except MaxTokensUnsupportedError:
                if max_tokens_field != "max_tokens":
                    raise
                max_tokens_field = "max_completion_tokens"
            except RemoteContextOverflowError:
                # Only the server can count its tokens, so each retry drops half of the remaining turns.
                starts = [index for index in range(dropped + 1, len(turns)) if turns[index]["role"] == "user"]
                if not starts:
                    raise
                dropped = starts[(len(starts) - 1) // 2]

    async def _stream(self, key: str, body: bytes, dropped: int) -> None:
        address, parser = self._server.address, self._parser
        error_factory, model = RemoteErrorFactory(get_display_host(address), key), RemoteModel(address, self._model.id)
        async with _send_request(address, key, "/chat/completions", body, REPLY_TIMEOUT_SECONDS) as response:
            self._is_started = True
            self._on_event(RequestStarted(model.title, str(model), dropped, 0, self._model.max_model_len or 0))
            try:
                async for server_event in httpx2.EventSource(response):
                    if server_event.data.strip() == "[DONE]":
                        return
                    for event in parser.parse_chunk(
                        msgspec.json.decode(server_event.data or "{}", type=StreamChunk), error_factory
                    ):
                        self._on_event(event)
            except httpx2.TransportError:
                if parser.reason is None:  # otherwise only the metrics are lost
                    raise
        if parser.reason is None:
            raise error_factory.from_disconnect()


@asynccontextmanager
async def _send_request(
    address: str, key: str, path: str, body: bytes | None, timeout_seconds: float
) -> AsyncIterator[httpx2.Response]:
    """Yield a response of status 200. Any failure, also while the response is read, is an EngineError."""
    error_factory = RemoteErrorFactory(get_display_host(address), key)
    headers = {"Accept-Encoding": "identity", "User-Agent": "Parlour"}
    headers |= {"Authorization": f"Bearer {key}"} if key else {}
    headers |= {"Content-Type": "application/json"} if body else {}
    timeout = httpx2.Timeout(timeout_seconds, connect=CONNECT_TIMEOUT_SECONDS)
    try:
        # A proxy from the environment could read plain http. It only tunnels https.
        async with (
            httpx2.AsyncClient(timeout=timeout, follow_redirects=False, trust_env=address.startswith("https:")) as http,
            http.stream("POST" if body else "GET", address + path, content=body, headers=headers) as response,
        ):
            if response.status_code != HTTPStatus.OK:
                error_response = ErrorResponse()
                with suppress(httpx2.HTTPError, EngineError, *_DECODE_ERRORS):
                    error_response = msgspec.json.decode(await _read_body(response), type=ErrorResponse)
                raise error_factory.from_response(
                    response.status_code, response.headers, *error_response.get_message_and_code()
                )
            yield response
    except httpx2.TimeoutException as error:
        raise error_factory.from_timeout(
            CONNECT_TIMEOUT_SECONDS if isinstance(error, httpx2.ConnectTimeout) else timeout_seconds
        ) from None
    except (httpx2.ConnectError, httpx2.ProxyError, httpx2.InvalidURL, OSError) as error:
        raise error_factory.from_connection_error(error) from None
    except (httpx2.SSEError, httpx2.DecodingError, *_DECODE_ERRORS):
        raise error_factory.from_protocol_error() from None
    except httpx2.HTTPError:
        raise error_factory.from_disconnect() from None


async def _read_body(response: httpx2.Response) -> bytearray:
    body = bytearray()
    async for piece in response.aiter_bytes():
        body += piece
        if len(body) > MAX_BODY_BYTES:
            raise EngineError(f"The server's answer is larger than {MAX_BODY_BYTES >> 20} MiB.")
    return body
