"""Formats the status of a collection."""

from parlour.utils.formatting import format_quantity
lazy from parlour.documents.collections import CollectionStatus

_MAX_LISTED_FAILURES = 1000


def format_status(status: CollectionStatus) -> str:
    """Return a collection's progress, or its counts."""
    if progress := status.progress:
        return f"{progress.stage}…" if progress.fraction is None else f"{progress.stage}  ·  {progress.fraction:.0%}"
    return f"{format_quantity(status.file_count, 'file')} indexed  ·  {format_quantity(status.chunk_count, 'passage')}"


def format_failures(status: CollectionStatus) -> str:
    """A line for each file that was left out, with the reason."""
    lines = [
        f"{each.path.relative_to(status.directory)}: {each.reason}" for each in status.failures[:_MAX_LISTED_FAILURES]
    ]
    if rest := len(status.failures[_MAX_LISTED_FAILURES:]):
        lines.append(f"And {rest:,} more, which `parlour search` lists.")
    return "\n".join(lines).encode(errors="replace").decode()
