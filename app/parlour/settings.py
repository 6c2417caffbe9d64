"""The user's settings, in a versioned JSON file that the window and the commands share."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from parlour.utils.paths import get_cache_directory, get_data_directory
from parlour_engine.files.atomic_write import atomic_write
from parlour_engine.options import GpuLayers

_VERSION = 1


class SettingsError(Exception):
    """The settings cannot be read or saved. The message can be shown unchanged."""


class CorruptSettingsError(SettingsError):
    """The file is not valid JSON, or has a value of the wrong type."""


@dataclass(frozen=True)
class Settings:
    """The fields of settings.json."""

    last_model: str = ""
    """The path of the model that the window last loaded, or empty."""
    disk_cache: bool = True
    cache_limit_gib: int = 4
    threads: int | None = None
    """None is automatic, here and in `context_length`."""
    context_length: int | None = None
    gpu_layers: GpuLayers | None = None
    """None and 0 disable GPU offload, and `auto` offloads as many layers as fit."""
    mlock: bool = False
    server_on: bool = False
    """Whether the window runs the API server."""
    server_port: int = 8080
    server_key: str = ""
    theme: str = "system"
    """`light` or `dark`; anything else follows the system."""
    text_zoom: int = 100
    """In per cent."""
    show_sidebar: bool = True
    window_geometry: str = ""
    """As Qt saves it, in Base64."""

    @property
    def load_defaults(self) -> LoadOptions:
        """The load options of a model that has none saved."""
        return LoadOptions(
            threads=self.threads, gpu_layers=self.gpu_layers, context_length=self.context_length, mlock=self.mlock
        )

    @property
    def cache_limit_bytes(self) -> int:
        """The size limit of the disk cache."""
        return self.cache_limit_gib << 30


class SettingsStore:
    """The settings in effect. A change applies even if it cannot be saved, which is reported to `on_error`."""

    def __init__(self, settings: Settings, on_error: Callable[[str], None]) -> None:
        self.current = settings
        self._on_error = on_error

    def update(self, **changes: Any) -> None:
        """Change some fields, and save the settings if they differ."""
        settings = replace(self.current, **changes)
        if settings != self.current:
            self.current = settings
            try:
                save_settings(settings)
            except SettingsError as error:
                self._on_error(str(error))


def get_kv_cache_directory() -> Path:
    """Return the directory of the disk cache."""
    return get_cache_directory() / "kv"


def load_settings() -> Settings:
    """The stored settings, or the defaults if none were ever saved."""
    path = _get_path()
    corrupt_message = f"The settings in {path} are damaged. Delete the file to go back to the defaults."
    try:
        stored = json.loads(path.read_bytes())
    except FileNotFoundError:
        return Settings()
    except OSError as error:
        raise SettingsError(f"The settings in {path} cannot be read: {error.strerror}.") from error
    except ValueError as error:
        raise CorruptSettingsError(corrupt_message) from error
    if not isinstance(stored, dict) or not isinstance(stored.get("version"), int):
        raise CorruptSettingsError(corrupt_message)
    if stored["version"] > _VERSION:
        raise SettingsError(
            f"The settings in {path} were saved by a newer Parlour. Update Parlour, or delete the file."
        )
    try:
        return msgspec.convert(stored, Settings)
    except msgspec.ValidationError as error:
        raise CorruptSettingsError(corrupt_message) from error


def save_settings(settings: Settings) -> None:
    """Replace the stored settings atomically."""
    path = _get_path()
    try:
        with atomic_write(path, private=True) as pending:
            pending.write_text(json.dumps({"version": _VERSION, **asdict(settings)}, indent=2), encoding="utf-8")
    except OSError as error:
        raise SettingsError(f"The settings cannot be saved in {path}: {error.strerror}.") from error


def _get_path() -> Path:
    return get_data_directory() / "settings.json"


@dataclass(frozen=True)
class LoadOptions:
    """The arguments of `Model.load` that a person can choose. `None` leaves the choice to the engine."""

    threads: int | None = None
    gpu_layers: GpuLayers | None = None
    context_length: int | None = None
    mlock: bool = False
    kv_type: str = "q16"
    chat_template: str | None = None
    """Jinja source, used in place of the file's template."""
