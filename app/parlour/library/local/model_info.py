"""Describes a model on disk: first from its leading metadata, then by the engine's survey, which is cached."""

import inspect
import logging
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gguf import LlamaFileType

from parlour.library.candidates import check_architecture
from parlour.library.local.discovery import DiscoveredModel
from parlour.library.local.file_names import get_model_name, parse_quant
from parlour.library.local.search_paths import ModelSource
from parlour.utils.json_store import JsonFile, encode_path
from parlour.utils.paths import get_cache_directory
from parlour_engine import EngineError
from parlour_engine.files.gguf_file import GgufFile
from parlour_engine.files.gguf_header import MAGIC, MAX_KEY_BYTES
from parlour_engine.files.header_cursor import HeaderCursor
from parlour_engine.files.metadata import Metadata, Value
from parlour_engine.files.splits import part_paths
from parlour_engine.loader.model_info import ModelTask
from parlour_engine.survey import survey

REFERENCE_CONTEXT_LENGTH = 4096
"""The context, in tokens, at which lists compare models."""

_log = logging.getLogger(__name__)
_PROJECTOR = "clip"
_MAX_ARCHITECTURE_LENGTH = 64
_SIZE_LABEL = re.compile(r"(\d{1,4}(?:\.\d{1,3})?)([KMBT])(?:-A.*)?")
_FILE_TYPES = {kind.value: kind.name.partition("_")[2] for kind in LlamaFileType}
_MAX_KEYS = 256
_MAX_MODELS = 10_000


@dataclass(frozen=True)
class LocalModel:
    """A model's file or files. Unknown values are empty or 0. The fields are the keys of `parlour models --json`."""

    name: str
    path: Path
    size_bytes: int
    architecture: str
    problem: str | None
    """Why it cannot run."""
    source: ModelSource = ModelSource.FILE
    purpose: str = ModelTask.CHAT
    """A `ModelTask`, or "projector" for a vision or audio projector."""
    parameters: int = 0
    quantisation: str = ""
    trained_context: int = 0
    memory_bytes: int = 0
    """At `REFERENCE_CONTEXT_LENGTH`. Only a model that passed its survey has this and the next."""
    active_weight_bytes: int = 0

    @property
    def is_for_chat(self) -> bool:
        """Whether it belongs in a list of chat models, even if it cannot run."""
        return self.purpose == ModelTask.CHAT

    @property
    def is_inspected(self) -> bool:
        """Whether `inspect_model` has run."""
        return bool(self.problem or self.memory_bytes)


def read_basic_info(found: DiscoveredModel) -> LocalModel:
    """Describe a model from its leading metadata, in well under a millisecond."""
    values = read_leading_metadata(found.path)
    architecture = str(values.get("general.architecture", ""))[:_MAX_ARCHITECTURE_LENGTH]
    context = values.get(f"{architecture}.context_length")
    label = _SIZE_LABEL.fullmatch(str(values.get("general.size_label")))
    pooling = values.get(f"{architecture}.pooling_type")
    purpose: str = ModelTask.CHAT
    if architecture == _PROJECTOR:
        purpose = "projector"
    elif architecture == "whisper":
        purpose = ModelTask.SPEECH
    elif values.get(f"{architecture}.attention.causal") is False or (isinstance(pooling, int) and pooling):
        purpose = ModelTask.EMBEDDING
    return LocalModel(
        name=found.name,
        path=found.path,
        size_bytes=sum(map(_get_file_size, part_paths(found.path))),
        architecture=architecture,
        problem=None,
        source=found.source,
        purpose=purpose,
        parameters=round(float(label[1]) * 1000 ** ("KMBT".index(label[2]) + 1)) if label else 0,
        quantisation=parse_quant(found.name) or _read_quant(Metadata(values)),
        trained_context=context if isinstance(context, int) else 0,
    )


