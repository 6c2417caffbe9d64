"""A model that can be downloaded, and the checks that are possible before the download."""

from dataclasses import dataclass

from parlour.library.hub.names import HubName
from parlour.library.memory_estimate import MemoryRequirement, SystemResources, estimate_memory_from_size
from parlour_engine.families.registry import FAMILIES
from parlour_engine.program.weight_types import WEIGHT_TYPES


@dataclass(frozen=True)
class DownloadCandidate:
    """One quantisation of one model. `file_bytes` is what stays on disk, which after an import is not the download."""

    name: HubName
    title: str
    download_bytes: int
    file_bytes: int
    about: str = ""
    licence: str = ""
    active_weight_bytes: int = 0
    """Read for each token, or 0 if that is not known."""
    problem: str | None = None

    def estimate_memory(self, resources: SystemResources) -> MemoryRequirement:
        """Estimate the memory from the file's size. The exact figure needs its header."""
        return resources.get_requirement(estimate_memory_from_size(self.file_bytes))


def check_architecture(architecture: str | None) -> str | None:
    """Return why the engine cannot run `architecture`, or None if it can or the architecture is unknown."""
    if architecture is None or architecture in FAMILIES:
        return None
    return f'Parlour cannot run "{architecture}" models. It runs: {", ".join(sorted(FAMILIES))}.'


def check_weight_type(name: str | None) -> str | None:
    """Return why the engine cannot run the weight type `name`, or None if it can or the type is unknown."""
    if name is None or name in {kind.name for kind in WEIGHT_TYPES}:
        return None
    return f"Parlour cannot run {name} weights. Choose another quantisation, such as Q4_K_M or Q8_0."
