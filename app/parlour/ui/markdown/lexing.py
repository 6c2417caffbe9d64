"""Lexes code for syntax highlighting."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import lru_cache

lazy from pygments.lexer import Lexer
lazy from pygments.lexers import get_lexer_by_alias
lazy from pygments.util import ClassNotFound

from parlour.utils.tasks import SerialWorker

_LEXER_WORKER = SerialWorker("lexers")
_MAX_LINE_LENGTH = 1000
# The start of a Pygments token type's name, and the theme's colour for it. The first that fits is used.
_COLOURS = {
    "Token.Comment.Preproc": "code_keyword",
    "Token.Comment": "code_comment",
    "Token.Keyword": "code_keyword",
    "Token.Operator.Word": "code_keyword",
    "Token.Literal.String": "code_string",
    "Token.Literal.Number": "code_number",
    "Token.Name.Function": "code_name",
    "Token.Name.Class": "code_name",
    "Token.Name.Builtin": "code_name",
    "Token.Name.Decorator": "code_name",
    "Token.Name.Tag": "code_name",
    "Token.Name.Attribute": "code_number",
    "Token.Generic.Inserted": "code_string",
    "Token.Generic.Deleted": "danger",
}


@dataclass(frozen=True)
class LexedLine:
    """One line's colours, as start, length and the name of a theme colour. Positions count UTF-16 units, like Qt."""

    colours: list[tuple[int, int, str]]
    ends_at_top_level: bool
    """No string or comment runs on into the next line, so lexing could begin there."""


@lru_cache(maxsize=64)
def get_lexer(language: str) -> Future[Lexer | None]:
    """A language's lexer, if it has one. It is made on another thread, since that takes longer than a frame."""
    return _LEXER_WORKER.submit(_load_lexer, language)


def lex_lines(lexer: Lexer | None, lines: Sequence[str]) -> Iterator[LexedLine]:
    """Yield each line as it is reached."""
    if lexer is None:
        return
    code = "".join((line if len(line) <= _MAX_LINE_LENGTH else "") + "\n" for line in lines)
    colours: list[tuple[int, int, str]] = []
    position = 0
    for kind, text in lexer.get_tokens(code):
        name = str(kind)
        colour = _get_token_colour(name)
        for number, piece in enumerate(text.split("\n")):
            if number:
                yield LexedLine(colours, colour != "code_string" and name != "Token.Comment.Multiline")
                colours, position = [], 0
            length = len(piece.encode("utf-16-le")) // 2
            if colour and length:
                colours.append((position, length, colour))
            position += length


@lru_cache(maxsize=256)
def _get_token_colour(kind: str) -> str | None:
    return next((colour for start, colour in _COLOURS.items() if kind.startswith(start)), None)


def _load_lexer(language: str) -> Lexer | None:
    try:
        lexer: Lexer = get_lexer_by_alias(language, stripnl=False, startinline=True)
    except ClassNotFound:
        return None
    return lexer
