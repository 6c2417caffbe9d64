"""The curated list of models, and the recommendation for a computer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import msgspec

from parlour.library.hub.names import HubName
lazy from parlour.library.candidates import DownloadCandidate, check_architecture
lazy from parlour.library.memory_estimate import FitStatus, SystemResources

MIN_RECOMMENDED_TOKENS_PER_SECOND = 10
"""About twice a person's reading speed."""


@dataclass(frozen=True)
class _CatalogueEntry:
    title: str
    about: str
    repo: str
    architecture: str
    licence: str
    download_bytes: int
    quant: str | None = None
    file_bytes: int | None = None
    active_share: float = 1.0

    def to_candidate(self) -> DownloadCandidate:
        file_bytes = self.file_bytes or self.download_bytes
        return DownloadCandidate(
            HubName(self.repo, self.quant),
            self.title,
            self.download_bytes,
            file_bytes,
            about=self.about,
            licence=self.licence,
            active_weight_bytes=round(file_bytes * self.active_share),
        )


@dataclass(frozen=True)
class _Catalogue:
    chat: list[_CatalogueEntry]
    helpers: dict[str, int]


def list_catalogue() -> list[DownloadCandidate]:
    """The chat models that this build can run, from the least capable to the most."""
    return [entry.to_candidate() for entry in _load_catalogue().chat if check_architecture(entry.architecture) is None]


def recommend_model(candidates: Sequence[DownloadCandidate], resources: SystemResources) -> DownloadCandidate:
    """Return the most capable model that fits in memory and decodes fast enough, or else the least capable."""
    suitable = [
        candidate
        for candidate in candidates
        if candidate.estimate_memory(resources).status is FitStatus.FITS
        and resources.estimate_decode_speed(candidate.active_weight_bytes) >= MIN_RECOMMENDED_TOKENS_PER_SECOND
    ]
    return suitable[-1] if suitable else candidates[0]


def get_catalogue_download_bytes(name: HubName) -> int | None:
    """The size of the download, if the catalogue has it."""
    sizes = {HubName(entry.repo, entry.quant): entry.download_bytes for entry in _load_catalogue().chat}
    return sizes.get(name) or _load_catalogue().helpers.get(name.repo)


@cache
def _load_catalogue() -> _Catalogue:
    return msgspec.toml.decode((files("parlour") / "resources" / "catalogue.toml").read_bytes(), type=_Catalogue)
