"""Resolves a MODEL argument to a file."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from pathlib import Path

from parlour.library.download import DEFAULT_MODEL, find_pulled, pull
from parlour.library.hub.names import HubName
from parlour.library.local.discovery import DiscoveredModel, discover_models
from parlour.library.local.file_names import is_gguf_name
from parlour.library.local.search_paths import ModelSource, SearchPath, get_library_path, list_search_paths
from parlour.utils.paths import find_existing_path
from parlour.utils.progress import Progress
from parlour.utils.tasks import run_in_daemon_thread
from parlour_engine import EngineError
lazy from parlour.library.listing import SEARCH_TIMEOUT_SECONDS
lazy from parlour.library.local.model_info import inspect_model, read_basic_info


def resolve_model(
    name: str | None, progress: Callable[[Progress], None] | None = None, cancel: threading.Event | None = None
) -> Path:
    """Resolve `name` as a file, a name in the library or a hub name, in that order. Only a hub name is downloaded.

    With no name, return `find_preferred_local_model`, or download the default model if the library has nothing to run.
    """
    if name is None:
        return find_preferred_local_model() or pull(DEFAULT_MODEL, progress, cancel)
    path = find_existing_path(name)
    if path is not None and not path.is_dir():
        return path
    if in_library := _find_by_name(name):
        return in_library
    if path is not None:
        raise EngineError(f"{name} is a folder. Give a .gguf file, or turn a checkpoint into one with: parlour import")
    is_hub_name = HubName.parse(name) is not None
    if is_gguf_name(name) and not is_hub_name:
        raise EngineError(f"There is no such file: {name}. Check the path.")
    if not is_hub_name:
        raise EngineError(
            f'There is no file or model named "{name}". '
            "Give a .gguf file, the name of a model in the library, or a Hugging Face name such as OWNER/NAME."
        )
    return pull(name, progress, cancel)


def find_preferred_local_model() -> Path | None:
    """Return the default model if it is here, or else a chat model in Parlour's directory. Never downloads."""
    models = (
        inspect_model(read_basic_info(found))
        for found in sorted(_discover_models([get_library_path()]), key=lambda entry: entry.name.casefold())
    )
    usable = (model.path for model in models if model.is_for_chat and model.problem is None)
    return find_pulled(HubName(DEFAULT_MODEL)) or next(usable, None)


def _find_by_name(name: str) -> Path | None:
    """Parlour's own directory comes first, and the rest of the computer is searched only if it has no such model."""
    matches = _filter_by_name(name, _discover_models([get_library_path()]))
    if not matches:
        # Only Ollama's names can have a slash, so a hub name need not wait for a search of every directory.
        matches = _filter_by_name(
            name,
            _discover_models(
                [entry for entry in list_search_paths() if "/" not in name or entry.source is ModelSource.OLLAMA]
            ),
        )
    if len(matches) > 1:
        raise EngineError(f'Several models are named "{name}". Give one of these: {", ".join(map(str, matches))}')
    return matches[0] if matches else None


def _filter_by_name(name: str, models: list[DiscoveredModel]) -> list[Path]:
    for fold in (str, str.casefold):
        matches = [
            found.path for found in models if fold(name) in map(fold, (found.name, found.path.stem, found.path.name))
        ]
        if matches:
            return list({os.path.realpath(path): path for path in matches}.values())
    return []


def _discover_models(search_paths: list[SearchPath]) -> list[DiscoveredModel]:
    """Search paths that time out are left out."""
    searches = [
        run_in_daemon_thread(partial(_search_path, search_path), "parlour-search") for search_path in search_paths
    ]
    wait(searches, SEARCH_TIMEOUT_SECONDS)
    return [found for search in searches if search.done() for found in search.result()]


def _search_path(search_path: SearchPath) -> list[DiscoveredModel]:
    return [found for found in discover_models(search_path) if isinstance(found, DiscoveredModel)]
