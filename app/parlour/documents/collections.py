"""Keeps directories indexed, on a thread of its own."""

import logging
import os
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from parlour.documents.collection_list import get_collection_store, list_collection_directories
from parlour.documents.embedder import Embedder
from parlour.documents.index import Index
from parlour.documents.index_files import (
    delete_unused_indexes,
    open_index,
    remove_collection,
)
from parlour.documents.indexing import Indexer
from parlour.documents.loaders.reader import DocumentReader
from parlour.documents.records import DocumentFailure
from parlour.utils.progress import Progress
from parlour.utils.tasks import start_daemon_thread
from parlour_engine import Cancelled, EngineError

RESCAN_SECONDS = 60.0

_FILES_PER_RESCAN = 10_000  # more are looked at less often, so that watching stays cheap
_WAITING = Progress("Waiting", None)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CollectionStatus:
    """The indexing state of a directory. What is indexed so far can be searched at any time."""

    directory: Path
    progress: Progress | None = _WAITING
    """None when there is nothing to do."""
    file_count: int = 0
    chunk_count: int = 0
    failures: tuple[DocumentFailure, ...] = ()
    error: str = ""
    """Why the directory as a whole could not be brought up to date."""


@dataclass
class _Collection:
    status: CollectionStatus
    index: Index
    cancel: threading.Event = field(default_factory=threading.Event)
    retries_failures: bool = False


class CollectionManager:
    """Starts indexing the saved directories at once, and rescans them every `rescan_seconds`.

    The methods are thread-safe and do not block. `on_status` gets each changed status, on the indexing thread.
    """

    def __init__(
        self, embedder: Embedder, on_status: Callable[[CollectionStatus], None], rescan_seconds: float = RESCAN_SECONDS
    ) -> None:
        self._embedder = embedder
        self._on_status = on_status
        self._rescan_seconds = rescan_seconds
        self._lock = threading.Lock()
        self._collections = {directory: self._open_collection(directory) for directory in list_collection_directories()}
        self._wake = threading.Event()
        self._is_closing = False
        self._thread = start_daemon_thread(self._run, "collections")

    def list_statuses(self) -> list[CollectionStatus]:
        """One for each directory, in the order that they were added."""
        return [collection.status for collection in self._list_collections()]

    def get_indexes(self, directories: Iterable[Path]) -> list[Index]:
        """Return the indexes of those of `directories` that are still collections."""
        with self._lock:
            return [self._collections[directory].index for directory in directories if directory in self._collections]

    def add(self, directory: Path) -> Path:
        """Keep a directory indexed from now on, and return the resolved path that it is known by."""
        directory = Path(os.path.realpath(directory.expanduser()))
        if not os.path.isdir(directory):  # noqa: PTH112  (never raises)
            raise EngineError(f"There is no folder {directory}. Check the path.")
        get_collection_store().update(lambda known: list(dict.fromkeys([*known, directory])))
        with self._lock:
            self._collections.setdefault(directory, self._open_collection(directory))
        self.refresh()
        return directory

    def remove(self, directory: Path) -> None:
        """Delete a collection's index. The directory is not touched."""
        with self._lock:
            if collection := self._collections.pop(directory, None):
                collection.cancel.set()
                collection.index.close()
        remove_collection(directory)

    def refresh(self, *, retry_failures: bool = False) -> None:
        """Look for changes now. A file that failed is otherwise tried again only when it changes."""
        for collection in self._list_collections():
            collection.retries_failures |= retry_failures
        self._wake.set()

    def close(self) -> None:
        """Stop, and wait for the thread. What is indexed stays."""
        self._is_closing = True
        for collection in self._list_collections():
            collection.cancel.set()
        self._wake.set()
        self._thread.join()
        for collection in self._list_collections():
            collection.index.close()

    def _open_collection(self, directory: Path) -> _Collection:
        return _Collection(CollectionStatus(directory), open_index(directory, self._embedder))

    def _list_collections(self) -> list[_Collection]:
        with self._lock:
            return list(self._collections.values())

    def _run(self) -> None:
        try:
            delete_unused_indexes()
        except EngineError as error:
            _log.warning("%s", error)
        while not self._is_closing:
            with DocumentReader() as reader:
                for collection in self._list_collections():
                    self._update_collection(collection, reader)
            files = sum(status.file_count + len(status.failures) for status in self.list_statuses())
            self._wake.wait(self._rescan_seconds * max(files / _FILES_PER_RESCAN, 1))
            self._wake.clear()

    def _update_collection(self, collection: _Collection, reader: DocumentReader) -> None:
        def set_status(status: CollectionStatus) -> None:
            if status != collection.status and not collection.cancel.is_set():
                collection.status = status
                self._on_status(status)

        def on_progress(progress: Progress) -> None:
            percent = replace(progress, fraction=round(progress.fraction or 0, 2))  # at most 101 reports
            set_status(replace(collection.status, progress=percent))

        index, directory = collection.index, collection.status.directory
        try:
            if collection.retries_failures:
                collection.retries_failures = False
                for failure in index.list_failures():
                    if not failure.is_partial:
                        index.remove_file(failure.path)
            failures = Indexer(self._embedder, on_progress, collection.cancel, background=True).update_index(
                index, directory, reader
            )
            index.preload_vectors()
            set_status(CollectionStatus(directory, None, *index.get_counts(), tuple(failures)))
        except Cancelled:
            pass
        except Exception as error:  # whatever went wrong, the other directories go on
            if not isinstance(error, EngineError):
                _log.exception("Indexing %s failed.", directory)
            set_status(replace(collection.status, progress=None, error=str(error)))
