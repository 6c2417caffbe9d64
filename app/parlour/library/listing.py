"""Lists the models on this computer: first from their leading metadata, then as the engine inspects each."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from parlour.library.local.discovery import DiscoveredModel, UnreadableDirectory, discover_models
from parlour.library.local.model_info import LocalModel, SurveyCache, inspect_model, read_basic_info
from parlour.library.local.search_paths import ModelSource, SearchPath, list_search_paths
from parlour.utils.tasks import run_in_daemon_thread

SEARCH_TIMEOUT_SECONDS = 30.0
"""A search path that takes longer than this is reported as unreadable."""

_UPDATE_SECONDS = 0.3

_SearchResult = list[tuple[str, LocalModel] | UnreadableDirectory]
"""Of one search path. Each model comes with its real path."""


@dataclass(frozen=True)
class ModelListing:
    """Models in order of name, and the directories that could not be searched."""

    models: Sequence[LocalModel] = ()
    unreadable: Sequence[UnreadableDirectory] = ()
    is_complete: bool = False


def list_models(directories: Sequence[Path] = ()) -> list[LocalModel]:
    """Describe the models under `directories`, or everywhere if none is given. It includes those not for chat."""
    return list(get_full_listing(directories).models)


def get_full_listing(directories: Sequence[Path] = ()) -> ModelListing:
    """Like `list_models`, with the directories that could not be read."""
    *_, listing = scan_models(
        [SearchPath(directory.absolute(), ModelSource.DIRECTORY) for directory in directories] or list_search_paths()
    )
    return listing


def scan_models(search_paths: Sequence[SearchPath], cancel: threading.Event | None = None) -> Iterator[ModelListing]:
    """Yield increasingly complete listings, and last a complete one unless `cancel` is set.

    Each search path is scanned on its own thread, so a slow or dead drive blocks no other.
    """
    is_cancelled: Callable[[], bool] = cancel.is_set if cancel else lambda: False
    cache = SurveyCache()
    searches = {
        search_path: run_in_daemon_thread(partial(_search_path, search_path, cache), "parlour-search")
        for search_path in search_paths
    }
    deadline = time.monotonic() + SEARCH_TIMEOUT_SECONDS
    inspected: dict[Path, LocalModel] = {}
    previous = None
    try:
        while not is_cancelled():
            is_waiting = bool(wait(searches.values(), _UPDATE_SECONDS).not_done) and time.monotonic() < deadline
            listing = _merge_results(searches, inspected, is_waiting)
            if listing != previous and (listing.models or not is_waiting):
                yield (previous := listing)
            if listing.is_complete:
                return
            next_update = time.monotonic() + _UPDATE_SECONDS
            for model in listing.models:
                if not model.is_inspected and time.monotonic() < next_update and not is_cancelled():
                    version = cache.get_version(model)
                    inspected[model.path] = inspect_model(model)
                    cache.add(version, inspected[model.path])
    finally:
        cache.save()


def _search_path(search_path: SearchPath, cache: SurveyCache) -> _SearchResult:
    return [
        (os.path.realpath(item.path), cache.get(read_basic_info(item))) if isinstance(item, DiscoveredModel) else item
        for item in discover_models(search_path)
    ]


def _merge_results(
    searches: dict[SearchPath, Future[_SearchResult]], inspected: dict[Path, LocalModel], is_waiting: bool
) -> ModelListing:
    by_file: dict[str, LocalModel] = {}
    unreadable: list[UnreadableDirectory] = []
    for search_path, search in searches.items():
        if not search.done():
            if not is_waiting:
                unreadable.append(
                    UnreadableDirectory(search_path.path, "It does not answer. If it is on a network, check that.")
                )
            continue
        for item in search.result():
            if isinstance(item, UnreadableDirectory):
                unreadable.append(item)
            else:
                file, model = item
                by_file.setdefault(file, inspected.get(model.path, model))
    models = sorted(by_file.values(), key=lambda model: (model.name.casefold(), model.path))
    is_complete = not is_waiting and all(model.is_inspected for model in models)
    return ModelListing(models, list(dict.fromkeys(unreadable)), is_complete)
