"""Full-text search of the saved chats.

The index is a separate file, updated from the store before each search. So neither indexing nor purging it holds the
store's lock, and a corrupt index is rebuilt.
"""

import re
import sqlite3
import unicodedata
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from parlour.chats.database import SECURE_DELETE_PRAGMAS

MAX_HITS = 100
MAX_QUERY_CHARACTERS = 500
_BATCH_SIZE = 1000
_SNIPPET_BEFORE = 14
_SNIPPET_LENGTH = 140
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul. Spaces do not mark off their words, so each character is indexed
# as a word, and a query for several is a phrase.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]"
)
_TERM = re.compile(r'"([^"]+)"|([^\s"]+)')
_SCHEMA = """
    CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(
        text, tokenize = 'unicode61 remove_diacritics 2', prefix = '2 3', columnsize = 0
    );
    CREATE TABLE IF NOT EXISTS progress AS SELECT 0 AS last_change;
"""
_FROM_CHANGES = "FROM changes LEFT JOIN messages ON id = message_id WHERE number > ?"


@dataclass(frozen=True)
class SearchHit:
    """A message that holds every term, or with no `message_id` a chat whose title does."""

    chat_id: str
    title: str
    message_id: int | None = None
    snippet: str = ""


def parse_terms(query: str) -> list[str]:
    """The words of a query, and its phrases in double quotes."""
    return [phrase or word for phrase, word in _TERM.findall(query[:MAX_QUERY_CHARACTERS].replace("\0", " "))]


def compile_terms(terms: list[str]) -> re.Pattern[str]:
    """Matches any of the terms, in any letter case."""
    return re.compile("|".join(map(re.escape, sorted(terms, key=len, reverse=True))), re.IGNORECASE)


def delete_index(path: Path) -> None:
    """Delete an index that is not open."""
    for suffix in ("", "-journal"):
        path.with_name(path.name + suffix).unlink(missing_ok=True)


class SearchIndex:
    """Use it from one thread. Its methods raise `sqlite3.Error`."""

    def __init__(self, path: Path, store: sqlite3.Connection) -> None:
        self._path = path
        self._store = store
        self._connection: sqlite3.Connection | None = None

    def close(self) -> None:
        """Close the connection."""
        if self._connection:
            self._connection.close()
            self._connection = None

    def delete(self) -> None:
        """Delete the file. It is rebuilt when it is next needed."""
        self.close()
        delete_index(self._path)

    def update(self, should_stop: Callable[[], bool] = lambda: False) -> None:
        """Purge the messages that were deleted from the store, and then index the new ones."""
        (latest,) = self._store.execute("SELECT coalesce(max(number), 0) FROM changes").fetchone()
        if self._get_last_change() > latest:  # another store has been put in this one's place
            self.delete()
        index = self._get_connection()
        deleted = self._store.execute(
            f"SELECT message_id {_FROM_CHANGES} AND id IS NULL", (self._get_last_change(),)
        ).fetchall()
        with index:
            if index.executemany("DELETE FROM words WHERE rowid = ?", deleted).rowcount > 0:
                # A deletion only adds a note to the index. Merging is what takes the words out.
                index.execute("INSERT INTO words (words) VALUES ('optimize')")
                index.execute("PRAGMA user_version = 1")
        # Rows that moved between pages have left copies. The version says so until they are gone, even after a crash.
        if index.execute("PRAGMA user_version").fetchone()[0]:
            index.executescript("VACUUM; PRAGMA user_version = 0")
        query = f"SELECT number, id, text {_FROM_CHANGES} ORDER BY number LIMIT {_BATCH_SIZE}"
        while not should_stop() and (rows := self._store.execute(query, (self._get_last_change(),)).fetchall()):
            texts = sorted((message_id, _segment_text(text)) for _, message_id, text in rows if message_id is not None)
            with index:
                index.executemany("INSERT OR REPLACE INTO words (rowid, text) VALUES (?, ?)", texts)
                index.execute("UPDATE progress SET last_change = ?", (rows[-1][0],))

    def search(self, query: str) -> list[SearchHit]:
        """Chats by title, then messages, the latest first. A term also finds the words that begin with it."""
        terms = parse_terms(query)
        if not terms:
            return []
        titles = dict(self._store.execute("SELECT id, title FROM chats WHERE NOT is_deleted ORDER BY updated_at DESC"))
        folded = [term.casefold() for term in terms]
        hits = [SearchHit(*chat) for chat in titles.items() if all(term in chat[1].casefold() for term in folded)]
        hits = hits[: MAX_HITS // 4]
        pattern = compile_terms(terms)
        matches = self._get_connection().execute(
            "SELECT rowid FROM words WHERE words MATCH ? ORDER BY rowid DESC",
            (" ".join(map(_build_phrase_query, terms)),),
        )
        for match in matches:
            row = self._store.execute("SELECT chat_id, text FROM messages WHERE id = ?", match).fetchone()
            if row and row[0] in titles:
                hits.append(SearchHit(row[0], titles[row[0]], match[0], _extract_snippet(row[1], pattern)))
            if len(hits) == MAX_HITS:
                break
        matches.close()
        chats_with_hits = {hit.chat_id for hit in hits if hit.message_id}
        return [hit for hit in hits if hit.message_id or hit.chat_id not in chats_with_hits]

    def _get_last_change(self) -> int:
        return int(self._get_connection().execute("SELECT last_change FROM progress").fetchone()[0])

    def _get_connection(self) -> sqlite3.Connection:
        if self._connection is None:
            self._path.touch(mode=0o600)
            with ExitStack() as on_failure:
                connection = on_failure.enter_context(closing(sqlite3.connect(self._path)))
                connection.executescript(f"{SECURE_DELETE_PRAGMAS} BEGIN; {_SCHEMA} COMMIT;")
                on_failure.pop_all()
            self._connection = connection
        return self._connection


def _segment_text(text: str) -> str:
    return _UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFKC", text).replace("\0", " "))


def _build_phrase_query(term: str) -> str:
    spaced = _segment_text(term).replace('"', '""')
    is_prefix = len(spaced) > 1 and spaced[-2:].isalnum()
    return f'"{spaced}"' + "*" * is_prefix


def _extract_snippet(text: str, pattern: re.Pattern[str]) -> str:
    match = pattern.search(text)
    start = max(0, match.start() - _SNIPPET_BEFORE) if match else 0
    if match and start:
        start = text.find(" ", start, match.start()) + 1 or start
    return "…" * bool(start) + " ".join(text[start : start + _SNIPPET_LENGTH].split())
