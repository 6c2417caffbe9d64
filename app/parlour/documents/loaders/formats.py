"""Turns a file into text. This runs in the reader's own process, and loads each library when it is first needed."""

import csv
import io
import re
import stat
import unicodedata
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

lazy import chardet
lazy import clevercsv
lazy import html_text
lazy import lxml.html
lazy import pypdfium2  # type: ignore[import-untyped]

from parlour.documents.loaders.office import read_docx, read_xlsx
from parlour.documents.loaders.tables import build_table_section
from parlour.documents.records import MAX_CHARACTERS, Document, Section, UnreadableDocumentError, check_length

MAX_FILE_BYTES = 256 * 2**20

_SEPARATORS = [",", ";", "\t", "|"]
_SNIFFED_CHARACTERS = 20_000
# Below this, the detector has seen too few letters to tell.
_MIN_ENCODING_CONFIDENCE = 0.2
_ANSI_COLOUR = "\x1b\\[[0-9;]{0,40}[mK]"
# A log's colours, control characters, and the marks of optional hyphens.
_NOT_TEXT = re.compile(f"{_ANSI_COLOUR}|[\0-\x08\x0e-\x1f\x7f\xad\ud800-\udfff\ufeff\ufffe\uffff]")
_HTML_ENDS = re.compile("</(body|html)>", re.IGNORECASE)
_UNSUPPORTED_FORMAT = "Parlour cannot read this kind of file. It reads PDF, docx, xlsx, CSV, HTML and text."
# Rejected without being read. Any other file that is not text is rejected after.
_UNSUPPORTED_EXTENSIONS = re.compile(
    r"\.(jpe?g|png|gif|webp|heic|tiff?|mp[34]|m4a|wav|mov|mkv|zip|gz|doc|xls|pptx?|od[pst]|rtf)"
)


def read_document(path: Path) -> Document:
    """Read a file by its extension, and as text if that is unknown. Raises `UnreadableDocumentError`."""
    extension = path.suffix.lower()
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableDocumentError("It is not an ordinary file.")
        if _UNSUPPORTED_EXTENSIONS.fullmatch(extension):
            raise UnreadableDocumentError(_UNSUPPORTED_FORMAT)
        if status.st_size > MAX_FILE_BYTES:
            raise UnreadableDocumentError(f"It is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB.")
        data = path.read_bytes()
    except OSError as error:
        raise UnreadableDocumentError(f"It cannot be opened: {error.strerror}.") from error
    if not data:
        raise UnreadableDocumentError("It is empty.")
    try:
        with warnings.catch_warnings(action="ignore"):
            if extension in _BINARY_READERS:
                return _build_document(path, _BINARY_READERS[extension](data))
            text, warning = _decode_text(data)
            return _build_document(path, _TEXT_READERS.get(extension, _read_text)(text), warning)
    except UnreadableDocumentError:
        raise
    except Exception as error:  # the libraries raise errors of every class for a corrupt file
        cause = " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
        raise UnreadableDocumentError(
            f"It is damaged, or is not the kind of file that its name says: {cause}."
        ) from error


def _build_document(path: Path, sections: Iterator[Section], warning: str = "") -> Document:
    """A blank section with a page number stands for a page of images."""
    kept, image_pages, characters = [], [], 0
    for section in sections:
        characters += len(section.text)
        check_length(characters)
        if text := _normalize_text(section.text):
            kept.append(replace(section, text=text, heading=_normalize_text(section.heading)))
        elif section.page:
            image_pages.append(section.page)
    if not kept:
        raise UnreadableDocumentError(
            "It has no text, only images. Run it through OCR first." if image_pages else "It has no text."
        )
    if image_pages:
        warning = f"These pages have no text, only images: {_format_page_ranges(image_pages)}."
    return Document(path, tuple(kept), warning)


def _normalize_text(text: str) -> str:
    lines = _NOT_TEXT.sub("", unicodedata.normalize("NFC", text)).splitlines()
    return "\n".join(line.rstrip() for line in lines).strip("\n")


def _format_page_ranges(pages: list[int]) -> str:
    runs = [[page for _, page in run] for _, run in groupby(enumerate(pages), lambda pair: pair[1] - pair[0])]
    return ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def _decode_text(data: bytes) -> tuple[str, str]:
    """Return the text, and a warning if an unusual encoding was detected with low confidence."""
    plain = re.sub(_ANSI_COLOUR.encode(), b"", data)  # or a coloured log would be taken for binary
    guess = chardet.detect(plain, max_bytes=len(data), prefer_superset=True)
    if (encoding := guess["encoding"]) is None:
        raise UnreadableDocumentError(_UNSUPPORTED_FORMAT)
    is_uncertain = guess["confidence"] < _MIN_ENCODING_CONFIDENCE and encoding != "Windows-1252"
    warning = f"Its encoding was guessed to be {encoding}, so some characters may be wrong. Save it as UTF-8."
    return data.decode(encoding), warning if is_uncertain else ""


def _read_text(text: str) -> Iterator[Section]:
    yield Section(text)


def _read_csv(text: str) -> Iterator[Section]:
    check_length(len(text))
    text = _NOT_TEXT.sub("", text)
    dialect = clevercsv.Sniffer().sniff(text[:_SNIFFED_CHARACTERS], delimiters=_SEPARATORS)
    if not dialect or not dialect.delimiter:
        yield Section(text)
        return
    # Only the separator is taken from the guess. A wrong guess at quoting or escapes would lose characters.
    csv.field_size_limit(MAX_CHARACTERS)
    yield build_table_section(
        csv.reader(io.StringIO(text, newline=""), delimiter=dialect.delimiter, skipinitialspace=True)
    )


def _read_html(text: str) -> Iterator[Section]:
    # Unlike a browser, the parser would drop what follows the closing tags, and without `huge_tree` a long text.
    parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True)
    tree = lxml.html.document_fromstring(_HTML_ENDS.sub("", text).encode(), parser)
    if any(error.level_name == "FATAL" for error in parser.error_log):
        raise UnreadableDocumentError("Its elements are nested too deeply, or it is damaged.")
    yield Section(html_text.extract_text(tree))


def _read_pdf(data: bytes) -> Iterator[Section]:
    try:
        pdf = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            raise UnreadableDocumentError("It is encrypted. Save a copy without the password.") from error
        raise
    with pdf:
        for number, page in enumerate(pdf, 1):
            text = page.get_textpage().get_text_range()
            if text.strip() or any(page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE])):
                yield Section(text, number)
            page.close()


_BINARY_READERS: dict[str, Callable[[bytes], Iterator[Section]]] = {
    ".pdf": _read_pdf,
    ".docx": read_docx,
    **dict.fromkeys((".xlsx", ".xlsm"), read_xlsx),
}
_TEXT_READERS: dict[str, Callable[[str], Iterator[Section]]] = {
    **dict.fromkeys((".csv", ".tsv"), _read_csv),
    **dict.fromkeys((".html", ".htm", ".xhtml"), _read_html),
}
