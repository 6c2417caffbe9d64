"""Scans files and updates their index. An interrupted update resumes where it stopped."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from parlour.documents.chunking import split_document
from parlour.documents.embedder import Embedder
from parlour.documents.index import Index
from parlour.documents.index_database import CorruptIndexError
from parlour.documents.loaders.reader import DocumentReader
from parlour.documents.records import Document, DocumentFailure
from parlour.utils.progress import Progress
from parlour.utils.tasks import raise_if_cancelled
from parlour_engine import EngineError

MAX_CHUNKS = 500_000

# Few enough that a reply which has to wait for a batch hardly shows it.
_BATCH_CHUNKS = 8
MAX_FILES = 200_000


@dataclass(frozen=True)
class Indexer:
    """Its calls block, report progress on the calling thread, and raise `Cancelled` soon after `cancel` is set."""

    embedder: Embedder
    on_progress: Callable[[Progress], None] = lambda _: None
    cancel: threading.Event | None = None
    background: bool = False

    def update_index(self, index: Index, root: Path, reader: DocumentReader) -> list[DocumentFailure]:
        """Make `index` match the file or directory `root`. Returns every skipped file, including earlier ones."""
        try:
            return self._update_once(index, root, reader)
        except CorruptIndexError:
            return self._update_once(index, root, reader)

    def add_document(self, index: Index, document: Document) -> None:
        """Index a document that has been read already."""
        stage = f"Indexing {document.path.name}"
        self._store_document(
            index, document, "", MAX_CHUNKS, lambda fraction: self.on_progress(Progress(stage, fraction))
        )

    def _update_once(self, index: Index, root: Path, reader: DocumentReader) -> list[DocumentFailure]:
        scan = scan_files(root, self.cancel)
        known = index.get_file_versions()
        for path in known.keys() - scan.versions.keys():
            index.remove_file(path)
        pending = [path for path, version in scan.versions.items() if known.get(path) != version]
        for path in pending:
            if path in known:  # its old text must not be cited while it waits
                index.begin_file(path, scan.versions[path])
        stage = f"Indexing {len(pending):,} {'file' if len(pending) == 1 else 'files'}"
        capacity = MAX_CHUNKS - index.get_counts()[1]
        for done, path in enumerate(pending):

            def on_fraction(fraction: float, done: int = done) -> None:
                self.on_progress(Progress(stage, (done + fraction) / len(pending)))

            on_fraction(0)
            document = reader.read(path, self.cancel)
            if isinstance(document, DocumentFailure):
                index.finish_file(index.begin_file(path, scan.versions[path]).id, document.reason)
            else:
                capacity -= self._store_document(index, document, scan.versions[path], capacity, on_fraction)
        return [*scan.failures, *index.list_failures()]

    def _store_document(
        self, index: Index, document: Document, version: str, capacity: int, on_fraction: Callable[[float], None]
    ) -> int:
        """Returns how many chunks were added."""
        file = index.begin_file(document.path, version)
        chunks = split_document(document, self.embedder.count_tokens, self.embedder.max_tokens)
        characters = sum(len(section.text) for section in document.sections)
        characters_done = sum(len(chunk.text) for chunk in islice(chunks, file.chunk_count))
        added = 0
        while batch := list(islice(chunks, _BATCH_CHUNKS)):
            if added + len(batch) > capacity:
                raise EngineError(
                    f"Indexing stopped in {document.path}, at the limit of {MAX_CHUNKS:,} passages. "
                    "Choose smaller folders."
                )
            texts = [chunk.text for chunk in batch]
            index.add_chunks(
                file.id, file.chunk_count + added, batch, self.embedder.embed(texts, self.background, self.cancel)
            )
            added += len(batch)
            characters_done += sum(map(len, texts))
            on_fraction(min(characters_done / characters, 1))
        index.finish_file(file.id, document.warning)
        return added


# Hidden files, Office's lock files, and what programs keep for themselves.
_IGNORED_PREFIXES = (".", "~$")
_IGNORED_NAMES = frozenset({"node_modules", "__pycache__", "Thumbs.db", "desktop.ini"})


@dataclass(frozen=True)
class ScanResult:
    """Each file's version, and the paths that could not be read."""

    versions: dict[Path, str] = field(default_factory=dict)
    failures: list[DocumentFailure] = field(default_factory=list)


def scan_files(root: Path, cancel: threading.Event | None = None) -> ScanResult:
    """List `root`, a file or a directory. A missing `root` is an error, since its disk may only be unplugged."""
    scan = ScanResult()
    pending = [root]
    while pending:
        raise_if_cancelled(cancel)
        path = pending.pop()
        try:
            if not path.is_dir():
                status = path.stat()
                scan.versions[path] = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            elif path == root or not path.is_symlink():
                pending += sorted((child for child in path.iterdir() if not _is_ignored(child.name)), reverse=True)
            elif not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root)):
                scan.failures.append(
                    DocumentFailure(path, "It is a link to a folder elsewhere. Add that folder itself.")
                )
        except OSError as error:
            if path == root:
                raise EngineError(f"{root} cannot be opened: {error.strerror}. Check the path.") from error
            scan.failures.append(DocumentFailure(path, f"It cannot be opened: {error.strerror}."))
        if len(scan.versions) + len(pending) > MAX_FILES:
            raise EngineError(f"{root} holds more than the limit of {MAX_FILES:,} files. Choose a smaller folder.")
    return scan


def _is_ignored(name: str) -> bool:
    return name.startswith(_IGNORED_PREFIXES) or name in _IGNORED_NAMES
