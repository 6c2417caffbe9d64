"""The disk cache's folder: a file per page, and an SQLite index that several processes can share."""

import shutil
import sqlite3
import time
from array import array
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

from parlour_engine.files.atomic_write import PENDING_PATTERN, atomic_write

PageBytes = NDArray[np.uint8]

INDEX_NAME = "index-1.sqlite3"
PAGE_PATTERN = f"{'[0-9a-f]' * 32}.page"  # exact, since the directory may hold someone's own files too
SPARED_BYTES = 256 << 20
"""Of the disk, which the cache leaves free for things that matter more."""
NO_OWNER = ""
UNOWNED_SECONDS = 7 * 24 * 3600
ABANDONED_SECONDS = 60  # a temporary file this old belongs to a process that died

SCHEMA = """
PRAGMA secure_delete = ON;
PRAGMA synchronous = OFF;
PRAGMA foreign_keys = ON;
CREATE TABLE IF NOT EXISTS pages (
    key TEXT PRIMARY KEY, parent TEXT NOT NULL, tokens BLOB NOT NULL, size INTEGER NOT NULL, used REAL NOT NULL
);
CREATE INDEX IF NOT EXISTS pages_by_parent ON pages (parent);
CREATE INDEX IF NOT EXISTS pages_by_use ON pages (used, size);
CREATE TABLE IF NOT EXISTS owners (
    key TEXT REFERENCES pages ON DELETE CASCADE, owner TEXT, used REAL NOT NULL, PRIMARY KEY (key, owner)
);
CREATE TABLE IF NOT EXISTS digests (stamp TEXT PRIMARY KEY, digest TEXT NOT NULL);
"""


def compute_page_key(parent: str, tokens: Sequence[int]) -> str:
    """A page's name. Through its parent's it covers all earlier tokens, and so its positions."""
    return xxhash.xxh3_128_hexdigest(parent.encode() + array("i", tokens).tobytes())


def wipe(directory: Path) -> None:
    """Delete the cache's files. This needs no lock, no free space and no sound index."""
    for pattern in (f"{INDEX_NAME}*", PENDING_PATTERN, PAGE_PATTERN):
        for path in directory.glob(pattern):
            path.unlink(missing_ok=True)


@dataclass(frozen=True)
class StoredPage:
    """A page that the index lists."""

    key: str
    tokens: list[int]


