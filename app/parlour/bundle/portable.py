"""Portable mode: with a directory named `parlour-data` beside the program, everything is kept in it."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

lazy from parlour.settings import SettingsError, load_settings, save_settings
lazy from parlour_engine import EngineError

DIRECTORY_NAME = "parlour-data"


def use_portable_directory(program: Path) -> None:
    """Set `PARLOUR_HOME` to the directory beside `program`, if it exists and the variable is unset."""
    directory = program.parent / DIRECTORY_NAME
    if directory.is_dir() and not os.environ.get("PARLOUR_HOME"):
        os.environ["PARLOUR_HOME"] = str(directory)
        _relocate_last_model(directory)


def _relocate_last_model(directory: Path) -> None:
    """The directory may have been moved or copied, or its drive mounted elsewhere."""
    with suppress(SettingsError, EngineError, OSError):  # the command reports these itself
        settings = load_settings()
        last = Path(settings.last_model)
        old_directory = next((parent for parent in last.parents if parent.name == DIRECTORY_NAME), directory)
        if old_directory != directory and (moved := directory / last.relative_to(old_directory)).is_file():
            save_settings(replace(settings, last_model=str(moved)))
