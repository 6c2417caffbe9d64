"""Searches Hugging Face, and lists a repository's download candidates. The calls block, and raise `EngineError`."""

import re
import threading
from collections import Counter
from dataclasses import dataclass
from pathlib import PurePosixPath

from parlour.library.candidates import DownloadCandidate
from parlour.library.hub import checkpoints, client
from parlour.library.hub.download_job import build_no_checkpoint_error, check_gguf
from parlour.library.hub.names import HubName, choose_gguf, get_quant_name, list_chat_ggufs, list_parts
from parlour.library.local.file_names import get_model_stem
from parlour_engine import EngineError
from parlour_engine.convert import RECIPES

MAX_QUERY_CHARACTERS = 1000

_CHAT_TASKS = ("", "text-generation", "image-text-to-text", "any-to-any", "conversational", "translation")
_QUALITY_DESCRIPTIONS = (
    (2, "The smallest, with a great loss of quality."),
    (3, "Small, with a loss of quality that shows."),
    (4, "A good balance of size, speed and quality."),
    (6, "A little better than 4 bits, and slower."),
    (8, "Almost the original’s quality."),
    (32, "The original’s quality, but large and slow."),
)
"""By the maximum bits per weight."""


@dataclass(frozen=True)
class RepositoryCandidates:
    """A repository's candidates, smallest first. `default` is the requested one, or the one that `pull` would take."""

    summary: client.RepositorySummary
    candidates: list[DownloadCandidate]
    default: DownloadCandidate | None


def browse_hub(
    query: str, cancel: threading.Event | None = None
) -> RepositoryCandidates | list[client.RepositorySummary]:
    """Open the repository that `query` names, or else search for chat models that match it."""
    query = query.strip()
    if len(query) > MAX_QUERY_CHARACTERS:
        raise EngineError(f"A search can have at most {MAX_QUERY_CHARACTERS:,} characters.")
    if name := HubName.parse(query):
        return list_candidates(name, cancel)
    if "://" in query:
        raise EngineError("That is not the address of a model on Hugging Face. Paste one that is, or search by name.")
    return [summary for summary in client.search_models(query, cancel) if summary.task in _CHAT_TASKS]


def list_candidates(name: HubName, cancel: threading.Event | None = None) -> RepositoryCandidates:
    """A repository's GGUF models or, if it has none, the files that its checkpoint can be imported as."""
    repository = client.get_repository(name.repo, cancel)
    if files := list_chat_ggufs(repository.files):
        quants = Counter(map(get_quant_name, files))
        candidates = {file: _build_gguf_candidate(repository, file, quants) for file in files}
        default = candidates.get(choose_gguf(files, name.quant) or "")
    elif checkpoints.has_checkpoint(repository.files):
        candidates = {quant: _build_import_candidate(repository, quant) for quant in RECIPES}
        default = candidates.get(name.quant or checkpoints.DEFAULT_IMPORT_QUANT)
    else:
        raise build_no_checkpoint_error(name.repo)
    distinct = {candidate.name: candidate for candidate in candidates.values()}.values()
    return RepositoryCandidates(
        repository.summary, sorted(distinct, key=lambda candidate: candidate.file_bytes), default
    )


def _build_gguf_candidate(repository: client.Repository, file: str, quants: Counter[str]) -> DownloadCandidate:
    parts = [repository.files[part] for part in list_parts(file) if part in repository.files]
    size = sum(part.size_bytes for part in parts)
    quant = get_quant_name(file)
    name = HubName(repository.name, quant if quants[quant] == 1 else get_model_stem(file).upper())
    description = " ".join(
        filter(None, [_describe_quality(quant), f"It comes in {len(parts)} parts." if len(parts) > 1 else ""])
    )
    return DownloadCandidate(name, get_model_stem(file), size, size, description, problem=check_gguf(repository, file))


def _describe_quality(quant: str) -> str:
    bits = re.match(r"(?:[IT]?Q|B?F|MXFP)(\d+)", quant)
    return next(
        (description for max_bits, description in _QUALITY_DESCRIPTIONS if bits and int(bits[1]) <= max_bits), ""
    )


def _build_import_candidate(repository: client.Repository, quant: str) -> DownloadCandidate:
    small = sum(repository.files[file].size_bytes for file in checkpoints.list_auxiliary_files(repository.files))
    return DownloadCandidate(
        HubName(repository.name, quant),
        f"{PurePosixPath(repository.name).name}-{quant}",
        checkpoints.get_weight_bytes(repository) + small,
        round(checkpoints.get_parameter_count(repository) * RECIPES[quant].bytes_per_weight),
        f"{_describe_quality(quant)} Parlour converts it after the download.",
    )
