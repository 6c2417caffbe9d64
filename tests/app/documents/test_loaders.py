"""Each kind of file gives its text or a reason, and none can harm the caller."""

import datetime
import itertools
import multiprocessing
import os
import threading

import docx
import openpyxl
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from parlour.documents import records
from parlour.documents.loaders import formats
from parlour.documents.loaders.formats import read_document
from parlour.documents.loaders.reader import DocumentReader
from parlour.documents.loaders.tables import build_table_section
from parlour.documents.records import UnreadableDocumentError
from parlour_engine import Cancelled
from tests.app.documents.samples import read_badly, write_docx, write_pdf

PROSE = "Le café ouvre à sept heures.\n\nLa crème coûte 3 € – déjà."


def read_text(path):
    return "\n".join(section.text for section in read_document(path).sections)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize(("name", "line_end"), [("a.md", "\n"), ("A.TXT", "\r\n"), ("README", "\r")])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, name, line_end):
    (tmp_path / name).write_bytes(PROSE.replace("\n", line_end).encode(encoding))
    assert read_text(tmp_path / name) == PROSE


@pytest.mark.parametrize("data", [b"item,price\nTea,\xa35\nBun,\xa32\n", "倉庫 café\n".encode() * 50 + b"caf\xe9 noir"])
def test_text_is_read_rightly_or_comes_with_a_notice_of_the_guess(tmp_path, data):
    (tmp_path / "a.txt").write_bytes(data)
    document = read_document(tmp_path / "a.txt")
    assert "£5" in document.sections[0].text or "Save it as UTF-8" in document.warning
    (tmp_path / "a.txt").write_bytes("£5".encode())
    assert read_document(tmp_path / "a.txt").warning == ""


def test_a_coloured_log_is_text(tmp_path):
    (tmp_path / "a.log").write_bytes(b"\x1b[1;31m\x1b[KERROR\x1b[0m no fuel\n" * 50)
    assert read_text(tmp_path / "a.log") == "\n".join(["ERROR no fuel"] * 50)


def test_source_code_keeps_its_indentation(tmp_path):
    (tmp_path / "a.py").write_text("def f():\n\tif a < b:\n\t\treturn '<b>'\n")
    assert read_text(tmp_path / "a.py") == "def f():\n\tif a < b:\n\t\treturn '<b>'"


@pytest.mark.parametrize(
    "content",
    [
        'item,price\nTea; large,"3,50"\nBun,2\n',
        'item;price\r\n"Tea; large";3,50\r\n;\r\nBun;2\r\n',
        "item\tprice\nTea; large\t3,50\nBun\t2",
    ],
)
def test_a_table_reads_the_same_with_any_separator(tmp_path, content):
    (tmp_path / "a.CSV").write_bytes(content.encode())
    assert read_text(tmp_path / "a.CSV") == 'item, price\nTea; large, "3,50"\nBun, 2'


def test_html_gives_what_a_browser_shows(tmp_path):
    page = "<style>p{}</style><script>var x</script><h1>Caf&eacute;</h1><p>Open <b>daily</b><!-- no --></p>"
    (tmp_path / "a.html").write_text(page + "<div>" * 300 + "Deep" + "</div>" * 300 + "</body></html><p>End")
    assert read_text(tmp_path / "a.html").split() == ["Café", "Open", "daily", "Deep", "End"]


def test_word_gives_tables_controls_additions_and_footers(tmp_path):
    document = docx.Document(write_docx(tmp_path / "a.docx"))
    document.sections[0].footer.paragraphs[0].text = "Printed in May"
    edit = "<w:del><w:r><w:delText>Old</w:delText></w:r></w:del><w:ins><w:r><w:t>New</w:t></w:r></w:ins>"
    control = f"<w:sdt {nsdecls('w')}><w:sdtContent><w:p>{edit}</w:p></w:sdtContent></w:sdt>"
    document.element.body.insert(0, parse_xml(control))
    document.save(tmp_path / "a.docx")
    assert read_text(tmp_path / "a.docx") == "New\n\nTimber in stock\n\nLarch, 417\n\nPrinted in May"


