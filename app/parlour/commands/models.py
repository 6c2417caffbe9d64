"""`parlour models`: lists the models on this computer, or those that can be downloaded."""

import json
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from parlour.library.candidates import DownloadCandidate, check_architecture
from parlour.library.catalogue import list_catalogue, recommend_model
from parlour.library.download import DEFAULT_MODEL
from parlour.library.listing import get_full_listing
from parlour.library.local.model_info import LocalModel
from parlour.library.memory_estimate import SystemResources, get_free_memory, measure_system_resources
from parlour.utils.errors import CommandError
from parlour.utils.formatting import format_context_length, format_count, format_size, format_speed
lazy from parlour.library.hub.browsing import browse_hub

type _TableRow = tuple[list[str], str | None]
"""A table row's cells, and a note to print under them."""


def run(options: Namespace) -> None:
    """Print a table, or a JSON list."""
    query = getattr(options, "online", None)
    if query is None:
        _list_local([Path(directory) for directory in options.directories], options.json)
    elif query.strip():
        _browse(query, options.json)
    else:
        resources = measure_system_resources()
        candidates = list_catalogue()
        _list_candidates(candidates, recommend_model(candidates, resources), resources, options.json)


def _list_local(directories: list[Path], as_json: bool) -> None:
    for directory in directories:
        if not directory.is_dir():
            raise CommandError(f"There is no such folder: {directory}. Check the path.")
    listing = get_full_listing(directories)
    for unreadable in listing.unreadable:
        print(f"{unreadable.path} was not searched. {unreadable.reason}", file=sys.stderr)
    if as_json:
        print(json.dumps([asdict(model) for model in listing.models], default=str))
    elif not listing.models:
        print(f"No models were found. Get one with: parlour pull {DEFAULT_MODEL}", file=sys.stderr)
    else:
        resources = measure_system_resources()
        headings = ["NAME", "SIZE", "FAMILY", "PARAMS", "QUANT", "CONTEXT", "FIT", "TOKENS/S", "PATH"]
        _print_table(headings, [_build_model_row(model, resources) for model in listing.models])


def _build_model_row(model: LocalModel, resources: SystemResources) -> _TableRow:
    fit, speed = "Cannot run" if model.is_for_chat else model.purpose.capitalize(), ""
    if model.is_for_chat and not model.problem:
        fit = resources.get_requirement(model.memory_bytes).status
        speed = format_speed(resources.estimate_decode_speed(model.active_weight_bytes))
    parameters = format_count(model.parameters) if model.parameters else ""
    context = format_context_length(model.trained_context) if model.trained_context else ""
    details = [format_size(model.size_bytes), model.architecture, parameters, model.quantisation, context]
    return [model.name, *details, fit, speed, str(model.path)], model.problem


def _browse(query: str, as_json: bool) -> None:
    found = browse_hub(query)
    if not isinstance(found, list):
        _list_candidates(found.candidates, found.default, SystemResources(get_free_memory(), 0), as_json)
    elif as_json:
        print(json.dumps([asdict(summary) for summary in found]))
    elif not found:
        print("No GGUF model has that name. Try fewer words.", file=sys.stderr)
    else:
        lines = [
            (
                [each.name, format_count(each.downloads), each.licence, "gated" if each.is_gated else ""],
                check_architecture(each.architecture),
            )
            for each in found
        ]
        _print_table(["NAME", "DOWNLOADS", "LICENCE", ""], lines)


def _list_candidates(
    candidates: Sequence[DownloadCandidate], best: DownloadCandidate | None, resources: SystemResources, as_json: bool
) -> None:
    if as_json:
        more = [
            {"name": str(each.name), "fit": each.estimate_memory(resources).status, "best": each == best}
            for each in candidates
        ]
        print(json.dumps([asdict(candidate) | extra for candidate, extra in zip(candidates, more, strict=True)]))
        return
    lines = []
    for candidate in candidates:
        cells = [
            str(candidate.name),
            format_size(candidate.download_bytes),
            candidate.estimate_memory(resources).status,
        ]
        lines.append(([*cells, candidate.licence, "recommended" if candidate == best else ""], candidate.problem))
    _print_table(["NAME", "DOWNLOAD", "FIT", "LICENCE" if candidates[0].licence else "", ""], lines)


def _print_table(headings: list[str], lines: Sequence[_TableRow]) -> None:
    rows = [([*map(_escape_control_characters, cells)], note) for cells, note in [(headings, None), *lines]]
    widths = [max(len(cells[number]) for cells, _ in rows) for number in range(len(headings))]
    for cells, note in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)).rstrip())
        if note:
            print(f"    {_escape_control_characters(note)}")


def _escape_control_characters(text: str) -> str:
    """Names come from files and from the hub, and must not send escape sequences to the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
