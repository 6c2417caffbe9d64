"""Formats the picker's descriptions of models and downloads."""

import os

from parlour.library.candidates import DownloadCandidate
from parlour.library.download_queue import Download, DownloadState
from parlour.library.local.model_info import LocalModel
from parlour.library.local.search_paths import ModelSource
from parlour.library.memory_estimate import FitStatus, MemoryEstimate, MemoryRequirement, SystemResources
from parlour.utils.formatting import format_size, format_speed, format_transfer

_PURPOSES = {
    "embedding": "This is an embedding model. It turns text into numbers for searching, and cannot chat.",
    "speech": "This is a speech model. It writes down what is said, and cannot chat.",
    "projector": "This is a projector, which gives another model pictures or sound. It cannot chat.",
}


def format_unsupported_reason(model: LocalModel) -> str:
    """Why a model cannot be chosen, or empty. Its directory is shown elsewhere, so the reason gives only file names."""
    problem = (model.problem or "").replace(f"{model.path.parent}{os.sep}", "")
    if model.source is ModelSource.OLLAMA:
        problem = problem.replace(model.path.name, model.name)
    return _PURPOSES.get(model.purpose) or problem


def format_requirement(requirement: MemoryRequirement) -> str:
    """Such as "1.2 GB of 6.0 GB free"."""
    return f"{format_size(requirement.needed_bytes)} of {format_size(requirement.free_bytes)} free"


def format_estimate(estimate: MemoryEstimate) -> str:
    """Return the expected speed or, if the model does not fit, the sizes and a fix."""
    speed = f"About {format_speed(estimate.tokens_per_second)} tokens a second on this computer."
    if len(estimate.requirements) > 1:
        speed = f"About {format_speed(estimate.tokens_per_second)} tokens a second without the GPU."
    if estimate.status is FitStatus.PARTIAL_OFFLOAD:
        return f"{speed} The layers that do not fit on the GPU run on the CPU."
    if estimate.status is FitStatus.FITS:
        return speed
    if estimate.status is FitStatus.TIGHT:
        return f"{speed} It leaves little memory for other programs."
    short = next(requirement for requirement in estimate.requirements if requirement.status is FitStatus.TOO_LARGE)
    advice = "Close other programs or choose a smaller model, or it will be very slow."
    if estimate.max_context_length:
        advice = f"A context of {estimate.max_context_length:,} tokens fits."
    return f"It needs {format_shortfall(short)}. {advice}"


def format_shortfall(requirement: MemoryRequirement) -> str:
    """Such as "2.8 GB of RAM, and 2.0 GB is free"."""
    needed, free = format_size(requirement.needed_bytes), format_size(requirement.free_bytes)
    return f"{needed} of {requirement.device}, and {free} is free"


def format_candidate_details(candidate: DownloadCandidate, resources: SystemResources | None) -> str:
    """Sizes, licence and speed, as far as they are known."""
    parts = [f"{format_size(candidate.download_bytes)} download"] if candidate.download_bytes else []
    if candidate.file_bytes != candidate.download_bytes:
        parts.append(f"{format_size(candidate.file_bytes)} on disk")
    if (
        resources
        and candidate.active_weight_bytes
        and candidate.estimate_memory(resources).status is not FitStatus.TOO_LARGE
    ):
        parts.append(
            f"about {format_speed(resources.estimate_decode_speed(candidate.active_weight_bytes))} tokens a second"
        )
    return " · ".join(filter(None, [*parts, candidate.licence]))


def format_download_status(download: Download) -> str:
    """The line under a download's bar."""
    progress = download.progress
    amount = (
        format_transfer(progress.transfer) if progress and progress.transfer and progress.transfer.done_bytes else ""
    )
    if download.state is DownloadState.RUNNING and progress:
        percent = f" {progress.fraction:.0%}" if progress.fraction else "…"
        return amount or f"{progress.stage}{percent}"
    labels = {
        DownloadState.WAITING: "Waiting for its turn",
        DownloadState.PAUSED: "Paused",
        DownloadState.FAILED: "Stopped",
    }
    return " · ".join(filter(None, [labels.get(download.state), amount]))