def test_a_workbook_gives_every_sheet_with_its_column_names(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.create_sheet("Yard")
    for row in (["Deliveries"], [], ["wood", "day", "tonnes"], ["Larch", datetime.date(2024, 2, 1), 0.1 + 0.2]):
        workbook["Yard"].append(row)
    workbook.save(tmp_path / "a.xlsx")
    (sheet,) = read_document(tmp_path / "a.xlsx").sections
    assert sheet.text == "Sheet: Yard\nDeliveries\nwood, day, tonnes\nLarch, 2024-02-01, 0.3"
    assert sheet.heading == "Sheet: Yard\nwood, day, tonnes"


def test_a_pdf_keeps_its_page_numbers_and_names_its_pages_of_images(tmp_path):
    document = read_document(write_pdf(tmp_path / "a.PDF", [None, "One\nTwo", "", None, None, "Six"]))
    assert [(section.page, section.text) for section in document.sections] == [(2, "One\nTwo"), (6, "Six")]
    assert document.warning == "These pages have no text, only images: 1, 4-5."


def write_locked_pdf(path):
    keys = b"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O(%s)/U(%s)>>/ID[(a)(a)]" % (b"o" * 32, b"u" * 32)
    write_pdf(path, ["Secret"], trailer=keys)


def write_huge(path):
    with path.open("wb") as file:
        file.truncate(formats.MAX_FILE_BYTES + 1)


@pytest.mark.parametrize(
    ("name", "write", "reason"),
    [
        ("scan.pdf", lambda path: write_pdf(path, [None, None]), "no text, only images"),
        ("locked.pdf", write_locked_pdf, "encrypted"),
        ("page.pdf", lambda path: path.write_text("<html>Not found"), "damaged"),
        ("locked.xlsx", lambda path: path.write_bytes(b"\xd0\xcf\x11\xe0" + bytes(600)), "encrypted"),
        ("word.xlsx", write_docx, "not the kind of file"),
        ("program", lambda path: path.write_bytes(bytes(range(256))), "cannot read this kind"),
        ("photo.JPG", lambda path: path.write_text("x"), "cannot read this kind"),
        ("empty.txt", lambda path: path.touch(), "empty"),
        ("blank.html", lambda path: path.write_text("<p> </p>"), "no text"),
        ("deep.html", lambda path: path.write_text("<p>Start" + "<div>" * 5000 + "End"), "nested too deeply"),
        ("huge.txt", write_huge, "limit of 256 MiB"),
        ("gone.txt", lambda path: None, "cannot be opened"),
        ("pipe.txt", getattr(os, "mkfifo", os.mkdir), "not an ordinary file"),
    ],
)
def test_a_file_that_gives_no_text_gives_the_reason(tmp_path, reader, name, write, reason):
    write(tmp_path / name)
    failure = reader.read(tmp_path / name)
    assert failure.path == tmp_path / name
    assert reason in failure.reason


def test_too_much_text_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_CHARACTERS", 10)
    with pytest.raises(UnreadableDocumentError, match="limit of 10 characters"):
        read_document(write_pdf(tmp_path / "a.pdf", ["Sixty", "Seventy"]))
    with pytest.raises(UnreadableDocumentError, match="limit of 10 characters"):
        build_table_section(itertools.repeat(["An endless sheet"]))


@pytest.mark.parametrize(
    ("name", "limits", "reason"),
    [("crash", {}, "crashed"), ("greedy", {"max_memory_bytes": 2**28}, "limit of 256 MiB")],
)
def test_the_reader_outlives_a_file_that_ruins_its_process(tmp_path, name, limits, reason):
    (tmp_path / "fine.txt").write_text("Fine")
    with DocumentReader(read_badly, **limits) as reader:
        assert reason in reader.read(tmp_path / name).reason
        assert reader.read(tmp_path / "fine.txt").sections[0].text == "Fine"


def test_an_endless_file_is_ended_by_the_limit_or_by_cancelling(tmp_path):
    others = set(multiprocessing.active_children())
    assert "longer than the limit" in DocumentReader(read_badly, timeout_seconds=0.2).read(tmp_path / "endless").reason
    cancel = threading.Event()
    cancel.set()
    with pytest.raises(Cancelled):
        DocumentReader(read_badly).read(tmp_path / "endless", cancel)
    assert set(multiprocessing.active_children()) == others
