"""Reads Ollama's store, where a manifest names a blob that is stored under its hash."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

_WEIGHTS = "application/vnd.ollama.image.model"
_BLOB_NAME = re.compile(r"sha256-[0-9a-f]{64}")
_MAX_MANIFEST_BYTES = 1 << 20


class _Layer(msgspec.Struct, rename="camel"):
    media_type: str
    digest: str


class _Manifest(msgspec.Struct):
    layers: list[_Layer]


def list_named_blobs(store: Path) -> Iterator[tuple[str, Path]]:
    """Yield each model's name as Ollama shows it, and the path of its weights. Invalid manifests are skipped."""
    for manifest in sorted(store.glob("manifests/*/*/*/*")):
        owner, model, tag = manifest.parts[-3:]
        for layer in _read_layers(manifest):
            blob = layer.digest.replace(":", "-")
            if layer.media_type == _WEIGHTS and _BLOB_NAME.fullmatch(blob):
                yield f"{owner}/{model}:{tag}".removeprefix("library/"), store / "blobs" / blob


def find_blob_name(path: Path) -> str | None:
    """Ollama's name for the file, if it is one of Ollama's."""
    if not _BLOB_NAME.fullmatch(path.name):
        return None
    return next((name for name, blob in list_named_blobs(path.parent.parent) if blob == path), None)


def _read_layers(manifest: Path) -> list[_Layer]:
    with suppress(OSError, ValueError, RecursionError, msgspec.DecodeError):
        if manifest.is_file() and manifest.stat().st_size <= _MAX_MANIFEST_BYTES:
            return msgspec.json.decode(manifest.read_bytes(), type=_Manifest).layers
    return []
