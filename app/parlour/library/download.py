"""Downloads a model from Hugging Face into the library, or imports one to a file.

Both calls block, report progress on the calling thread, and raise only `EngineError`, or `Cancelled` soon after
`cancel` is set. The hub's and the importer's libraries are slow to import, so they are imported lazily.
"""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from parlour.library.catalogue import get_catalogue_download_bytes
from parlour.library.hub.names import HubName, choose_gguf, require_hub_name
from parlour.library.local.discovery import DiscoveredModel, discover_models
from parlour.library.local.download_registry import install_download
from parlour.library.local.search_paths import ModelSource, get_library_path, list_third_party_paths
from parlour.utils.paths import find_existing_path
from parlour.utils.progress import Progress
from parlour_engine import EngineError
lazy from parlour.library.hub.browsing import list_candidates
lazy from parlour.library.hub.download_job import ModelDownloadJob
lazy from parlour.library.local.model_info import describe_model

__all__ = [
    "DEFAULT_MODEL",
    "Progress",
    "choose_copy",
    "download_bytes",
    "find_pulled",
    "import_model",
    "list_copies_by_repo",
    "pull",
]

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def pull(spec: str, progress: Callable[[Progress], None] | None = None, cancel: threading.Event | None = None) -> Path:
    """Return the file for REPO[:QUANT], first downloading it if this computer has no valid copy.

    After a cancellation or a failure the partial download is kept, and the next call resumes it.
    """
    name = require_hub_name(spec)
    if path := find_pulled(name):
        return path

    job = ModelDownloadJob(progress, cancel)
    with job.lock_staging_directory(name) as staging:
        # Another process may have fetched it while this one waited for the directory.
        if path := find_pulled(name):
            return path
        return install_download(job.pull(name, staging), name.repo)


def download_bytes(spec: str, cancel: threading.Event | None = None) -> int:
    """About how much `pull` would download: 0 if the model is here. The catalogue's models need no network."""
    name = require_hub_name(spec)
    if find_pulled(name):
        return 0
    if size := get_catalogue_download_bytes(name):
        return size

    candidate = list_candidates(name, cancel).default
    if candidate is None:
        raise EngineError(f"{name.repo} has no {name.quant} file.")
    return candidate.download_bytes


def find_pulled(name: HubName) -> Path | None:
    """Find a usable copy of `name` that Parlour or another program fetched. Letter case does not matter."""
    copies = list_copies_by_repo().get(name.repo.lower(), [])
    while path := choose_copy(copies, name):
        if describe_model(path).problem is None:
            return path
        copies.remove(path)
    return None


def list_copies_by_repo() -> dict[str, list[Path]]:
    """Return the files whose directories name their repository, by its lower-case name. No file is opened."""
    copies: dict[str, list[Path]] = {}
    stores = [
        store for store in list_third_party_paths() if store.source in (ModelSource.HUGGING_FACE, ModelSource.LM_STUDIO)
    ]
    for search_path in (get_library_path(), *stores):
        for found in discover_models(search_path):
            if isinstance(found, DiscoveredModel):
                copies.setdefault(found.repo.lower(), []).append(found.path)
    return copies


def choose_copy(copies: Sequence[Path], name: HubName) -> Path | None:
    """The file that `name` means, among those from its repository."""
    chosen = choose_gguf([path.name for path in copies], name.quant)
    return next((path for path in copies if path.name == chosen), None)


def import_model(
    source: str,
    output: Path,
    quant: str = "Q8_0",
    progress: Callable[[Progress], None] | None = None,
    cancel: threading.Event | None = None,
) -> None:
    """Write the checkpoint at `source`, a directory or a hub name, to `output` as a GGUF file."""
    job = ModelDownloadJob(progress, cancel)
    path = find_existing_path(source)
    name = HubName.parse(source)
    if path is not None and path.is_dir():
        job.import_directory(path, output, quant)
    elif path is None and name is not None:
        job.import_repository(name.repo, output, name.quant or quant)
    else:
        raise EngineError(
            f'"{source}" is neither a folder nor the name of a Hugging Face model. '
            "Give the folder that holds the checkpoint's config.json, or OWNER/NAME."
        )
