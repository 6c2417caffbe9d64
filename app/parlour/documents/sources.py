"""Decides which attachments go into the prompt whole, and finds chunks in the rest and in collections."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from parlour.documents.embedder import Embedder
from parlour.documents.index import Index
from parlour.documents.indexing import Indexer
from parlour.documents.prompting import INSTRUCTION, format_source
from parlour.documents.records import Chunk, ContextTooSmallError, Document
from parlour.documents.retrieval import search_chunks
from parlour.utils.progress import Progress

MAX_RETRIEVED_CHUNKS = 5

# The rest of the context is for the system prompt, earlier turns and the reply.
_CONTEXT_FRACTION = 0.6
_SEARCH_TOKENS = 1200
_MAX_CHARACTERS_PER_TOKEN = 32
_COUNT_BATCH_CHARACTERS = 2**20
_MAX_CACHED_INDEXES = 16


@dataclass(frozen=True)
class SourcePlan:
    """Which attachments are included and which are searched, and the chat model's tokens that are left for chunks."""

    included: tuple[Document, ...]
    searched: tuple[Document, ...]
    token_budget: int
    count_tokens: Callable[[str], int]

    @property
    def included_chunks(self) -> list[Chunk]:
        """One for each page, so that a citation names it. With nothing to search, these are all the sources."""
        return [source for document in self.included for source in _split_pages(document)]

    @property
    def warnings(self) -> list[str]:
        """For the chat to show: what happened to each attachment."""
        outcomes = (
            (self.included, "is included whole."),
            (self.searched, "is too long to include whole, so it was searched."),
        )
        return [
            f"{document.path.name} {outcome} {document.warning}".rstrip()
            for documents, outcome in outcomes
            for document in documents
        ]


def plan_sources(
    question: str,
    attachments: Sequence[Document],
    context_length: int,
    count_tokens: Callable[[str], int],
    *,
    has_collections: bool = False,
) -> SourcePlan:
    """Include the shortest attachments whole while they fit. This needs no embedding model."""
    token_budget = int(context_length * _CONTEXT_FRACTION) - count_tokens(f"{INSTRUCTION}\n\n{question}")
    token_counts = {document: _count_document_tokens(document, token_budget, count_tokens) for document in attachments}
    needs_search = has_collections or sum(token_counts.values()) > token_budget
    reserved = min(_SEARCH_TOKENS, max(token_budget, 0) // 2) if needs_search else 0
    fitting = set()
    for document in sorted(token_counts, key=token_counts.__getitem__):
        if token_counts[document] <= token_budget - reserved:
            fitting.add(document)
            token_budget -= token_counts[document]
    included = tuple(document for document in token_counts if document in fitting)
    return SourcePlan(
        included, tuple(document for document in token_counts if document not in fitting), token_budget, count_tokens
    )


class ChunkRetriever:
    """Indexes long attachments in memory, and caches the latest indexes. Nothing is written to disk."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._lock = threading.Lock()
        self._indexes: dict[Document, Index] = {}

    def retrieve(
        self,
        question: str,
        plan: SourcePlan,
        collections: Sequence[Index] = (),
        on_progress: Callable[[Progress], None] = lambda _: None,
        cancel: threading.Event | None = None,
    ) -> list[Chunk]:
        """Return the included attachments, and then the best chunks that fit. It blocks."""
        with self._lock:
            indexer = Indexer(self._embedder, on_progress, cancel)
            indexes = [self._get_index(document, indexer) for document in plan.searched]
            while len(self._indexes) > max(_MAX_CACHED_INDEXES, len(indexes)):
                self._indexes.pop(next(iter(self._indexes))).close()
            # A file that is sent without a question is looked through for what its name says.
            query = question.strip() or " ".join(document.path.stem for document in plan.searched)
            found = search_chunks(query, [*indexes, *collections], self._embedder, MAX_RETRIEVED_CHUNKS, cancel)
        sources, token_budget, selected = plan.included_chunks, plan.token_budget, []
        for chunk in found:
            token_count = plan.count_tokens(format_source(len(sources) + len(found), chunk) + "\n\n")
            if token_count <= token_budget:
                selected.append(chunk)
                token_budget -= token_count
        if found and not selected:
            raise ContextTooSmallError(
                "The context has no room for passages from the documents. "
                "Shorten the message, or load the model with a longer context."
            )
        return [*sources, *selected]

    def close(self) -> None:
        """Drop the indexes."""
        with self._lock:
            while self._indexes:
                self._indexes.popitem()[1].close()

    def _get_index(self, document: Document, indexer: Indexer) -> Index:
        index = self._indexes.pop(document) if document in self._indexes else Index()
        self._indexes[document] = index  # the last is the latest used
        if not any(stamp is not None for stamp in index.get_file_versions().values()):
            indexer.add_document(index, document)
        return index


def _split_pages(document: Document) -> list[Chunk]:
    return [Chunk(section.text, document.path, section.page) for section in document.sections]


def _count_document_tokens(document: Document, token_budget: int, count_tokens: Callable[[str], int]) -> int:
    """Count the tokens of `document` as sources, or return just over `token_budget` if it clearly exceeds that."""
    if sum(len(section.text) for section in document.sections) > token_budget * _MAX_CHARACTERS_PER_TOKEN:
        return max(token_budget, 0) + 1
    text = "".join(format_source(number, page) + "\n\n" for number, page in enumerate(_split_pages(document), 1))
    starts = range(0, len(text), _COUNT_BATCH_CHARACTERS)
    return sum(count_tokens(text[start : start + _COUNT_BATCH_CHARACTERS]) for start in starts)
