"""Where the index of a file or directory is kept."""

import os
import time
from contextlib import suppress
from pathlib import Path

import xxhash

from parlour.documents.collection_list import get_collection_store, list_collection_directories
from parlour.documents.embedder import Embedder
from parlour.documents.index import Index
from parlour.documents.index_database import delete_database
from parlour.utils.paths import get_cache_directory
from parlour_engine import EngineError

UNUSED_SECONDS = 7 * 24 * 3600

# Raise it when the schema, the readers or the splitting change. Older indexes are then built again, and expire.
_VERSION = 1


def open_index(root: Path, embedder: Embedder) -> Index:
    """The saved index of a resolved path, which is empty at first. Each embedding model has its own."""
    return Index(_get_index_directory() / f"{_hash_path(root)}-{_VERSION}-{embedder.fingerprint}.sqlite3")


def delete_indexes(root: Path) -> None:
    """Delete every saved index of a resolved path."""
    for path in _get_index_directory().glob(f"{_hash_path(root)}-*.sqlite3"):
        delete_database(path)


def remove_collection(directory: Path) -> None:
    """Take a directory off the list, and delete its indexes, which must not be open."""
    get_collection_store().update(lambda known: [each for each in known if each != directory])
    try:
        delete_indexes(directory)
    except OSError as error:
        raise EngineError(f"The index of {directory} cannot be deleted: {error.strerror}.") from error


def delete_unused_indexes() -> None:
    """Delete what has not been opened for a week, except this version's indexes of collections, with any model."""
    kept = tuple(f"{_hash_path(directory)}-{_VERSION}-" for directory in list_collection_directories())
    for path in _get_index_directory().glob("*.sqlite3"):
        with suppress(OSError):
            if not path.name.startswith(kept) and path.stat().st_mtime < time.time() - UNUSED_SECONDS:
                delete_database(path)


def _hash_path(root: Path) -> str:
    return xxhash.xxh3_128_hexdigest(os.fsencode(root))


def _get_index_directory() -> Path:
    return get_cache_directory() / "documents"
