"""Hybrid search: ranks chunks by keywords and by vectors, and merges the lists by reciprocal rank fusion."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from parlour.documents.embedder import Embedder
from parlour.documents.index import Index
from parlour.documents.keywords import build_query_terms
from parlour.documents.records import Chunk

MAX_QUERY_CHARACTERS = 4000

_CANDIDATE_COUNT = 50
# A chunk scores 1 / (this + rank) in each list. It is small, so that one list's best beats what is middling in both.
_RANK_OFFSET = 5


def search_chunks(
    query: str, indexes: Sequence[Index], embedder: Embedder, count: int = 5, cancel: threading.Event | None = None
) -> list[Chunk]:
    """The best chunks of all the indexes, best first. Of a very long query, the two ends are used."""
    if len(query) > MAX_QUERY_CHARACTERS:
        query = f"{query[: MAX_QUERY_CHARACTERS // 2]} {query[-MAX_QUERY_CHARACTERS // 2 :]}"
    if not query.strip() or not indexes:
        return []
    terms = build_query_terms(query)
    vector = embedder.embed([query], False, cancel)[0]
    depth = max(count, _CANDIDATE_COUNT)
    rankings = (
        [hit for index in indexes for hit in index.search_keywords(terms, depth)],
        [hit for index in indexes for hit in index.search_vectors(vector, depth)],
    )
    scores: dict[Chunk, float] = defaultdict(float)
    for hits in rankings:
        ranked = dict.fromkeys(chunk for _, chunk in sorted(hits, key=lambda hit: -hit[0]))
        for rank, chunk in enumerate(ranked):
            scores[chunk] += _RANK_OFFSET / (_RANK_OFFSET + rank) / len(rankings)
    best = sorted(scores, key=lambda chunk: -scores[chunk])[:count]
    return [replace(chunk, score=scores[chunk]) for chunk in best]
