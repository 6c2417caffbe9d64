"""Reads a Hugging Face checkpoint's JSON files and safetensors weights, and nothing that could run code."""

import re
from collections.abc import Callable
from pathlib import Path

from parlour_engine.errors import EngineError
from parlour_engine.files.awq import AwqPacking
from parlour_engine.files.checkpoint_settings import Settings
from parlour_engine.files.mxfp4 import take_mxfp4_tensors
from parlour_engine.files.shards import Entry, StoredTensor, list_entries

__all__ = [
    "CONFIG_FILE",
    "INDEX_FILE",
    "WEIGHTS_FILE",
    "Settings",
    "StoredTensor",
    "check_quantization",
    "list_tensors",
    "shard_names",
]

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"

_SHARD_NAME = re.compile(r"\w[\w. -]*\.safetensors")


def check_quantization(config: Settings) -> None:
    """Raise `EngineError` if the whole of a config.json says that the weights are packed in a way we cannot read."""
    _packing(config)


def shard_names(directory: Path) -> list[str]:
    """Name the files that hold the weights of the checkpoint in `directory`, whether or not they are there yet."""
    if (directory / WEIGHTS_FILE).exists() or not (directory / INDEX_FILE).exists():
        return [WEIGHTS_FILE]
    index = Settings.read(directory / INDEX_FILE).section("weight_map")
    for tensor in index.values:
        if not _SHARD_NAME.fullmatch(index.text(tensor)):
            raise index.invalid(tensor, "the name of a .safetensors file in the same folder")
    return sorted(set(index.values.values()))


def list_tensors(directory: Path) -> dict[str, StoredTensor]:
    """Describe every tensor of the checkpoint in `directory`, reading only headers.

    The arrays of a quantised weight appear as one tensor. Integer and boolean buffers are listed, but cannot be read.
    """
    take_encoded = _packing(Settings.read(directory / CONFIG_FILE, optional=True))
    entries = _list_entries(directory)
    tensors = {tensor.name: tensor for tensor in take_encoded(entries)}
    for name, entry in entries.items():
        if name in tensors:
            raise EngineError(f"The checkpoint in {directory} has the tensor {name} both quantised and not.")
        tensors[name] = StoredTensor(entry.shard, name, entry.shape, entry.read_floats)
    return tensors


def _list_entries(directory: Path) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for shard_name in shard_names(directory):
        path = directory / shard_name
        if not path.is_file():
            raise EngineError(
                f"The checkpoint in {directory} has no {shard_name}. Parlour needs all of its safetensors files, "
                "and does not read .bin or .pt weights, because those can run code."
            )
        for entry in list_entries(path):
            if entry.name in entries:
                raise EngineError(f"The tensor {entry.name} is in both {entries[entry.name].shard} and {path}.")
            entries[entry.name] = entry
    return entries


def _packing(config: Settings) -> Callable[[dict[str, Entry]], list[StoredTensor]]:
    """The function that takes the quantised weights out of a checkpoint's entries."""
    if "quantization_config" not in config:
        return lambda _: []
    settings = config.section("quantization_config")
    method = settings.text("quant_method", "an unnamed method").lower()
    if method == "awq":
        return AwqPacking.read(settings).take_tensors
    if method == "mxfp4":
        return take_mxfp4_tensors
    raise EngineError(
        f"This checkpoint is already quantised with {method:.80}, and Parlour reads only AWQ and MXFP4. "
        "Import the unquantised model, or use a GGUF of it."
    )
