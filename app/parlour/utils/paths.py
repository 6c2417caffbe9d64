"""The directories that Parlour stores its files in. `PARLOUR_HOME` overrides them all."""

import os
from pathlib import Path

import platformdirs

from parlour_engine import EngineError

DISK_SPACE_ADVICE = "Free some space, or set PARLOUR_HOME to a folder that has room and that you can write to."
_APP_NAME = "parlour"


def get_data_directory() -> Path:
    """Return the directory for user data, such as chats, creating it if necessary."""
    return _ensure_directory(_get_home_override() or platformdirs.user_data_path(_APP_NAME, appauthor=False))


def get_models_directory() -> Path:
    """Return the directory that models are downloaded to, creating it if necessary."""
    return _ensure_directory(get_data_directory() / "models")


def get_cache_directory() -> Path:
    """Return the directory for files that can be rebuilt, creating it if necessary."""
    return _ensure_directory(
        get_data_directory() / "cache"
        if _get_home_override()
        else platformdirs.user_cache_path(_APP_NAME, appauthor=False)
    )


def _get_home_override() -> Path | None:
    home = os.environ.get("PARLOUR_HOME")
    return Path(home).expanduser().absolute() if home else None


def _ensure_directory(directory: Path) -> Path:
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise EngineError(
            f"Cannot create the folder {directory}: {error.strerror}. "
            "Set PARLOUR_HOME to a folder that you can write to."
        ) from error
    return directory


def find_existing_path(text: str) -> Path | None:
    """Return the file or directory that `text` names, with `~` expanded, or None if it does not exist."""
    try:
        path = Path(text).expanduser().absolute()
        return path if text and path.exists() else None
    except OSError, RuntimeError:
        return None
