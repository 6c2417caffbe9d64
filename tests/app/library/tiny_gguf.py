"""Writes small models of a chosen size, whole or in parts, and files that are not for chat."""

import shutil
from pathlib import Path

import gguf

from tests.random_model import Shape, write_model

MIB = 2**20
_BYTES_FOR_EACH_ROW = 2 * 3 * 68
"""Of the feed-forward width: three Q8_0 matrices in each of two layers."""


def write_gguf(path: Path, architecture="llama", size=0, seed=0, edit=None, **shape) -> Path:
    """A model that runs, of a little more than `size` bytes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = 32 * (size // _BYTES_FOR_EACH_ROW // 32 + 1)
    return write_model(path, Shape(feed_forward=rows, **shape), seed, architecture, edit)


def write_parts(whole: Path, directory: Path) -> list[Path]:
    """The same model in three parts."""
    reader = gguf.GGUFReader(whole)
    directory.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(directory / whole.name, "llama", split_max_tensors=-(-len(reader.tensors) // 3))
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, field.contents(), *field.types[:2])
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    _finish(writer)
    return sorted(directory.glob(f"{whole.stem}-*-of-00003.gguf"))


def write_header_only(path: Path, architecture: str, edit=lambda writer: None) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, architecture)
    edit(writer)
    _finish(writer)
    return path


def copy_to(source: Path, path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(source, path))


def _finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
