"""An index follows its directory, and finds chunks by keywords and by meaning."""

import threading
from contextlib import closing

import pytest

from parlour.documents import indexing
from parlour.documents.index import Index
from parlour.documents.indexing import Indexer
from parlour.documents.retrieval import search_chunks
from parlour_engine import Cancelled, EngineError
from tests.app.documents.samples import FakeEmbedder, make_filler_text, write_mixed_directory, write_pdf


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "Zoë 試験 Папка").mkdir()
    return tmp_path / "Zoë 試験 Папка"


@pytest.fixture
def index(tmp_path):
    with closing(Index(tmp_path / "index.sqlite3")) as index:
        yield index


@pytest.fixture
def update(index, directory, reader, embedder):
    return lambda: Indexer(embedder).update_index(index, directory, reader)


@pytest.fixture
def find(index):
    return lambda query, count=1: [chunk.text for chunk in search_chunks(query, [index], FakeEmbedder(), count)]


def test_nothing_is_skipped_in_silence(directory, index, update, find):
    write_mixed_directory(directory)
    for _ in range(2):
        (failure,) = update()
        assert (failure.path.name, failure.is_partial) == ("cut.docx", False)
        assert "damaged" in failure.reason
    assert index.get_counts()[0] == 3
    assert find("larch") == ["Timber in stock\n\nLarch, 417"]
    assert find("CREME") == ['item, price\nCrème; large, "3,50"']
    assert find("三階") == ["倉庫は三階"]


def test_unread_pages_and_links_are_listed_and_hidden_files_are_not(tmp_path, directory, index, update):
    write_pdf(directory / "half.pdf", ["Text", None])
    (directory / ".secret").write_text("Hidden")
    (directory / "loop").symlink_to(directory)
    (directory / "outside").symlink_to(tmp_path)
    (directory / "broken").symlink_to(tmp_path / "gone")
    assert {failure.path.name: failure.is_partial for failure in update()} == {
        "half.pdf": True,
        "outside": False,
        "broken": False,
    }
    assert index.get_counts() == (1, 1)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("倉庫はどこですか", "新しい倉庫は三階にあります"),
        ("猫", "我的猫在睡觉"),
        ("학교", "학교에서 만나요"),
        ("โรงเรียน", "ฉันไปโรงเรียนทุกวัน"),
        ("किताब", "यह किताब नई है"),
        ("ＺＸ-81", "Model ZX-81"),
        ("06:40", "At 06:40"),
        ("automobile", "A car"),
        ("delivering", "Delivered"),
    ],
)
def test_a_chunk_is_found_in_any_script_or_by_meaning_alone(directory, update, find, query, expected):
    (directory / "ledger.txt").write_text(make_filler_text(500))
    (directory / "note.txt").write_text(expected, encoding="utf-8")
    update()
    assert expected in find(query, 5)


@pytest.mark.parametrize(
    "query", ['"', "a AND (b", "text:x*", "NEAR(", "\0", "\ud800", "-^", "word " * 10**5], ids=range(8)
)
def test_a_query_is_only_text(directory, update, find, query):
    (directory / "note.txt").write_text("A note")
    update()
    assert find(query) == ["A note"]


def test_only_changes_are_indexed_again(directory, update, find, embedder):
    for name in ("same", "changed", "deleted"):
        (directory / f"{name}.txt").write_text(f"First {name}")
    update()
    assert len(find("first", 9)) == 3
    embedder.embedded.clear()
    (directory / "changed.txt").write_text("Second changed")
    (directory / "deleted.txt").unlink()
    (directory / "inner").mkdir()
    (directory / "inner" / "new.txt").write_text("Second new")
    update()
    assert sorted(embedder.embedded) == ["Second changed", "Second new"]
    assert sorted(find("first", 9)) == ["First same", "Second changed", "Second new"]


def test_indexing_goes_on_from_the_middle_of_a_file(tmp_path, directory, index, update, reader, embedder):
    (directory / "ledger.txt").write_text(make_filler_text(300))
    cancel = threading.Event()
    stopping = Indexer(embedder, lambda progress: progress.fraction > 0.4 and cancel.set(), cancel)
    with closing(Index(tmp_path / "index.sqlite3")) as earlier, pytest.raises(Cancelled):
        stopping.update_index(earlier, directory, reader)
    assert 0 < index.get_counts()[1] < 50
    update()
    whole = FakeEmbedder()
    with closing(Index()) as fresh:
        Indexer(whole).update_index(fresh, directory, reader)
    assert embedder.embedded == whole.embedded


def test_two_programs_can_index_the_same_directory_at_once(tmp_path, directory, index, reader, embedder):
    (directory / "ledger.txt").write_text(make_filler_text(300))
    with closing(Index(tmp_path / "index.sqlite3")) as other:
        second_indexer = Indexer(embedder)
        Indexer(
            FakeEmbedder(), lambda at: at.fraction and second_indexer.update_index(other, directory, reader)
        ).update_index(index, directory, reader)
    chunks = [chunk for _, chunk in index.search_vectors(embedder.embed(["ledger"])[0], 1000)]
    assert len(chunks) == len(set(chunks)) == index.get_counts()[1] == 75  # five sentences each, one of them shared


def test_a_directory_that_is_away_keeps_its_index(tmp_path, directory, update, find):
    (directory / "note.txt").write_text("A note")
    update()
    directory.rename(tmp_path / "elsewhere")
    with pytest.raises(EngineError, match="Папка cannot be opened"):
        update()
    assert find("note") == ["A note"]


def test_a_corrupt_index_is_built_again(tmp_path, directory, update, find):
    (tmp_path / "index.sqlite3").write_bytes(b"rubbish" * 1000)
    (directory / "note.txt").write_text("A note")
    update()
    assert find("note") == ["A note"]


@pytest.mark.parametrize(("module", "limit"), [(indexing, "MAX_FILES"), (indexing, "MAX_CHUNKS")])
def test_a_directory_past_a_limit_says_so(directory, update, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2)
    for name in "abc":
        (directory / name).write_text("A note")
    with pytest.raises(EngineError, match="limit of 2 "):
        update()


def test_a_full_disk_is_named_with_its_remedy_and_indexing_goes_on_afterwards(directory, index, update, find):
    def allow_pages(count):
        with index._database.transaction() as database:
            database.execute(f"PRAGMA max_page_count = {count}")

    (directory / "ledger.txt").write_text(make_filler_text(300))
    allow_pages(25)
    with pytest.raises(EngineError, match=r"disk is full\. Free some space"):
        update()
    allow_pages(1000)
    update()
    assert index.get_counts()[1] == 75 and "Entry 299 " in find("299")[0]
