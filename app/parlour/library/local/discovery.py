"""Finds the model files under a search path, without opening them."""

import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from parlour.library.local.file_names import find_first_existing_part, get_model_name, is_gguf_name
from parlour.library.local.ollama import list_named_blobs
from parlour.library.local.search_paths import ModelSource, SearchPath
from parlour_engine.files.splits import first_part

MAX_DIRECTORIES = 50_000
"""For each search path. Adding a whole disk by mistake must not stall the listing."""


@dataclass(frozen=True)
class DiscoveredModel:
    """A model's file, or its first existing part."""

    name: str
    path: Path
    source: ModelSource
    repo: str = ""
    """The Hugging Face repository that it came from, if its directory names one."""


@dataclass(frozen=True)
class UnreadableDirectory:
    """A directory that could not be searched."""

    path: Path
    reason: str


def discover_models(search_path: SearchPath) -> Iterator[DiscoveredModel | UnreadableDirectory]:
    """Yield each model under `search_path` once, and each unreadable directory.

    A missing third-party path is skipped.
    """
    if search_path.source is ModelSource.FILE:
        yield DiscoveredModel(
            get_model_name(search_path.path), find_first_existing_part(search_path.path), search_path.source
        )
        return
    if search_path.source not in (ModelSource.PARLOUR, ModelSource.DIRECTORY) and not os.path.lexists(search_path.path):
        return
    for item in _walk_directory(search_path.path):
        if isinstance(item, UnreadableDirectory):
            yield item
        elif item.name == "manifests":
            yield from (DiscoveredModel(name, blob, ModelSource.OLLAMA) for name, blob in list_named_blobs(item.parent))
        else:
            yield DiscoveredModel(get_model_name(item), item, search_path.source, _infer_repo(item, search_path))


def _walk_directory(root: Path) -> Iterator[Path | UnreadableDirectory]:
    """GGUF files and Ollama's directories of manifests. Links are followed, and each directory is read once."""
    pending = deque([root])
    seen: set[str] = set()
    while pending:
        directory = pending.popleft()
        real = os.path.realpath(directory)
        if real in seen:
            continue
        seen.add(real)
        if len(seen) > MAX_DIRECTORIES:
            yield UnreadableDirectory(
                root, f"It holds more than {MAX_DIRECTORIES:,} folders. Add only those with models."
            )
            return
        try:
            with os.scandir(directory) as listing:
                # Unfinished downloads are hidden, by a dot in Parlour's directory and by a prefix in GPT4All's.
                entries = {entry.name: entry for entry in listing if not entry.name.startswith((".", "incomplete-"))}
        except FileNotFoundError:
            yield UnreadableDirectory(directory, "It is not there. If it is on a drive, connect the drive.")
            continue
        except OSError as error:
            yield UnreadableDirectory(directory, f"It cannot be read: {error.strerror}.")
            continue
        if {"manifests", "blobs"} <= entries.keys():
            yield directory / "manifests"
        listed: set[Path] = set()
        for name in sorted(entries):
            if _is_directory(entries[name]):
                pending.append(directory / name)
            elif is_gguf_name(name) and (first := first_part(directory / name)) not in listed:
                listed.add(first)
                yield directory / name


def _is_directory(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def _infer_repo(path: Path, search_path: SearchPath) -> str:
    directories = path.parent.relative_to(search_path.path).parts
    if search_path.source is ModelSource.HUGGING_FACE and directories:
        return directories[0].removeprefix("models--").replace("--", "/", 1)
    return "/".join(directories[:2]) if search_path.source in (ModelSource.PARLOUR, ModelSource.LM_STUDIO) else ""
