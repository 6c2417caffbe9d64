"""The rows of the list of models: their cells, sorting and filtering."""

import re
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from parlour.library.listing import ModelListing
from parlour.library.load_options import get_load_options
from parlour.library.local.model_info import REFERENCE_CONTEXT_LENGTH, LocalModel
from parlour.library.local.search_paths import ModelSource
from parlour.library.memory_estimate import FitStatus, GpuBudget, SystemResources, estimate_memory
from parlour.settings import load_settings
from parlour.utils.formatting import format_context_length, format_count, format_size
from parlour_engine.survey import survey

DIRECTORY_PURPOSE = "folder"
"""The purpose of a row that stands for a directory that could not be searched."""
IN_USE = "In use"
NOT_FOR_CHAT = "No chat"
CANNOT_RUN = "Cannot run"
UNAVAILABLE = "Unavailable"

_STATES = (IN_USE, *FitStatus, "", NOT_FOR_CHAT, CANNOT_RUN, UNAVAILABLE)


@dataclass(frozen=True)
class ModelRow:
    """A model, and its status on this computer."""

    model: LocalModel
    state: str

    @property
    def is_usable(self) -> bool:
        """Whether it can be loaded for chat, as far as is known."""
        return self.state not in (NOT_FOR_CHAT, CANNOT_RUN, UNAVAILABLE)


@dataclass(frozen=True)
class Column:
    """What a column shows of a row, and what it sorts by."""

    heading: str
    text: Callable[[ModelRow], str]
    key: Callable[[ModelRow], Any]
    is_number: bool = False


def _get_natural_sort_key(text: str) -> list[str]:
    """Puts 9B before 27B."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", text.casefold())]


def _create_text_column(heading: str, text: Callable[[LocalModel], str]) -> Column:
    return Column(heading, lambda row: text(row.model), lambda row: _get_natural_sort_key(text(row.model)))


def _create_number_column(
    heading: str, value: Callable[[LocalModel], int], format_value: Callable[[int], str]
) -> Column:
    return Column(
        heading,
        lambda row: format_value(value(row.model)) if value(row.model) else "",
        lambda row: value(row.model),
        True,
    )


COLUMNS = (
    _create_text_column("Name", lambda model: model.name),
    _create_text_column("Family", lambda model: model.architecture),
    _create_number_column("Params", lambda model: model.parameters, format_count),
    _create_text_column("Quant", lambda model: model.quantisation),
    _create_number_column("Size", lambda model: model.size_bytes, format_size),
    _create_number_column("Context", lambda model: model.trained_context, format_context_length),
    Column("Fit", lambda row: row.state, lambda row: _STATES.index(row.state)),
)


def build_rows(
    listing: ModelListing,
    resources: SystemResources | None,
    in_use: Path | None,
    gpu_statuses: Mapping[Path, FitStatus],
) -> list[ModelRow]:
    """A row for each model, and for each directory that failed."""
    rows = [
        ModelRow(model, _get_state(model, resources, in_use, gpu_statuses.get(model.path))) for model in listing.models
    ]
    for directory in listing.unreadable:
        problem = f"Parlour cannot look for models in this folder. {directory.reason}"
        name = directory.path.name or str(directory.path)
        rows.append(
            ModelRow(
                LocalModel(name, directory.path, 0, "", problem, ModelSource.DIRECTORY, DIRECTORY_PURPOSE), UNAVAILABLE
            )
        )
    return rows


def estimate_gpu_statuses(
    models: Iterable[LocalModel], resources: SystemResources, cancel: threading.Event
) -> dict[Path, FitStatus]:
    """Return the fit status of each model that would use a GPU. Only those models' files are read."""
    defaults, statuses = load_settings().load_defaults, {}
    for model in models:
        if cancel.is_set() or model.problem or not model.is_for_chat:
            continue
        options = get_load_options(model.path, defaults)
        if gpu := GpuBudget.find(options.gpu_layers):
            context = min(REFERENCE_CONTEXT_LENGTH, model.trained_context)
            statuses[model.path] = estimate_memory(survey(model.path, options.kv_type), context, resources, gpu).status
    return statuses


def filter_and_sort_rows(rows: Iterable[ModelRow], query: str, column: int, is_descending: bool) -> list[ModelRow]:
    """The rows that have every word of `query`, sorted. Those that cannot be used come last in any order."""
    words = query.casefold().split()

    def matches(row: ModelRow) -> bool:
        text = " ".join([*(each.text(row) for each in COLUMNS), row.model.source]).casefold()
        return all(word in text for word in words)

    ordered = sorted(filter(matches, rows), key=COLUMNS[column].key, reverse=is_descending)
    return sorted(ordered, key=lambda row: (not row.is_usable, row.state == UNAVAILABLE))


def _get_state(
    model: LocalModel, resources: SystemResources | None, in_use: Path | None, gpu_status: FitStatus | None
) -> str:
    if not model.is_for_chat:
        return NOT_FOR_CHAT
    if model.problem:
        return CANNOT_RUN
    if model.path == in_use:
        return IN_USE
    if gpu_status:
        return gpu_status
    return resources.get_requirement(model.memory_bytes).status if resources and model.is_inspected else ""
