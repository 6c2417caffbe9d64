"""Generates replies on a server that the user has added. The caller must have the user's consent to send the text."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from parlour.engine_thread.events import GenerationEvent, RequestRejected
from parlour.providers.base import ModelInfo, SamplingOverrides
from parlour.providers.remote.addresses import get_display_host
from parlour.providers.remote.errors import ServerConfigurationError
from parlour.providers.remote.records import RemoteModel, RemoteModelInfo, RemoteServer
from parlour.providers.remote.servers import get_servers
from parlour.utils.tasks import RequestHandle, resolve_future, start_daemon_thread
from parlour_engine.errors import EngineError
from parlour_engine.generation.request import ChatRequest
lazy from parlour.providers.remote.client import RemoteReply

_DEFAULT_CONTEXT_LENGTH = 8192
_BYTES_PER_TOKEN = 3
"""An underestimate, so that token counts err on the high side. The server's tokenizer is not available."""


class RemoteChatProvider:
    """The `ChatProvider` for a `RemoteModel`."""

    def get_model_info(self, model: RemoteModel) -> Future[ModelInfo]:
        """Describe `model` as its server last listed it, without a network request."""
        future: Future[ModelInfo] = Future()
        resolve_future(future, partial(_estimate_model_info, model))
        return future

    def validate_request(self, model: RemoteModel, request: ChatRequest) -> None:
        """Raise `EngineError` if `generate` would reject `request` without sending it."""
        _get_server(model)
        if request.continue_last:
            raise EngineError("A server cannot continue a reply. Regenerate it instead.")

    def generate(
        self,
        model: RemoteModel,
        request: ChatRequest,
        sampling: SamplingOverrides,
        on_event: Callable[[GenerationEvent], None],
    ) -> RequestHandle:
        """Stream the reply on a thread of its own, which also imports the HTTP client."""
        handle = RequestHandle()

        def run() -> None:
            try:
                self.validate_request(model, request)
                server = _get_server(model)
                reply = RemoteReply(server, _find_listing(server, model), request, sampling, on_event, handle)
            except Exception as error:
                on_event(RequestRejected(error))
            else:
                reply.run()

        start_daemon_thread(run, "parlour-remote")
        return handle


def _get_server(model: RemoteModel) -> RemoteServer:
    if (server := get_servers().get(model.address)) is None:
        raise ServerConfigurationError(
            f"This chat used {get_display_host(model.address)}. Add it under Servers, or choose another model."
        )
    return server


def _find_listing(server: RemoteServer, model: RemoteModel) -> RemoteModelInfo:
    return next((listed for listed in server.models if listed.id == model.id), RemoteModelInfo(model.id))


def _estimate_model_info(model: RemoteModel) -> ModelInfo:
    context_length = _find_listing(_get_server(model), model).max_model_len or _DEFAULT_CONTEXT_LENGTH
    return ModelInfo(context_length, lambda text: len(text.encode()) // _BYTES_PER_TOKEN + 1)
