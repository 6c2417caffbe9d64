"""Turns a reply's citations, such as [2], into links."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from parlour.documents.prompting import CITATION
from parlour.ui.markdown.blocks import Block, BlockKind, Span, Spans, Style

# The parser drops such a link if a model writes it, so each one comes from here.
_SCHEME = "source:"


def parse_citation_link(link: str) -> int | None:
    """The source that a link stands for, if any."""
    return int(link.removeprefix(_SCHEME)) if link.startswith(_SCHEME) else None


class CitationLinker:
    """For one text that grows, and `count` sources."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._cache: list[tuple[Block, Block]] = []

    def link_blocks(self, blocks: list[Block]) -> list[Block]:
        """Return the blocks with their links. Blocks from the previous call are not processed again."""
        done = self._cache
        self._cache = [
            done[index] if index < len(done) and done[index][0] is block else (block, self._link_block(block))
            for index, block in enumerate(blocks)
        ]
        return [linked for _, linked in self._cache]

    def _link_block(self, block: Block) -> Block:
        if block.kind is BlockKind.CODE_LINE:
            return block
        cells = tuple(replace(cell, spans=self._link_spans(cell.spans)) for cell in block.cells)
        return replace(block, spans=self._link_spans(block.spans), cells=cells)

    def _link_spans(self, spans: Spans) -> Spans:
        return tuple(piece for span in spans for piece in self._split_span(span) if piece.text)

    def _split_span(self, span: Span) -> Iterator[Span]:
        end = 0
        is_prose = not (span.link or span.style & (Style.CODE | Style.FORMULA))
        for citation in CITATION.finditer(span.text) if is_prose else ():
            # The brackets are part of the link, since a digit alone is hard to hit.
            for found in re.finditer(r"\[?(\d+)\]?", citation[0]):
                if 1 <= int(found[1]) <= self.count:
                    yield Span(span.text[end : citation.start() + found.start()], span.style)
                    yield Span(found[0], span.style, f"{_SCHEME}{int(found[1])}")
                    end = citation.start() + found.end()
        yield replace(span, text=span.text[end:])
