"""Directories are kept indexed in the background."""

import os
import queue
import threading
from contextlib import closing

import pytest

from parlour.documents.collection_list import list_collection_directories
from parlour.documents.collections import CollectionManager
from parlour.documents.index_files import delete_unused_indexes, open_index
from parlour.documents.retrieval import search_chunks
from parlour.utils.tasks import raise_if_cancelled
from parlour_engine import EngineError
from tests.app.documents.samples import FakeEmbedder, make_filler_text, write_mixed_directory


def wait_until_idle(reports):
    seen = [reports.get(timeout=60)]
    while seen[-1].progress is not None:
        seen.append(reports.get(timeout=60))
    return seen


def test_a_collection_reports_progress_follows_changes_and_survives_a_restart(tmp_path, embedder):
    reports = queue.SimpleQueue()
    with closing(CollectionManager(embedder, reports.put, rescan_seconds=0.05)) as collections:
        directory = collections.add(write_mixed_directory(tmp_path))
        *working, done = wait_until_idle(reports)
        fractions = [status.progress.fraction for status in working]
        assert fractions == sorted(fractions) and len(fractions) >= 4
        assert (done.file_count, [failure.path.name for failure in done.failures]) == (3, ["cut.docx"])
        (tmp_path / "cut.docx").unlink()
        assert wait_until_idle(reports)[-1].failures == ()
    embedder.embedded.clear()
    with closing(CollectionManager(embedder, reports.put)) as collections:
        assert wait_until_idle(reports) == collections.list_statuses()
        assert embedder.embedded == []
        assert (
            search_chunks("larch", collections.get_indexes([directory]), embedder)[0].path == directory / "stock.docx"
        )


class BlockingEmbedder(FakeEmbedder):
    """As when the engine is busy with a reply."""

    def __init__(self):
        super().__init__()
        self.is_waiting = threading.Event()

    def embed(self, texts, background=False, cancel=None):
        assert background
        self.is_waiting.set()
        cancel.wait(60)
        raise_if_cancelled(cancel)


def test_removing_a_collection_stops_it_and_deletes_only_its_index(tmp_path, parlour_home):
    (tmp_path / "ledger.txt").write_text(make_filler_text(50))
    embedder = BlockingEmbedder()
    with closing(CollectionManager(embedder, lambda status: None)) as collections:
        directory = collections.add(tmp_path)
        assert embedder.is_waiting.wait(60)
        collections.remove(directory)
        assert (
            collections.list_statuses() == collections.get_indexes([directory]) == list_collection_directories() == []
        )
    assert not list(parlour_home.rglob("*.sqlite3*"))
    assert (tmp_path / "ledger.txt").exists()


def test_a_missing_directory_is_named(tmp_path, embedder):
    reports = queue.SimpleQueue()
    with closing(CollectionManager(embedder, reports.put)) as collections:
        with pytest.raises(EngineError, match=r"no folder .*absent"):
            collections.add(tmp_path / "absent")
        (tmp_path / "here").mkdir()
        directory = collections.add(tmp_path / "here")
        wait_until_idle(reports)
        directory.rmdir()
        collections.refresh()
        assert "here cannot be opened" in wait_until_idle(reports)[-1].error


def test_old_indexes_expire_unless_they_are_a_collections(tmp_path, parlour_home, embedder):
    with closing(CollectionManager(embedder, lambda status: None)) as collections:
        collections.get_indexes([collections.add(tmp_path)])[0].get_counts()
    (kept,) = parlour_home.rglob("*.sqlite3")
    with closing(open_index(tmp_path / "searched once", embedder)) as index:
        index.get_counts()
    for path in parlour_home.rglob("*.sqlite3"):
        os.utime(path, (0, 0))
    delete_unused_indexes()
    assert list(parlour_home.rglob("*.sqlite3")) == [kept]
