"""Parses the Markdown inside a paragraph, a heading or a cell into spans."""

import re
from collections.abc import Iterator

from markdown_it.token import Token

from parlour.ui.markdown.blocks import Span, Spans, Style, split_segments
from parlour.ui.markdown.syntax import INLINE_PARSER

SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_BARE_LINK = re.compile(r"""(https?://(?:[!#-'*-;=?-~]|\([\w-]*\)){1,2000}(?<![.,:;!?'*]))""")
_OPENED_STYLES = {"strong_open": Style.BOLD, "em_open": Style.ITALIC, "s_open": Style.STRIKETHROUGH}
_LITERAL_STYLES = {
    "text": Style.PLAIN,
    "text_special": Style.PLAIN,
    "code_inline": Style.CODE,
    "formula": Style.FORMULA,
    "display_formula": Style.FORMULA | Style.DISPLAY,
}


class InlineParser:
    """For one growing text. A segment from the previous pass is not parsed again."""

    def __init__(self) -> None:
        self._previous: dict[str, Spans] = {}
        self._current: dict[str, Spans] = {}

    def begin_pass(self) -> None:
        """Evict the segments that the previous pass did not use."""
        self._previous, self._current = self._current, {}

    def parse_segment(self, source: str) -> Spans:
        """Parse one segment from `split_segments`."""
        if source not in self._current:
            self._current[source] = self._previous.get(source) or _parse(source)
        return self._current[source]

    def parse_text(self, source: str) -> Spans:
        """The spans of a text of any length."""
        return tuple(span for segment, _ in split_segments(source) for span in self.parse_segment(segment))


def _parse(source: str) -> Spans:
    return tuple(_build_spans(INLINE_PARSER.parseInline(source)[0], Style.PLAIN, None))


def _build_spans(parent: Token, style: Style, link: str | None) -> Iterator[Span]:
    outside = []
    for token in parent.children or ():
        if token.nesting > 0:
            outside.append((style, link))
            style |= _OPENED_STYLES.get(token.type, Style.PLAIN)
            link = _get_safe_link(token, "href") if token.type == "link_open" else link
        elif token.nesting < 0:
            style, link = outside.pop()
        elif token.type == "image":
            yield from _build_spans(token, style, _get_safe_link(token, "src"))
        elif token.type in ("softbreak", "hardbreak"):
            yield Span("\N{LINE SEPARATOR}")
        elif token.type == "text" and not link:
            parts = enumerate(_BARE_LINK.split(token.content))
            yield from (Span(part, style, part if number % 2 else None) for number, part in parts if part)
        elif token.content:
            yield Span(token.content, style | _LITERAL_STYLES[token.type], link)


def _get_safe_link(token: Token, attribute: str) -> str | None:
    target = str(token.attrs[attribute])
    return target if SAFE_LINK.match(target) else None
