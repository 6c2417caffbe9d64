"""Reads Word documents and Excel workbooks."""

import datetime
import io
from collections.abc import Iterator
from contextlib import closing
from typing import Any

lazy import docx
lazy import openpyxl
lazy from docx.oxml.parser import parse_xml

from parlour.documents.loaders.tables import build_table_section, format_row
from parlour.documents.records import Section, UnreadableDocumentError

_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
# A second copy of a text box for old programs, and the place that tracked text was moved from.
_DUPLICATE_TAGS = ("{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback", f"{_WORD}moveFrom")
_SIDE_PARTS = ("/header", "/footer", "/footnotes", "/endnotes", "/comments")


def read_docx(data: bytes) -> Iterator[Section]:
    """The body with its tables and text boxes, then headers, footers, notes and comments."""
    document = docx.Document(_open_package(data))
    side_parts = [link.target_part for link in document.part.rels.values() if link.reltype.endswith(_SIDE_PARTS)]
    roots: list[Any] = [document.element, *(parse_xml(part.blob) for part in side_parts)]
    for root in roots:
        for repeat in list(root.iter(*_DUPLICATE_TAGS)):
            repeat.getparent().remove(repeat)
    yield Section("\n\n".join(text for root in roots for text in _iterate_blocks(root) if text.strip()))


def read_xlsx(data: bytes) -> Iterator[Section]:
    """A section for each sheet, with the values that its formulas last had."""
    with closing(openpyxl.load_workbook(_open_package(data), read_only=True, data_only=True)) as workbook:
        sheet: Any
        for sheet in workbook.worksheets:
            sheet.reset_dimensions()  # some programs state a size that would cut the sheet short
            rows = (map(_format_cell, row) for row in sheet.iter_rows(values_only=True))
            yield build_table_section(rows, f"Sheet: {sheet.title}")


def _open_package(data: bytes) -> io.BytesIO:
    if data.startswith(_COMPOUND_FILE):
        raise UnreadableDocumentError(
            "It is encrypted, or in Office's old format. Save a copy in the new one, without a password."
        )
    return io.BytesIO(data)


def _iterate_blocks(parent: Any) -> Iterator[str]:
    """Paragraphs and tables at any depth. The library's own lists leave out content controls and tracked additions."""
    for element in _find_outermost(parent, "p", "tbl"):
        if element.tag == f"{_WORD}p":
            runs = list(_find_outermost(element, "r"))
            yield "".join(run.text for run in runs)
            yield from (text for run in runs for text in _iterate_blocks(run))
        else:
            rows = (_find_outermost(row, "tc") for row in _find_outermost(element, "tr"))
            yield "\n".join(format_row(" ".join(_iterate_blocks(cell)) for cell in cells) for cells in rows)


def _find_outermost(parent: Any, *names: str) -> Iterator[Any]:
    for child in parent.iterchildren("*"):
        if child.tag.removeprefix(_WORD) in names:
            yield child
        else:
            yield from _find_outermost(child, *names)


def _format_cell(value: object) -> str:
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, float):
        return f"{value:.15g}"  # as Excel shows it, without the noise of binary fractions
    return "" if value is None else str(value)
