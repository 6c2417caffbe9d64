"""Errors that are shown to the user, and their formatting."""

import logging

from parlour_engine.errors import EngineError

_log = logging.getLogger(__name__)


class CommandError(Exception):
    """A command failed. The message names the cause and the fix, and is printed unchanged."""


def format_error(error: Exception) -> str:
    """Return the message to show for `error`. An unexpected error is also logged with its traceback."""
    if isinstance(error, EngineError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There is not enough free memory. Close other programs, or choose a smaller model."
    _log.error("Unexpected error", exc_info=error)
    return f"Parlour met an unexpected error: {error!r}"
