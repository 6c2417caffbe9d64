"""Retrieves document chunks for a message. Owns the embedding model, the collections and the attachments' indexes."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from parlour.chats.records import Attachment, AttachmentText, RetrievalContext
from parlour.documents.collection_list import list_collection_directories
from parlour.documents.records import Chunk
from parlour.engine_thread import EngineThread
from parlour.providers.base import ModelInfo
from parlour.services.approval import ApprovalService
from parlour.services.document_records import to_document, to_retrieved_chunk
from parlour.utils.formatting import format_quantity
from parlour.utils.progress import Progress
from parlour.utils.tasks import await_future, raise_if_cancelled, run_in_daemon_thread
from parlour_engine.errors import Cancelled
lazy from parlour.documents.collections import CollectionManager, CollectionStatus
lazy from parlour.documents.embedder import DEFAULT_EMBEDDING_MODEL, Embedder, ModelEmbedder
lazy from parlour.documents.sources import ChunkRetriever, SourcePlan, plan_sources
lazy from parlour.library.download import download_bytes, pull

type _LazySourcePlan = SourcePlan
"""As the type of a dataclass field, `SourcePlan` itself would be imported at once, and NumPy with it."""


@dataclass(frozen=True)
class RetrievalInputs:
    """A message, and the documents to retrieve its chunks from."""

    chat_id: str
    query: str
    attachments: Mapping[Attachment, AttachmentText]
    earlier_attachments: Mapping[Attachment, AttachmentText]
    """Those of earlier messages that are not in the model's context in full."""
    collections: Sequence[Path]


@dataclass(frozen=True)
class _RetrievalPlan:
    sources: _LazySourcePlan
    searched_keys: tuple[str, ...]
    """The new attachments that are too long to include in full."""
    warnings: list[str]
    collections: list[Path]
    """Those of the chat's collections that still exist."""


class RetrievalService:
    """Thread-safe. `get_download_bytes` and `open` block. `on_changed` is called on other threads."""

    def __init__(self, engine: EngineThread, approvals: ApprovalService) -> None:
        self._engine = engine
        self._approvals = approvals
        self._open_lock = threading.Lock()
        self._lock = threading.Lock()
        self._resources = ExitStack()
        self._is_closed = False
        self._embedder: Embedder | None = None
        self._finders: dict[str, ChunkRetriever] = {}
        """By chat id, so that deleting a chat drops its indexes."""
        self.collections: CollectionManager | None = None
        self.on_changed: Callable[[], None] = lambda: None

    async def retrieve(
        self,
        inputs: RetrievalInputs,
        model: ModelInfo,
        on_progress: Callable[[Progress], None],
        cancel: threading.Event,
    ) -> RetrievalContext:
        """Include the attachments that fit `model`'s context, and search the rest and the collections.

        The embedding model is needed only for a search, and is downloaded only with the user's approval.
        """
        on_progress(Progress("Looking through the documents", None))
        plan = await _run_in_background(partial(_plan_retrieval, inputs, model))
        chunks = plan.sources.included_chunks
        if plan.sources.searched or plan.collections:
            if size_bytes := await _run_in_background(self.get_download_bytes):
                await self._approvals.require_download_approval(size_bytes)
            chunks = await _run_in_background(partial(self._search, inputs, plan, on_progress, cancel))
        searches = _describe_searches(inputs.earlier_attachments, inputs.collections, self.get_collection_statuses())
        retrieved = tuple(map(to_retrieved_chunk, chunks))
        return RetrievalContext(tuple(inputs.attachments), retrieved, plan.searched_keys, (*plan.warnings, *searches))

    def get_collection_statuses(self) -> list[CollectionStatus]:
        """Return each collection's status. The list is empty until `open` has returned."""
        return self.collections.list_statuses() if self.collections else []

    def get_download_bytes(self) -> int:
        """Return how many bytes `open` would download."""
        return 0 if self._embedder else download_bytes(DEFAULT_EMBEDDING_MODEL)

    def open(self, on_progress: Callable[[Progress], None], cancel: threading.Event) -> CollectionManager:
        """Load the embedding model, downloading it if necessary, and start indexing the collections."""
        with self._open_lock, ExitStack() as stack:
            if self.collections is None:
                path = pull(DEFAULT_EMBEDDING_MODEL, on_progress, cancel)
                embedder = stack.enter_context(closing(ModelEmbedder(path, self._engine)))
                with self._lock:
                    if self._is_closed:
                        raise Cancelled("Parlour is closing.")
                    collections = stack.enter_context(closing(CollectionManager(embedder, lambda _: self.on_changed())))
                    self._embedder, self.collections, self._resources = embedder, collections, stack.pop_all()
                self.on_changed()
            return self.collections

    def evict_chat(self, chat_id: str) -> None:
        """Drop the indexes of a chat's attachments. Cancel its retrieval first."""
        with self._lock:
            finder = self._finders.pop(chat_id, None)
        if finder:
            finder.close()

    def close(self) -> None:
        """Stop indexing, and release the embedding model. Cancel retrievals before, and close the engine after."""
        with self._lock:
            self._is_closed = True
        for chat_id in list(self._finders):
            self.evict_chat(chat_id)
        self._resources.close()

    def _search(
        self,
        inputs: RetrievalInputs,
        plan: _RetrievalPlan,
        on_progress: Callable[[Progress], None],
        cancel: threading.Event,
    ) -> list[Chunk]:
        collections = self.open(on_progress, cancel)
        with self._lock:
            raise_if_cancelled(cancel)
            assert self._embedder
            finder = self._finders.setdefault(inputs.chat_id, ChunkRetriever(self._embedder))
        return finder.retrieve(
            inputs.query, plan.sources, collections.get_indexes(plan.collections), on_progress, cancel
        )


