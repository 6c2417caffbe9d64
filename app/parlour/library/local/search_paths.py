"""The paths that are searched for models: Parlour's own, the user's, and those of other programs."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import msgspec
import platformdirs

from parlour.library.local.file_names import find_first_existing_part
from parlour.utils.json_store import JsonFile
from parlour.utils.paths import get_data_directory, get_models_directory

OLLAMA_SERVICE_STORE = Path("/usr/share/ollama/.ollama/models")


class ModelSource(StrEnum):
    """Who owns a search path."""

    PARLOUR = "Parlour"
    DIRECTORY = "Your folder"
    FILE = "Opened file"
    HUGGING_FACE = "Hugging Face"
    LM_STUDIO = "LM Studio"
    OLLAMA = "Ollama"
    JAN = "Jan"
    GPT4ALL = "GPT4All"


@dataclass(frozen=True)
class SearchPath:
    """A directory to search or, for `ModelSource.FILE`, one file."""

    path: Path
    source: ModelSource


def get_library_path() -> SearchPath:
    """The directory that Parlour downloads to."""
    return SearchPath(get_models_directory(), ModelSource.PARLOUR)


def list_search_paths() -> list[SearchPath]:
    """Return every search path. A file that is under several belongs to the first."""
    return [
        get_library_path(),
        *list_third_party_paths(),
        *(SearchPath(directory, ModelSource.DIRECTORY) for directory in list_added_directories()),
        *(SearchPath(file, ModelSource.FILE) for file in list_opened_files()),
    ]


def list_third_party_paths() -> list[SearchPath]:
    """Where other programs keep their models, whether or not they are installed."""
    home = Path.home()
    jan = platformdirs.user_data_path("Jan", appauthor=False, roaming=True) / "data"
    stores: dict[ModelSource, Iterable[Path | None]] = {
        ModelSource.HUGGING_FACE: [_get_hugging_face_cache(home)],
        ModelSource.LM_STUDIO: _list_lm_studio_directories(home),
        ModelSource.OLLAMA: [_get_environment_path("OLLAMA_MODELS"), home / ".ollama" / "models", OLLAMA_SERVICE_STORE],
        ModelSource.JAN: [jan / "llamacpp" / "models", jan / "models", home / "jan" / "models"],
        ModelSource.GPT4ALL: [platformdirs.user_data_path() / "nomic.ai" / "GPT4All", home / ".cache" / "gpt4all"],
    }
    return [SearchPath(path, source) for source, paths in stores.items() for path in dict.fromkeys(paths) if path]


def _get_hugging_face_cache(home: Path) -> Path:
    """As huggingface_hub finds it, which is too slow to import for this."""
    caches = _get_environment_path("XDG_CACHE_HOME") or home / ".cache"
    default = (_get_environment_path("HF_HOME") or caches / "huggingface") / "hub"
    return _get_environment_path("HF_HUB_CACHE") or _get_environment_path("HUGGINGFACE_HUB_CACHE") or default


class _LmStudioSettings(msgspec.Struct, rename="camel"):
    downloads_folder: str


def _list_lm_studio_directories(home: Path) -> list[Path]:
    """LM Studio's own directory can be moved, and its models' directory too."""
    roots = [home / ".lmstudio", home / ".cache" / "lm-studio"]
    with suppress(OSError, ValueError):
        roots.append(Path((home / ".lmstudio-home-pointer").read_text("utf-8-sig").strip()))
    directories = [root / "models" for root in roots]
    for root in roots:
        with suppress(OSError, ValueError, msgspec.DecodeError):
            settings = msgspec.json.decode((root / "settings.json").read_text("utf-8-sig"), type=_LmStudioSettings)
            directories.append(Path(settings.downloads_folder))
    return [directory for directory in directories if directory.is_absolute()]


def _get_environment_path(name: str) -> Path | None:
    value = os.environ.get(name)
    return Path(os.path.expandvars(value)).expanduser().absolute() if value else None


def list_added_directories() -> list[Path]:
    """Return the directories that the user asked Parlour to look for models in. They may no longer exist."""
    return _get_added_directories_store().read()


def set_added_directories(directories: Iterable[Path]) -> None:
    """Replace the list of added directories. Nothing in the directories is touched."""
    _get_added_directories_store().write(_deduplicate_paths(directories))


def list_opened_files() -> list[Path]:
    """Return the single model files that the user opened, and that stay listed."""
    return _get_opened_files_store().read()


def add_search_paths(paths: Iterable[Path]) -> Path | None:
    """Save directories to search and files to list. Return the last file, or its first part."""
    unique = _deduplicate_paths(paths)
    directories = list(filter(os.path.isdir, unique))
    files = [find_first_existing_part(path) for path in unique if path not in directories]
    _get_added_directories_store().update(lambda known: _deduplicate_paths([*known, *directories]))
    _get_opened_files_store().update(lambda known: _deduplicate_paths([*known, *files]))
    return files[-1] if files else None


def remove_search_path(path: Path) -> None:
    """Undo `add_search_paths` for one file or directory, which stays on disk."""
    for store in (_get_added_directories_store(), _get_opened_files_store()):
        store.update(lambda known: [each for each in known if each != path])


def _deduplicate_paths(paths: Iterable[Path]) -> list[Path]:
    return list(dict.fromkeys(path.expanduser().absolute() for path in paths))


def _get_opened_files_store() -> JsonFile[list[Path]]:
    return JsonFile(get_data_directory() / "model-files.json", list[Path])


def _get_added_directories_store() -> JsonFile[list[Path]]:
    return JsonFile(get_data_directory() / "model-folders.json", list[Path])
