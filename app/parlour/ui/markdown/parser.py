"""Parses untrusted Markdown into blocks. Of a growing text, only the end is parsed again."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from markdown_it.tree import SyntaxTreeNode
from msgspec.structs import replace

from parlour.ui.markdown.blocks import Block, BlockKind, Cell, Span, Spans, Style, build_line_blocks, split_segments
from parlour.ui.markdown.inlines import InlineParser
from parlour.ui.markdown.syntax import BLOCK_PARSER

_BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)
_LISTS = ("bullet_list", "ordered_list")
_BULLETS = "•◦"
_TASKS = {"[ ] ": "\N{BALLOT BOX}", "[x] ": "\N{BALLOT BOX WITH CHECK}\N{VARIATION SELECTOR-15}"}
_UNSTABLE_LINES = 2
_HEAD_LINES = {"fence": 1, "table": 2}
_BODY_KINDS = (BlockKind.CODE_LINE, BlockKind.TABLE_ROW)


@dataclass(frozen=True)
class _Part:
    """A top-level node or list item. The text from its first line on can be parsed by itself."""

    node: SyntaxTreeNode
    blocks: list[Block]
    number: int | None = None


class MarkdownParser:
    """Parses a text that usually only grows."""

    def __init__(self) -> None:
        self._inline_parser = InlineParser()
        self.unstable_length = 0
        """How many characters the next call has to parse again."""
        self._reset()

    def parse(self, text: str) -> list[Block]:
        """The blocks of the whole text so far."""
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if not text.startswith(self._stable_text):
            self._reset()
        lines = [*self._lead, *text[len(self._stable_text) :].split("\n")]
        self._inline_parser.begin_pass()
        nodes = SyntaxTreeNode(BLOCK_PARSER.parse("\n".join(lines))).children
        parts = list(_parse_parts(nodes, self._inline_parser, self._first_number))
        blocks = [block for part in parts for block in part.blocks]
        whole = self._stable_blocks + blocks[self._lead_blocks :]
        if parts and not self._commit_body(lines, parts[-1], blocks) and len(parts) > 2:
            # The last part may yet join the one before it, as "2" does once it becomes "2.".
            unstable_count = len(parts[-2].blocks) + len(parts[-1].blocks)
            self._commit(lines[: _get_first_line(parts[-2].node)], blocks[:-unstable_count], parts[-2].number)
        self.unstable_length = len(text) - len(self._stable_text)
        return whole

    def _reset(self) -> None:
        self._stable_text = ""
        self._stable_blocks: list[Block] = []
        self._first_number: int | None = None
        self._lead: list[str] = []
        """Finalized lines that are parsed again because they open the code block or table that the rest continues."""
        self._lead_blocks = 0

    def _commit(self, lines: list[str], blocks: list[Block], first_number: int | None) -> None:
        self._stable_text += "".join(line + "\n" for line in lines[len(self._lead) :])
        self._stable_blocks += blocks[self._lead_blocks :]
        self._first_number, self._lead, self._lead_blocks = first_number, [], 0

    def _commit_body(self, lines: list[str], part: _Part, blocks: list[Block]) -> bool:
        """If the text ends in a code block or a table, commit all but its last lines."""
        node = part.node
        while node.type not in _HEAD_LINES and node.children:
            node = node.children[-1]
        body = next((count for count, block in enumerate(reversed(part.blocks)) if block.kind not in _BODY_KINDS), 0)
        starts = [index for index in range(-body, 0) if not blocks[index].continues]
        if node.type not in _HEAD_LINES or len(starts) <= _UNSTABLE_LINES:
            return False
        body_start = _get_first_line(node) + _HEAD_LINES[node.type]
        self._commit(
            lines[: body_start + len(starts) - _UNSTABLE_LINES], blocks[: starts[-_UNSTABLE_LINES]], part.number
        )
        self._lead, self._lead_blocks = lines[_get_first_line(part.node) : body_start], len(part.blocks) - body
        return True


def _get_first_line(node: SyntaxTreeNode) -> int:
    assert node.map
    return node.map[0]


def _parse_parts(nodes: list[SyntaxTreeNode], inline_parser: InlineParser, first_number: int | None) -> Iterator[_Part]:
    for node in nodes:
        if node.type in _LISTS:
            yield from _parse_items(node, inline_parser, Block(), first_number)
        else:
            yield _Part(node, list(_flatten([node], inline_parser, Block())))
        first_number = None


def _parse_items(
    node: SyntaxTreeNode, inline_parser: InlineParser, template: Block, first_number: int | None = None
) -> Iterator[_Part]:
    bullet = _BULLETS[template.list_depth % len(_BULLETS)]
    template = replace(template, list_depth=template.list_depth + 1)
    start = int(node.attrs.get("start", 1)) if first_number is None else first_number
    for number, item in enumerate(node.children, start):
        blocks = list(_flatten(item.children, inline_parser, template))
        if not blocks or blocks[0].kind not in (BlockKind.PARAGRAPH, BlockKind.HEADING) or blocks[0].marker:
            blocks.insert(0, template)
        is_ordered = node.type == "ordered_list"
        blocks[0] = replace(blocks[0], marker=f"{number}.") if is_ordered else _add_bullet(blocks[0], bullet)
        yield _Part(item, blocks, number)


def _add_bullet(block: Block, bullet: str) -> Block:
    """A task item has a check box instead of `bullet`."""
    first, *rest = block.spans or (Span(""),)
    if first.style is Style.PLAIN and (box := _TASKS.get(first.text[:4].lower())):
        return replace(block, marker=box, spans=(replace(first, text=first.text[4:]), *rest))
    return replace(block, marker=bullet)


def _flatten(nodes: list[SyntaxTreeNode], inline_parser: InlineParser, template: Block) -> Iterator[Block]:
    for node in nodes:
        match node.type:
            case "paragraph":
                for number, (segment, continues) in enumerate(split_segments(_get_source(node))):
                    first, *rest = _split_paragraphs(inline_parser.parse_segment(segment), template)
                    yield replace(first, kind=BlockKind.PLAIN_LINE, continues=continues) if number else first
                    yield from rest
            case "heading":
                spans = inline_parser.parse_text(_get_source(node))
                yield replace(template, kind=BlockKind.HEADING, spans=spans, heading_level=int(node.tag[1]))
            case "fence" | "code_block":
                yield replace(template, kind=BlockKind.CODE_HEAD, language="".join(node.info.split()[:1]))
                if node.content:
                    yield from build_line_blocks(
                        node.content.removesuffix("\n"), replace(template, kind=BlockKind.CODE_LINE)
                    )
            case "hr":
                yield replace(template, kind=BlockKind.RULE)
            case "blockquote":
                inside = replace(template, quote_depth=template.quote_depth + 1)
                yield from list(_flatten(node.children, inline_parser, inside)) or [inside]
            case "bullet_list" | "ordered_list":
                yield from (block for item in _parse_items(node, inline_parser, template) for block in item.blocks)
            case "table":
                for number, row in enumerate(row for section in node.children for row in section.children):
                    cells = tuple(
                        Cell(
                            _replace_html_breaks(inline_parser.parse_text(_get_source(cell))),
                            str(cell.attrs.get("style", "")).removeprefix("text-align:"),
                        )
                        for cell in row.children
                    )
                    yield replace(template, kind=BlockKind.TABLE_ROW if number else BlockKind.TABLE_HEAD, cells=cells)


def _split_paragraphs(spans: Spans, template: Block) -> Iterator[Block]:
    """A displayed formula gets a block of its own."""
    runs: list[list[Span]] = [[]]
    for span in spans:
        if Style.DISPLAY in span.style:
            runs += [[span], []]
        elif runs[-1] or not span.text.isspace():
            runs[-1].append(span)
    for run in [run for run in runs if run] or [[]]:
        yield replace(template, spans=tuple(run[:-1] if run and run[-1].text.isspace() else run))


def _replace_html_breaks(spans: Spans) -> Spans:
    """A table's cell has no other way to break a line than HTML's."""
    return tuple(
        span if Style.CODE in span.style else replace(span, text=_BREAK.sub("\N{LINE SEPARATOR}", span.text))
        for span in spans
    )


def _get_source(node: SyntaxTreeNode) -> str:
    return node.children[0].content
