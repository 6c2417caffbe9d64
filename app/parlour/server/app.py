"""The endpoints, and the limit on concurrent replies."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import Struct
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from parlour.engine_thread import EngineThread
from parlour.engine_thread.running_requests import RequestFactory
from parlour.server.auth import AccessControlMiddleware
from parlour.server.errors import ApiError
from parlour.server.exchange import HttpExchange
from parlour.server.openai import translation
from parlour.server.openai.embeddings import EmbeddingsHandler
from parlour.server.openai.protocol import ChatBody, CompletionBody, EmbeddingBody, parse_body
from parlour.server.openai.responses import ChatResponseEncoder, CompletionResponseEncoder, ResponseEncoder
from parlour.server.options import ServerOptions
from parlour.server.served_models import ServedModels
from parlour.server.streaming import GenerationStream
from parlour_engine.loader.model_info import ModelTask


class Api:
    """Its handlers and `close` run on the server's event loop."""

    def __init__(self, engine: EngineThread, options: ServerOptions) -> None:
        self.active_replies = 0
        """How many replies are running or queued. A request for embeddings counts as one."""
        self._engine = engine
        self._options = options
        self._models = ServedModels(options.model, options.keeps_model)
        self._embeddings = EmbeddingsHandler(engine)
        self._closing = asyncio.Event()

    def build_application(self) -> ASGIApp:
        """Return the ASGI application."""
        handlers = (
            ("GET", "/v1/models", self._list_models),
            ("GET", "/v1/models/{name:path}", self._describe_model),
            ("POST", "/v1/chat/completions", self._chat),
            ("POST", "/v1/completions", self._complete),
            ("POST", "/v1/embeddings", self._embed),
        )
        routes = [
            Route(path, _Endpoint(handler, self._closing), methods=[method]) for method, path, handler in handlers
        ]
        app = AccessControlMiddleware(
            Starlette(routes=routes, exception_handlers={HTTPException: _handle_unknown_endpoint}), self._options
        )
        origins = self._options.origins
        return CORSMiddleware(app, origins, ("GET", "POST"), ("*",)) if origins else app

    def close(self) -> None:
        """End every request."""
        self._closing.set()

    async def _list_models(self, exchange: HttpExchange) -> None:
        await exchange.send_json({"object": "list", "data": await self._models.list_entries()})

    async def _describe_model(self, exchange: HttpExchange) -> None:
        await exchange.send_json(await self._models.get_entry(exchange.request.path_params["name"]))

    async def _chat(self, exchange: HttpExchange) -> None:
        body = await self._read_body(exchange, ChatBody)
        with self._reserve_capacity(body.n):
            requests = translation.build_chat_requests(body, self._options.draft)
            name, path = await self._models.find_model(body.model, ModelTask.CHAT)
            await self._generate(exchange, path, requests, ChatResponseEncoder(body, name), body.stream)

    async def _complete(self, exchange: HttpExchange) -> None:
        body = await self._read_body(exchange, CompletionBody)
        prompts = translation.parse_completion_prompts(body)
        with self._reserve_capacity(len(prompts) * body.n):
            requests = translation.build_completion_requests(body, prompts, self._options.draft)
            name, path = await self._models.find_model(body.model, ModelTask.CHAT)
            await self._generate(exchange, path, requests, CompletionResponseEncoder(body, name, prompts), body.stream)

    async def _embed(self, exchange: HttpExchange) -> None:
        body = await self._read_body(exchange, EmbeddingBody)
        with self._reserve_capacity(1):
            name, path = await self._models.find_model(body.model, ModelTask.EMBEDDING)
            await exchange.send_json(await self._embeddings.build_response(body, name, path))

    async def _read_body[Body: Struct](self, exchange: HttpExchange, body_type: type[Body]) -> Body:
        with self._reserve_capacity(1):  # This bounds the memory that bodies take.
            return parse_body(await exchange.read_body(), body_type)

    async def _generate(
        self,
        exchange: HttpExchange,
        model: Path,
        requests: Sequence[RequestFactory],
        encoder: ResponseEncoder,
        stream: bool,
    ) -> None:
        with GenerationStream(self._engine, model, requests) as generation:
            if not stream:
                await exchange.send_json(encoder.encode_response(await generation.read_all()))
                return
            await generation.wait_until_started()  # A rejection can still have its own status.
            await exchange.send_events(encoder.encode_first_chunks(len(requests)))
            while generation.has_more:
                if outputs := await generation.read_available():
                    await exchange.send_events(encoder.encode_chunks(outputs))
                    await generation.wait_for_batch()
                else:
                    await exchange.keep_alive()
            await exchange.end_stream(encoder.encode_last_chunks())

    @contextmanager
    def _reserve_capacity(self, reply_count: int) -> Iterator[None]:
        limit = self._options.most_replies
        if reply_count > limit:
            raise ApiError(400, f"One request may ask for up to {limit} choices in all.", param="n")
        if self.active_replies + reply_count > limit:
            raise ApiError(429, f"The server is busy with {self.active_replies} replies. Try again soon.", "queue_full")
        self.active_replies += reply_count
        try:
            yield
        finally:
            self.active_replies -= reply_count


@dataclass(frozen=True)
class _Endpoint:
    handler: Callable[[HttpExchange], Coroutine[Any, Any, None]]
    closing: asyncio.Event

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await HttpExchange(scope, receive, send).run(self.handler, self.closing)


async def _handle_unknown_endpoint(request: Request, error: Exception) -> Response:
    status = error.status_code if isinstance(error, HTTPException) else 404
    message = f"There is no endpoint {request.method} {request.scope['path']}. The API's base URL ends with /v1."
    return ApiError(status, message, "unknown_url").to_response()
