"""The list of directories that are collections. Unlike the indexes, it is quick to import."""

from pathlib import Path

from parlour.utils.json_store import JsonFile
from parlour.utils.paths import get_data_directory


def get_collection_store() -> JsonFile[list[Path]]:
    """Return the file that lists the collections."""
    return JsonFile(get_data_directory() / "collections.json", list[Path])


def list_collection_directories() -> list[Path]:
    """The directories that are kept indexed. They may no longer exist."""
    return get_collection_store().read()