def inspect_model(model: LocalModel) -> LocalModel:
    """Complete `model` with the engine's survey. An error in the file becomes its `problem`, and is not raised."""
    # Problems are not cached, and this common one is plain without the whole header.
    if problem := check_architecture(model.architecture or None):
        return replace(model, problem=problem)
    try:
        info = survey(model.path)
        return replace(
            model,
            architecture=info.architecture,
            purpose=info.purpose,
            parameters=info.parameters,
            quantisation=model.quantisation or _read_quant(GgufFile.open(model.path).metadata),
            trained_context=info.trained_context,
            memory_bytes=info.memory_bytes(min(REFERENCE_CONTEXT_LENGTH, info.trained_context)),
            active_weight_bytes=info.active_weight_bytes,
        )
    except EngineError as error:
        return replace(model, problem=str(error))
    except Exception as error:
        _log.error("Unexpected error in %s", model.path, exc_info=error)
        return replace(model, problem=f"Parlour met an unexpected error in {model.path}: {error!r}")


def describe_model(path: Path) -> LocalModel:
    """Read and inspect the model at `path`."""
    return inspect_model(read_basic_info(DiscoveredModel(get_model_name(path), path, ModelSource.FILE)))


def _read_quant(metadata: Metadata) -> str:
    with suppress(EngineError):
        return _FILE_TYPES.get(metadata.integer("general.file_type"), "")
    return ""


def _get_file_size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0


def read_leading_metadata(path: Path) -> dict[str, Value]:
    """Return the GGUF keys that precede the vocabulary. Errors are left for the survey to report."""
    values: dict[str, Value] = {}
    with suppress(OSError, EngineError):
        # Opening a named pipe would wait for ever.
        if path.is_file():
            with path.open("rb") as stream:
                if stream.read(len(MAGIC)) == MAGIC:
                    _read_keys(HeaderCursor(stream, path), values)
    return values


def _read_keys(cursor: HeaderCursor, values: dict[str, Value]) -> None:
    _version, _tensor_count, key_count = cursor.uint32(), cursor.uint64(), cursor.uint64()
    for _ in range(min(key_count, _MAX_KEYS)):
        key = cursor.name("key", MAX_KEY_BYTES)
        if key in ("tokenizer.ggml.tokens", "tokenizer.ggml.merges"):
            return
        values[key] = cursor.value(key)


_CacheEntries = dict[str, tuple[str, LocalModel]]
"""By path: the version of the model's files, and the model."""


class SurveyCache:
    """Caches the models that passed inspection, while their files and the engine are unchanged.

    I/O errors are ignored.
    """

    def __init__(self) -> None:
        self._known: _CacheEntries = {}
        self._new: _CacheEntries = {}
        self._engine_version = _get_files_version([Path(inspect.getfile(ModelTask))])
        with suppress(EngineError):
            self._known = self._get_store().read()

    def get_version(self, model: LocalModel) -> str:
        """Return a value that changes whenever the result of inspecting `model` may."""
        return f"{self._engine_version} {_get_files_version(part_paths(model.path))}"

    def get(self, basic_info: LocalModel) -> LocalModel:
        """Return the inspected model if it is cached, and otherwise `basic_info`."""
        version, model = self._known.get(encode_path(basic_info.path), ("", basic_info))
        return (
            replace(model, name=basic_info.name, source=basic_info.source)
            if version == self.get_version(basic_info)
            else basic_info
        )

    def add(self, version: str, model: LocalModel) -> None:
        """Cache `model` with the `version` from before its inspection.

        A problem may be transient, so it is not cached.
        """
        if model.problem is None:
            self._new[encode_path(model.path)] = (version, model)

    def save(self) -> None:
        """Store what was added."""
        if self._new:
            with suppress(EngineError):
                self._get_store().update(lambda known: dict(list((known | self._new).items())[-_MAX_MODELS:]))

    @staticmethod
    def _get_store() -> JsonFile[_CacheEntries]:
        return JsonFile(get_cache_directory() / "models.json", _CacheEntries)


def _get_files_version(paths: list[Path]) -> str:
    with suppress(OSError):
        return str([(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in map(Path.stat, paths)])
    return "unreadable"
