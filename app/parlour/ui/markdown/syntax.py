"""The Markdown dialect that models write: CommonMark with tables, strikethrough and LaTeX."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

MAX_FORMULA_CHARACTERS = 2000
_LENGTH_QUANTIFIER = f"{{1,{MAX_FORMULA_CHARACTERS}}}?"
# Dollars are maths only if they hug their content and no letter or digit touches them, which leaves prices alone.
_FORMULA = re.compile(
    rf"\\\((?P<round>(?:(?!\\\().){_LENGTH_QUANTIFIER})\\\)|\\\[(?P<square>(?:(?!(?<!\\)\\\[).){_LENGTH_QUANTIFIER})\\\]"
    rf"|\$\$(?P<double>[^$]{_LENGTH_QUANTIFIER})\$\$|(?<![A-Za-z0-9$])\$(?!\s)(?P<single>[^$`\n]{_LENGTH_QUANTIFIER})(?<![\s\\(])\$(?![A-Za-z0-9])",
    re.DOTALL,
)
_PRODUCT = re.compile(r"(?<=[A-Za-z0-9)])\*(?=[A-Za-z0-9(])|(?<=[0-9])\*\*(?=[0-9])")
_CLOSERS = {"$$": "$$", "\\[": "\\]"}


def _parse_formula(state: StateInline, silent: bool) -> bool:
    match = _FORMULA.match(state.src, state.pos, state.posMax)
    if not match:
        return False
    if not silent:
        kind = "display_formula" if match.lastgroup in ("square", "double") else "formula"
        state.push(kind, "", 0).content = match[match.lastgroup or 0].strip()
    state.pos = match.end()
    return True


def _parse_product(state: StateInline, silent: bool) -> bool:
    """The asterisks of `2*3*4` are not emphasis."""
    match = _PRODUCT.match(state.src, state.pos, state.posMax)
    if not match:
        return False
    if not silent:
        state.pending += match[0]
    state.pos = match.end()
    return True


def _parse_formula_block(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """A displayed formula over several lines, which could otherwise be taken for lists and headings."""

    def line(number: int) -> str:
        return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]]

    opening = line(first)
    closer = _CLOSERS.get(opening[:2])
    if closer is None or closer in opening[2:] or "$" in opening[2:] or state.is_code_block(first):
        return False
    # Inside a paragraph, a lone `$$` may be closing a formula that began in the middle of a line.
    if silent:
        return closer != "$$" or not state.src.count("$$", state.bMarks[state.line], state.bMarks[first]) % 2
    last = first
    while last + 1 < end and not state.isEmpty(last + 1) and state.sCount[last + 1] >= state.blkIndent:
        last += 1
        if closer in line(last):
            break
    state.line = last + 1
    state.push("paragraph_open", "p", 1).map = [first, state.line]
    inline = state.push("inline", "", 0)
    inline.content, inline.children = "\n".join(map(line, range(first, state.line))), []
    state.push("paragraph_close", "p", -1)
    return True


_OPTIONS = {"html": False, "maxNesting": 20}
# A reference definition could change text far above it, which a streamed reply has already settled.
BLOCK_PARSER = MarkdownIt("js-default", _OPTIONS).disable(["reference", "inline"])
BLOCK_PARSER.block.ruler.before("table", "formula_lines", _parse_formula_block, {"alt": ["paragraph", "blockquote"]})
INLINE_PARSER = MarkdownIt("js-default", _OPTIONS)
INLINE_PARSER.inline.ruler.before("escape", "formula", _parse_formula)
INLINE_PARSER.inline.ruler.before("emphasis", "product", _parse_product)
