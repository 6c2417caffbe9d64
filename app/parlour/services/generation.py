"""The path of every chat request, from the window or from `parlour ask`: retrieve, get approval, generate."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec import to_builtins

from parlour.chats.records import ChatOptions, RetrievalContext, RetrievedChunk
from parlour.documents.prompting import insert_sources
from parlour.engine_thread.events import GenerationEvent, RequestRejected
from parlour.providers.base import ChatProvider, ModelRef
from parlour.providers.local import LocalChatProvider
from parlour.providers.remote.provider import RemoteChatProvider
from parlour.providers.remote.records import RemoteModel
from parlour.services.approval import ApprovalService
from parlour.services.document_records import to_chunk
from parlour.services.retrieval import RetrievalInputs, RetrievalService
from parlour.utils.progress import Progress
from parlour.utils.tasks import Dispatch, RequestHandle, await_future, run_coroutine
from parlour_engine.generation.events import Failed, Finished
from parlour_engine.generation.request import ChatRequest, Message, Priority


@dataclass(frozen=True)
class GenerationRequest:
    """One reply to generate."""

    model: ModelRef
    messages: Sequence[Message]
    options: ChatOptions
    """Gives the sampling, `max_tokens` and `thinking`."""
    chat_id: str | None = None
    """Owns the request's pages in the KV cache, and its consents. A remote request needs one."""
    is_temporary: bool = False
    """Nothing of the request is written to disk."""
    priority: Priority = Priority.REPLY
    continue_last: bool = False
    draft: bool = True
    """Whether speculative decoding is used."""
    is_first_message: bool = False
    """The chat has one message, which the user has just typed."""
    chunks: Mapping[int, Sequence[RetrievedChunk]] = field(default_factory=dict)
    """The chunks that were retrieved earlier, by message index."""
    retrieval: RetrievalInputs | None = None
    """Set if chunks are still to be retrieved for the last message."""


@dataclass(frozen=True)
class RetrievalProgress:
    """Chunks are being retrieved."""

    progress: Progress


@dataclass(frozen=True)
class RetrievalFinished:
    """The chunks for the last message have been retrieved."""

    context: RetrievalContext


type ReplyEvent = RetrievalProgress | RetrievalFinished | GenerationEvent


class GenerationService:
    """Use it from the thread that `dispatch` serves. Events are delivered there too."""

    def __init__(
        self,
        local: LocalChatProvider,
        remote: RemoteChatProvider,
        retrieval: RetrievalService,
        approvals: ApprovalService,
        dispatch: Dispatch,
    ) -> None:
        self._local = local
        self._remote = remote
        self._retrieval = retrieval
        self._approvals = approvals
        self._dispatch = dispatch
        self._active: set[RequestHandle] = set()

    def submit(self, request: GenerationRequest, on_event: Callable[[ReplyEvent], None]) -> RequestHandle:
        """Start a request. Its last event is `RequestRejected`, `Finished` or `Failed`.

        A request that is cancelled before it reaches its provider gets no last event.
        """
        handle = RequestHandle()
        self._active.add(handle)
        handle.add_cancel_callback(partial(self._active.discard, handle))

        def emit(event: ReplyEvent) -> None:
            if isinstance(event, RequestRejected | Finished | Failed):
                self._active.discard(handle)
            self._dispatch(partial(on_event, event))

        run_coroutine(self._generate(request, emit, handle), self._dispatch, handle)
        return handle

    def close(self) -> None:
        """Cancel every request."""
        for handle in self._active.copy():
            handle.cancel()

    async def _generate(
        self, request: GenerationRequest, emit: Callable[[ReplyEvent], None], handle: RequestHandle
    ) -> None:
        model, chunks = request.model, dict(request.chunks)
        provider: ChatProvider[Any] = self._remote if isinstance(model, RemoteModel) else self._local
        try:
            if request.retrieval:
                info = await await_future(provider.get_model_info(model))
                context = await self._retrieval.retrieve(
                    request.retrieval, info, lambda progress: emit(RetrievalProgress(progress)), handle.cancel_event
                )
                emit(RetrievalFinished(context))
                chunks[len(request.messages) - 1] = context.sources or ()

            chat_request = _build_chat_request(request, chunks)
            if isinstance(model, RemoteModel):  # All chat text that leaves the program passes this check.
                self._remote.validate_request(model, chat_request)
                await self._approvals.require_consent(
                    model, chat_request, chunks, is_first_message=request.is_first_message
                )

            reply = provider.generate(model, chat_request, to_builtins(request.options.sampling), emit)
            handle.add_cancel_callback(reply.cancel)
        except Exception as error:
            emit(RequestRejected(error))


def _build_chat_request(request: GenerationRequest, chunks: Mapping[int, Sequence[RetrievedChunk]]) -> ChatRequest:
    messages = list(request.messages)
    for index, retrieved in chunks.items():
        content = insert_sources(messages[index]["content"], list(map(to_chunk, retrieved)))
        messages[index] = {**messages[index], "content": content}
    return ChatRequest(
        messages,
        max_tokens=request.options.max_tokens,
        draft=request.draft,
        priority=request.priority,
        owner=request.chat_id,
        private=request.is_temporary,
        thinking=request.options.thinking,
        continue_last=request.continue_last,
    )
