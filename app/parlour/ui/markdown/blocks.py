"""A message as a flat list of blocks to draw."""

from collections.abc import Iterator
from enum import Enum, Flag, auto

from msgspec import Struct
from msgspec.structs import replace

MAX_SEGMENT_CHARACTERS = 4000
"""In characters. Qt lays a paragraph out whole at each change, so a longer one is drawn as several."""


class Style(Flag):
    """A span's character style. The text of a FORMULA is LaTeX."""

    PLAIN = 0
    BOLD = auto()
    ITALIC = auto()
    STRIKETHROUGH = auto()
    CODE = auto()
    FORMULA = auto()
    DISPLAY = auto()


class Span(Struct, frozen=True):
    """A run of text in one style."""

    text: str
    style: Style = Style.PLAIN
    link: str | None = None


class BlockKind(Enum):
    """The type of a block. Code and tables have one block per line, so that they grow without being redrawn."""

    PARAGRAPH = auto()
    PLAIN_LINE = auto()
    HEADING = auto()
    CODE_HEAD = auto()
    CODE_LINE = auto()
    RULE = auto()
    TABLE_HEAD = auto()
    TABLE_ROW = auto()


type Spans = tuple[Span, ...]


class Cell(Struct, frozen=True):
    """Part of a table's row."""

    spans: Spans
    alignment: str


class Block(Struct, frozen=True):
    """A paragraph-sized part of a message, and how deep it sits in lists and quotations."""

    kind: BlockKind = BlockKind.PARAGRAPH
    spans: Spans = ()
    heading_level: int = 0
    list_depth: int = 0
    quote_depth: int = 0
    marker: str = ""
    language: str = ""
    cells: tuple[Cell, ...] = ()
    continues: bool = False
    """It is the rest of a line that was too long for one block."""


def split_segments(text: str) -> Iterator[tuple[str, bool]]:
    """Split `text` at line ends, or else at spaces. Yields each segment, and whether it continues a line.

    The boundaries stay fixed as the text grows.
    """
    start, continues = 0, False
    while len(text) - start > MAX_SEGMENT_CHARACTERS:
        earliest, latest = start + MAX_SEGMENT_CHARACTERS // 2, start + MAX_SEGMENT_CHARACTERS
        end = text.rfind("\n", earliest, latest) + 1 or text.rfind(" ", earliest, latest) + 1 or latest
        yield text[start:end].removesuffix("\n"), continues
        start, continues = end, text[end - 1] != "\n"
    yield text[start:], continues


def build_line_blocks(text: str, template: Block) -> Iterator[Block]:
    """Yield a block for each line of `text`, with the other fields of `template`."""
    for line in text.split("\n"):
        for segment, continues in split_segments(line):
            yield replace(template, spans=(Span(segment),), continues=continues)


class PlainTextParser:
    """Splits plain text into blocks, reusing those of a prefix that it has seen."""

    def __init__(self) -> None:
        self._stable_text = ""
        self._stable_blocks: list[Block] = []
        self.unstable_length = 0
        """How many characters the next call has to parse again."""

    def parse(self, text: str) -> list[Block]:
        """The blocks of the whole text so far."""
        if not text.startswith(self._stable_text):
            self._stable_text, self._stable_blocks = "", []
        end, template = text.rfind("\n") + 1, Block(BlockKind.PLAIN_LINE)
        if lines := text[len(self._stable_text) : end]:
            self._stable_blocks += build_line_blocks(lines.replace("\r\n", "\n")[:-1], template)
        self._stable_text, self.unstable_length = text[:end], len(text) - end
        return [*self._stable_blocks, *build_line_blocks(text[end:], template)]
