"""Splits a document into chunks that fit the embedding model's context."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from parlour.documents.records import Chunk, Document, Section

MAX_CHUNK_TOKENS = 230
# A tokenizer may read any length of unknown characters as one token.
MAX_CHUNK_CHARACTERS = 2000

# Where to cut, best first: after a sentence or a blank line, after a line, and after a word.
_BREAKS = [re.compile(pattern) for pattern in (r"[.!?]\s+|[。！？]\s*|\n\n+", r"\n+", r"\s+")]


@dataclass(frozen=True)
class _Segment:
    text: str
    token_count: int


def split_document(document: Document, count_tokens: Callable[[str], int], max_tokens: int) -> Iterator[Chunk]:
    """Chunks of up to `max_tokens`, in order. None spans two pages, and those that end inside a paragraph overlap."""
    for section in document.sections:
        for text in _split_section(section, count_tokens, min(max_tokens, MAX_CHUNK_TOKENS)):
            yield Chunk(text, document.path, section.page)


def _split_section(section: Section, count_tokens: Callable[[str], int], limit: int) -> Iterator[str]:
    def measure(text: str) -> int:
        return max(count_tokens(text), -(-len(text) * limit // MAX_CHUNK_CHARACTERS))

    heading = section.heading
    while heading and measure(heading) > limit // 3:
        heading = heading[: len(heading) * 3 // 4]
    token_budget = limit - measure(heading)
    breaks = _BREAKS[1:] if heading else _BREAKS  # a table's rows stay whole
    for index, text in enumerate(
        _pack_segments(_split_segments(section.text, measure, token_budget, breaks), token_budget)
    ):
        if text := text.strip("\n").rstrip():
            yield f"{heading}\n{text}" if heading and index else text


def _split_segments(
    text: str, measure: Callable[[str], int], limit: int, breaks: list[re.Pattern[str]]
) -> Iterator[_Segment]:
    """Yield segments that concatenate to `text`, each split at the best kind of boundary that makes it fit."""
    if breaks:
        cuts = [match.end() for match in breaks[0].finditer(text)]
    else:
        step = max(min(limit // 4, len(text) // 2), 1)
        cuts = list(range(step, len(text), step))
    for start, end in pairwise([0, *cuts, len(text)]):
        part = text[start:end]
        token_count = measure(part) if len(part) <= MAX_CHUNK_CHARACTERS else limit + 1
        if token_count <= limit or len(part) == 1:
            yield _Segment(part, token_count)
        else:
            yield from _split_segments(part, measure, limit, breaks[1:])


def _pack_segments(segments: Iterator[_Segment], limit: int) -> Iterator[str]:
    pending: list[_Segment] = []
    token_count = 0
    for segment in segments:
        if pending and token_count + segment.token_count > limit:
            end, next_start = _choose_boundary(pending, limit, limit - segment.token_count)
            yield "".join(each.text for each in pending[:end])
            del pending[:next_start]
            token_count = sum(each.token_count for each in pending)
        pending.append(segment)
        token_count += segment.token_count
    yield "".join(each.text for each in pending)


def _choose_boundary(pending: list[_Segment], limit: int, max_overlap: int) -> tuple[int, int]:
    """Where this chunk ends and the next starts: at a late paragraph break, or else with an overlap."""
    overlap_start = len(pending)
    overlap = 0
    for index in range(len(pending), 0, -1):
        if overlap > min(limit // 3, max_overlap):
            break
        if pending[index - 1].text.endswith("\n\n"):
            return index, index
        overlap_start = index
        overlap += pending[index - 1].token_count
    return len(pending), overlap_start
