"""Classifies the files that are dropped on the window."""

import os
from enum import Enum, auto
from pathlib import Path

from parlour.chats.importers import looks_like_export
from parlour.ui import dictation

_MODEL_SUFFIXES = (".gguf", ".safetensors")
_OLLAMA_BLOB = "sha256-"


class DropKind(Enum):
    """What a dropped path is used for."""

    CHATS = auto()
    MODEL = auto()
    AUDIO = auto()
    DIRECTORY = auto()
    DOCUMENT = auto()


def group_by_kind(paths: list[Path]) -> dict[DropKind, list[Path]]:
    """Group `paths` by their kind."""
    kinds: dict[DropKind, list[Path]] = {}
    for path in paths:
        kinds.setdefault(_classify_path(path), []).append(path)
    return kinds


def _classify_path(path: Path) -> DropKind:
    """A directory is a model if it holds a model's files."""
    if os.path.isdir(path):  # noqa: PTH112  (never raises)
        holds_model = any(child.suffix.lower() in _MODEL_SUFFIXES for child in path.glob("*"))
        return DropKind.MODEL if holds_model else DropKind.DIRECTORY
    if path.suffix.lower() in _MODEL_SUFFIXES or path.name.startswith(_OLLAMA_BLOB):
        return DropKind.MODEL
    if dictation.is_audio_file(path):
        return DropKind.AUDIO
    return DropKind.CHATS if looks_like_export(path) else DropKind.DOCUMENT