async def _run_in_background[Result](work: Callable[[], Result]) -> Result:
    return await await_future(run_in_daemon_thread(work, "parlour-retrieval"))


def _plan_retrieval(inputs: RetrievalInputs, model: ModelInfo) -> _RetrievalPlan:
    existing = list_collection_directories()
    collections = [directory for directory in inputs.collections if directory in existing]
    documents = {attachment.key: to_document(attachment, text) for attachment, text in inputs.attachments.items()}
    earlier = [to_document(attachment, text) for attachment, text in inputs.earlier_attachments.items()]
    earlier = [document for document in dict.fromkeys(earlier) if document not in documents.values()]
    plan = plan_sources(
        inputs.query,
        list(documents.values()),
        model.context_length,
        model.count_tokens,
        has_collections=bool(collections or earlier),
    )
    searched_keys = tuple(key for key, document in documents.items() if document in plan.searched)
    return _RetrievalPlan(replace(plan, searched=(*plan.searched, *earlier)), searched_keys, plan.warnings, collections)


def _describe_searches(
    earlier_attachments: Iterable[Attachment], collections: Sequence[Path], statuses: Sequence[CollectionStatus]
) -> list[str]:
    """Return a line for each earlier attachment and each collection, saying whether it was searched."""
    names = dict.fromkeys(Path(attachment.path).name for attachment in earlier_attachments)
    lines = [f"{name} was searched again." for name in names]
    by_directory = {status.directory: status for status in statuses}
    for directory in collections:
        name = directory.name
        if (status := by_directory.get(directory)) is None:
            lines.append(f"{name} is no longer a collection, so it was not searched.")
        elif status.progress or status.error:
            lines.append(f"The collection {name} was searched as far as it is indexed. {status.error}".strip())
        else:
            failures = f" {format_quantity(len(status.failures), 'file')} in it could not be read in full."
            lines.append(f"The collection {name} was searched.{failures if status.failures else ''}")
    return lines
