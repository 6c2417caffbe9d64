"""Asks the user before text leaves the program, and before a model is downloaded for a message."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

from parlour.chats.records import RetrievedChunk
from parlour.documents.prompting import parse_sources
from parlour.providers.remote.addresses import get_display_host
from parlour.providers.remote.consents import ConsentStore
from parlour.providers.remote.records import RemoteModel
from parlour.utils.tasks import await_future
from parlour_engine.errors import EngineError
from parlour_engine.generation.request import ChatRequest, Priority


class ApprovalDeniedError(EngineError):
    """The user declined, so the request leaves no failed reply in its chat."""


@dataclass(frozen=True)
class ConsentRequest:
    """Asks whether the chat's history, or `documents`, or both, may be sent to `model`."""

    model: RemoteModel
    includes_history: bool
    documents: Mapping[str, str]
    """Display names, by their keys in the consent store."""


@dataclass(frozen=True)
class DownloadRequest:
    """Asks whether the embedding model may be downloaded."""

    size_bytes: int


type ApprovalRequest = ConsentRequest | DownloadRequest
type RequestApproval = Callable[[ApprovalRequest], Future[bool]]
"""Shows a question to the user. The future gets the answer."""


class ApprovalService:
    """Its coroutines return if the user approves, and raise `ApprovalDeniedError` otherwise."""

    def __init__(self, request_approval: RequestApproval) -> None:
        self._request_approval = request_approval
        self.consents = ConsentStore()

    async def require_download_approval(self, size_bytes: int) -> None:
        """Ask whether the embedding model may be downloaded."""
        if not await await_future(self._request_approval(DownloadRequest(size_bytes))):
            raise ApprovalDeniedError("Its documents cannot be searched without the search model.")

    async def require_consent(
        self,
        model: RemoteModel,
        request: ChatRequest,
        chunks: Mapping[int, Sequence[RetrievedChunk]],
        *,
        is_first_message: bool,
    ) -> None:
        """Ask about whatever in `request` has not been approved for this server. A background request never asks.

        `chunks` are those inserted in its messages, by message index. Typing the first message of a chat whose model
        is remote counts as consent for the chat, but not for its documents.
        """
        assert request.owner is not None
        approved = self.consents.get_approved_documents(request.owner, model.address)
        documents = {key: name for key, name in _list_documents(request, chunks).items() if key not in (approved or ())}
        includes_history = approved is None and not is_first_message
        if includes_history or documents:
            if request.priority is not Priority.REPLY:
                raise EngineError("The chat may not be sent to this server.")
            if not await await_future(self._request_approval(ConsentRequest(model, includes_history, documents))):
                raise ApprovalDeniedError(f"Nothing went to {get_display_host(model.address)}.")
        if approved is None or documents:
            self.consents.grant(request.owner, model.address, documents, persistent=not request.private)


def _list_documents(request: ChatRequest, chunks: Mapping[int, Sequence[RetrievedChunk]]) -> dict[str, str]:
    """Return display names by key. File names are not unique, so the key hashes the path, or else the quoted text."""
    documents: dict[str, str] = {}
    for index, message in enumerate(request.messages):
        if inserted := chunks.get(index):
            documents |= {_compute_key(chunk.path): chunk.path for chunk in inserted}
        else:
            documents |= {_compute_key(name, text): name for name, text in parse_sources(message["content"])}
    return documents


def _compute_key(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
