"""Writes a table as text, the same whether it came from CSV, a spreadsheet or Word."""

from collections.abc import Iterable

from parlour.documents.records import Section, check_length

_TITLE_ROWS = 10
_HEADING_CHARACTERS = 200


def format_row(cells: Iterable[str]) -> str:
    """One line, with commas between the cells and quotation marks around any that holds one."""
    texts = (" ".join(cell.split()) for cell in cells)
    return ", ".join(f'"{text}"' if "," in text else text for text in texts).rstrip(", ")


def build_table_section(rows: Iterable[Iterable[str]], title: str = "") -> Section:
    """The rows that are not blank. The heading is the widest near the top, since a title may precede it."""
    lines, characters = [], 0
    for line in filter(None, map(format_row, rows)):
        lines.append(line)
        characters += len(line)
        check_length(characters)
    if not lines:
        return Section("")
    columns = max(lines[:_TITLE_ROWS], key=lambda line: line.count(", "))
    return Section("\n".join([title, *lines]).lstrip(), heading=f"{title}\n{columns}".lstrip()[:_HEADING_CHARACTERS])
