"""Records the files that Parlour downloaded, because those are the only ones that it deletes or replaces."""

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from parlour.utils.json_store import JsonFile, encode_path
from parlour.utils.paths import get_data_directory, get_models_directory
from parlour_engine import EngineError
from parlour_engine.files.splits import part_paths

_Registry = dict[str, tuple[int, int]]
"""By path within the models directory: the size, and the modification time in whole seconds."""


def install_download(parts: Sequence[Path], repo: str) -> Path:
    """Move a finished download to its repository's directory, and return its first part.

    If a file that is not Parlour's own has the name of a part, it goes to a numbered directory inside that one.
    """
    default, registry = get_models_directory() / repo, _get_store().read()

    def is_free(file: Path) -> bool:
        return not os.path.lexists(file) or registry.get(_get_key(file)) == _get_signature(file)

    directories = chain([default], (default / str(number) for number in count(2)))
    directory = next(directory for directory in directories if all(is_free(directory / part.name) for part in parts))
    directory.mkdir(parents=True, exist_ok=True)
    moved = [part.replace(directory / part.name) for part in parts]
    record_downloaded(moved)
    return moved[0]


def record_downloaded(files: Sequence[Path]) -> None:
    """Register files that Parlour has just put in its models directory."""
    _get_store().update(lambda registry: registry | {_get_key(file): _get_signature(file) for file in files})


def was_downloaded(path: Path) -> bool:
    """Whether every part of the model that is there is a file that Parlour downloaded, and is unchanged."""
    if not path.is_relative_to(get_models_directory()):
        return False
    with suppress(OSError):
        registry = _get_store().read()
        parts = [part for part in part_paths(path) if part.exists()]
        return bool(parts) and all(registry.get(_get_key(part)) == _get_signature(part) for part in parts)
    return False


def delete_model(path: Path) -> None:
    """Delete every part of a downloaded model. Any other file is rejected."""
    if not was_downloaded(path):
        raise EngineError(f"Parlour did not download {path}, so it will not delete it.")
    parts = part_paths(path)
    try:
        for part in parts:
            part.unlink(missing_ok=True)
    except OSError as error:
        raise EngineError(f"{error.filename} cannot be deleted: {error.strerror}.") from error
    deleted_keys = set(map(_get_key, parts))
    _get_store().update(
        lambda registry: {key: signature for key, signature in registry.items() if key not in deleted_keys}
    )
    with suppress(OSError):  # The repository's and the owner's directories go too, if they are empty.
        for directory in path.relative_to(get_models_directory()).parents[:-1]:
            (get_models_directory() / directory).rmdir()


def _get_key(file: Path) -> str:
    return encode_path(file.relative_to(get_models_directory()))


def _get_signature(file: Path) -> tuple[int, int]:
    status = file.lstat()
    return status.st_size, int(status.st_mtime)


def _get_store() -> JsonFile[_Registry]:
    return JsonFile(get_data_directory() / "downloaded.json", _Registry)