class PageFiles:
    """One connection to the directory, which waits `timeout_seconds` for another's lock."""

    def __init__(self, directory: Path, timeout_seconds: float) -> None:
        self._directory = directory
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        (directory / INDEX_NAME).touch(mode=0o600)
        self._index = sqlite3.connect(directory / INDEX_NAME, timeout=timeout_seconds, isolation_level=None)
        try:
            self._index.executescript(SCHEMA)
        except BaseException:
            self._index.close()
            raise

    def close(self) -> None:
        """Close the index."""
        self._index.close()

    def digest_of(self, stamp: str) -> str | None:
        """The digest that was remembered for a model file."""
        row = self._index.execute("SELECT digest FROM digests WHERE stamp = ?", (stamp,)).fetchone()
        return row[0] if row else None

    def remember_digest(self, stamp: str, digest: str) -> None:
        """Spare later loads of this file from reading it all."""
        self._index.execute("INSERT OR REPLACE INTO digests VALUES (?, ?)", (stamp, digest))

    def children(self, parent: str) -> list[StoredPage]:
        """The pages that follow `parent`. Keys are worked out afresh, so a damaged row cannot name another's file."""
        rows = self._index.execute("SELECT tokens FROM pages WHERE parent = ?", (parent,)).fetchall()
        token_lists = [array("i", blob).tolist() for (blob,) in rows if isinstance(blob, bytes) and len(blob) % 4 == 0]
        return [StoredPage(compute_page_key(parent, tokens), tokens) for tokens in token_lists]

    def read(self, key: str, targets: Sequence[PageBytes]) -> bool:
        """Fill `targets` from a page's file. A missing or damaged one gives False, and goes with all that follow it."""
        with suppress(FileNotFoundError), self._path(key).open("rb") as file:
            is_whole = all(file.readinto(target.data) == target.size for target in targets)
            if is_whole and file.read(64) == _checksum(key, targets):
                return True
        with self._transaction():
            doomed = [key]
            while doomed:
                parent = doomed.pop()
                doomed += [
                    child for (child,) in self._index.execute("SELECT key FROM pages WHERE parent = ?", (parent,))
                ]
                self._delete(parent)
        return False

    def store(self, parent: str, tokens: list[int], data: Sequence[PageBytes], owner: str | None) -> str:
        """Write a page unless it is there or `data` is empty, note that `owner` uses it, and return its key."""
        key = compute_page_key(parent, tokens)
        with self._transaction():
            if self._claim(key, owner) or not data:
                return key
        with ExitStack() as renaming:
            # A page that a power cut spoils fails its checksum, so there is no need to wait for the disk.
            pending = renaming.enter_context(atomic_write(self._path(key), private=True, durable=False))
            with pending.open("wb") as file:
                file.writelines(part.data for part in data)
                file.write(_checksum(key, data))
                size = file.tell()
            with self._transaction():
                row = (key, parent, array("i", tokens).tobytes(), size)
                self._index.execute("INSERT OR IGNORE INTO pages VALUES (?, ?, ?, ?, 0)", row)
                self._claim(key, owner)
                self._drop_outgrown(parent, tokens, owner)
                renaming.close()  # under the lock, so that nobody sees the row without the file
        return key

    def size_bytes(self) -> int:
        """The size of all pages."""
        return int(self._index.execute("SELECT total(size) FROM pages").fetchone()[0])

    def shrink(self, limit_bytes: int) -> None:
        """Evict pages that no other follows, longest unused first, until the rest fit the limit and the disk."""
        with self._transaction():
            excess = max(self.size_bytes() - limit_bytes, SPARED_BYTES - shutil.disk_usage(self._directory).free)
            while excess > 0 and (
                leaf := self._index.execute(
                    "SELECT key, size FROM pages WHERE key NOT IN (SELECT parent FROM pages) ORDER BY used LIMIT 1"
                ).fetchone()
            ):
                self._delete(leaf[0])
                excess -= leaf[1]

    def forget(self, owner: str) -> None:
        """Delete the pages that only this owner used, and any half-written ones, which may be its own."""
        with self._transaction():
            self._index.execute("DELETE FROM owners WHERE owner = ?", (owner,))
        self.clean_up(abandoned_seconds=0)

    def clean_up(self, abandoned_seconds: float = ABANDONED_SECONDS) -> None:
        """Delete pages that have expired or have no owner, and files that a crash left outside the index."""
        with self._transaction():
            now = time.time()
            self._index.execute("DELETE FROM owners WHERE owner = ? AND used < ?", (NO_OWNER, now - UNOWNED_SECONDS))
            self._index.execute("DELETE FROM pages WHERE key NOT IN (SELECT key FROM owners)")
            listed = {key for (key,) in self._index.execute("SELECT key FROM pages")}
            for path in self._directory.glob(PAGE_PATTERN):
                if path.stem not in listed:
                    path.unlink(missing_ok=True)
            for path in self._directory.glob(PENDING_PATTERN):
                with suppress(FileNotFoundError):
                    if path.stat().st_mtime <= now - abandoned_seconds:
                        path.unlink()

    def _path(self, key: str) -> Path:
        return self._directory / f"{key}.page"

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._index:
            self._index.execute("BEGIN IMMEDIATE")
            yield

    def _claim(self, key: str, owner: str | None) -> bool:
        now = time.time()
        if not self._index.execute("UPDATE pages SET used = ? WHERE key = ?", (now, key)).rowcount:
            return False
        self._index.execute("INSERT OR REPLACE INTO owners VALUES (?, ?, ?)", (key, owner or NO_OWNER, now))
        return True

    def _drop_outgrown(self, parent: str, tokens: list[int], owner: str | None) -> None:
        """The owner no longer needs the unfinished pages that this one continues."""
        for page in self.children(parent):
            if len(page.tokens) < len(tokens) and page.tokens == tokens[: len(page.tokens)]:
                self._index.execute("DELETE FROM owners WHERE key = ? AND owner = ?", (page.key, owner or NO_OWNER))
                if not self._index.execute("SELECT 1 FROM owners WHERE key = ?", (page.key,)).fetchone():
                    self._delete(page.key)

    def _delete(self, key: str) -> None:
        self._index.execute("DELETE FROM pages WHERE key = ?", (key,))
        if key.isalnum():  # a damaged index must not name a file elsewhere
            self._path(key).unlink(missing_ok=True)


def _checksum(key: str, data: Sequence[PageBytes]) -> bytes:
    hasher = xxhash.xxh3_128(key.encode())
    for part in data:
        hasher.update(part.data)
    return hasher.digest()
