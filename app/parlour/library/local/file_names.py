"""Parses the names of model files."""

import os
import re
from pathlib import Path, PurePosixPath

from parlour.library.local.ollama import find_blob_name
from parlour_engine.files.splits import part_paths

_QUANT = re.compile(r"(?<![A-Z0-9])(?:[IT]?Q\d(?:_[A-Z0-9]+)+|B?F(?:16|32)|MXFP4(?:_MOE)?)(?![A-Z0-9])")
_RECIPE_SUFFIX = re.compile(r"(?<=_K)_.*|_MOE$")
_FILE_SUFFIX = re.compile(r"(?:-\d{5}-of-\d{5})?\.gguf$", re.IGNORECASE)
_SPELLINGS = {"FP16": "F16", "FP32": "F32"}


def is_gguf_name(name: str) -> bool:
    """Whether `name` ends in .gguf, in any letter case."""
    return name.lower().endswith(".gguf")


def get_model_stem(file: str) -> str:
    """Return a file's name without its directory, its extension and its part number."""
    return _FILE_SUFFIX.sub("", PurePosixPath(file).name)


def find_first_existing_part(path: Path) -> Path:
    """Return the first part of the model that is on disk, which identifies it in listings."""
    return next(filter(os.path.lexists, part_paths(path)), path)


def get_model_name(path: Path) -> str:
    """Return a model's display name. Ollama names its files by hash, and Jan names each one model.gguf."""
    stem = get_model_stem(path.name)
    if stem == "model" and "llamacpp" in path.parts:
        stem = path.parent.name
    return find_blob_name(path) or os.fsencode(stem).decode(errors="replace")


def parse_quant(file: str) -> str | None:
    """The quantisation that a file's name states, in capitals."""
    stem = get_model_stem(file).upper()
    for spelling, canonical in _SPELLINGS.items():
        stem = stem.replace(spelling, canonical)
    found: list[str] = _QUANT.findall(stem)
    return found[-1] if found else None


def parse_weight_type(file: str) -> str | None:
    """Return the type of most of a file's weights, if its name gives it: Q4_K for Q4_K_M."""
    quant = parse_quant(file)
    return quant and _RECIPE_SUFFIX.sub("", quant)
