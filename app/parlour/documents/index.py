"""The chunks of some files, with their keywords and vectors."""

import os
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from parlour.documents.embedder import Vectors
from parlour.documents.index_database import IndexDatabase
from parlour.documents.keywords import segment_text
from parlour.documents.records import Chunk, DocumentFailure
from parlour.documents.vector_table import STORED_TYPE, VectorTable, unpack_vectors

# Ranking costs time for each match, and a word that is in so many chunks tells little.
_MAX_MATCHES = 15_000
_COMMON_TERM_FRACTION = 0.2
_MIN_COMMON_MATCHES = 20

type ScoredChunk = tuple[float, Chunk]
"""Higher is better."""


@dataclass(frozen=True)
class FileRecord:
    """One version of a file, and how many of its chunks are stored so far."""

    id: int
    chunk_count: int


class Index:
    """Safe for several threads, and for several processes that index the same files. With no path it is in memory."""

    def __init__(self, path: Path | None = None) -> None:
        self._database = IndexDatabase(path)
        self._vectors = VectorTable()
        self._reset_count = 0

    def close(self) -> None:
        """Close the file and free the vectors."""
        self._database.close()
        self._vectors = VectorTable()

    def get_file_versions(self) -> dict[Path, str | None]:
        """The version of each file, or None if its indexing was interrupted."""
        with self._database.transaction() as database:
            rows = database.execute("SELECT path, stamp, is_done FROM files")
            return {_decode_path(path): version if is_done else None for path, version, is_done in rows}

    def get_counts(self) -> tuple[int, int]:
        """Return the number of files that have chunks, and the number of chunks."""
        with self._database.transaction() as database:
            files, chunks = database.execute("SELECT count(*), total(passages) FROM files WHERE passages").fetchone()
            return files, int(chunks)

    def list_failures(self) -> list[DocumentFailure]:
        """Return the files that were skipped, wholly or in part."""
        with self._database.transaction() as database:
            rows = database.execute("SELECT path, problem, passages FROM files WHERE problem != '' ORDER BY path")
            return [DocumentFailure(_decode_path(path), error, chunks > 0) for path, error, chunks in rows]

    def begin_file(self, path: Path, version: str) -> FileRecord:
        """Delete any other version of the file. The stored chunks of this version are kept."""
        name = os.fsencode(path)
        with self._database.transaction(writing=True) as database:
            find = "SELECT id, passages FROM files WHERE path = ? AND stamp = ?"
            if not database.execute(find, (name, version)).fetchone():
                _delete_file(database, name)
                database.execute("INSERT INTO files (path, stamp) VALUES (?, ?)", (name, version))
            return FileRecord(*database.execute(find, (name, version)).fetchone())

    def add_chunks(self, file: int, position: int, chunks: Sequence[Chunk], vectors: Vectors) -> None:
        """Store a file's chunks from the index `position` on, except those that another process has stored."""
        with self._database.transaction(writing=True) as database:
            for number, (chunk, vector) in enumerate(zip(chunks, vectors, strict=True), position):
                increment = "UPDATE files SET passages = passages + 1 WHERE id = ? AND passages = ?"
                if database.execute(increment, (file, number)).rowcount:
                    row = (file, chunk.page, vector.astype(STORED_TYPE).tobytes(), chunk.text)
                    added = database.execute("INSERT INTO passages VALUES (NULL, ?, ?, ?, ?)", row).lastrowid
                    words = segment_text(f"{Chunk('', chunk.path).label}\n{chunk.text}")
                    database.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (added, words))

    def finish_file(self, file: int, error: str = "") -> None:
        """Mark this version as fully indexed."""
        with self._database.transaction(writing=True) as database:
            database.execute("UPDATE files SET is_done = 1, problem = ? WHERE id = ?", (error, file))

    def remove_file(self, path: Path) -> None:
        """Delete a file and its chunks from the index."""
        with self._database.transaction(writing=True) as database:
            _delete_file(database, os.fsencode(path))

    def copy_to(self, other: Index) -> None:
        """Store these chunks in another index too."""
        with self._database.transaction() as database:
            for file, name, version in database.execute("SELECT id, path, stamp FROM files WHERE passages").fetchall():
                path = _decode_path(name)
                rows = database.execute("SELECT text, page, vector FROM passages WHERE file = ? ORDER BY id", (file,))
                texts, pages, blobs = zip(*rows, strict=True)
                chunks = [Chunk(text, path, page) for text, page in zip(texts, pages, strict=True)]
                other.add_chunks(other.begin_file(path, version).id, 0, chunks, unpack_vectors(blobs))

    def search_keywords(self, terms: Sequence[str], count: int) -> list[ScoredChunk]:
        """The best chunks by BM25 that hold any of the rarer `terms`."""
        common = min(max(int(self.get_counts()[1] * _COMMON_TERM_FRACTION), _MIN_COMMON_MATCHES), _MAX_MATCHES)
        with self._database.transaction() as database:
            count_matches = "SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ? LIMIT ?)"
            matches = {term: database.execute(count_matches, (term, common + 1)).fetchone()[0] for term in terms}
            selected_terms, total = [], 0
            for term in sorted(matches, key=matches.__getitem__):
                total += matches[term]
                if 0 < matches[term] <= common and total <= _MAX_MATCHES:
                    selected_terms.append(term)
            if not selected_terms:
                return []
            rank = "SELECT rowid, -bm25(words) AS score FROM words WHERE words MATCH ? ORDER BY score DESC LIMIT ?"
            return _fetch_scored_chunks(
                database, database.execute(rank, (" OR ".join(selected_terms), count)).fetchall()
            )

    def search_vectors(self, vector: Vectors, count: int) -> list[ScoredChunk]:
        """Return the chunks with the highest cosine similarity, loading any vectors that `preload_vectors` has not."""
        with self._database.transaction() as database:
            self._update_vectors(database)
            return _fetch_scored_chunks(database, self._vectors.find_nearest(np.asarray(vector, np.float32), count))

    def preload_vectors(self) -> None:
        """Load the vectors now, so that a query need not."""
        with self._database.transaction() as database:
            self._update_vectors(database)

    def _update_vectors(self, database: sqlite3.Connection) -> None:
        if self._reset_count != self._database.reset_count:
            self._vectors, self._reset_count = VectorTable(), self._database.reset_count
        self._vectors.update(database)


def _decode_path(name: bytes) -> Path:
    return Path(os.fsdecode(name))


def _delete_file(database: sqlite3.Connection, name: bytes) -> None:
    for (file,) in database.execute("SELECT id FROM files WHERE path = ?", (name,)).fetchall():
        database.execute("DELETE FROM words WHERE rowid IN (SELECT id FROM passages WHERE file = ?)", (file,))
        database.execute("DELETE FROM passages WHERE file = ?", (file,))
        database.execute("DELETE FROM files WHERE id = ?", (file,))


def _fetch_scored_chunks(database: sqlite3.Connection, scores: Sequence[tuple[int, float]]) -> list[ScoredChunk]:
    fetch = "SELECT text, path, page FROM passages JOIN files ON files.id = file WHERE passages.id = ?"
    return [
        (score, Chunk(text, _decode_path(path), page))
        for chunk, score in scores
        for text, path, page in database.execute(fetch, (chunk,))
    ]
