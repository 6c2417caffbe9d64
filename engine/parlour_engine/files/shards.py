"""The tensors in a safetensors file, as they are stored."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16", which safetensors asks it for)
from gguf import GGMLQuantizationType
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from parlour_engine.errors import EngineError

FLOAT_TYPES = ("F32", "F16", "BF16")


@dataclass(frozen=True)
class StoredTensor:
    """A weight of a checkpoint, which several entries may make up. Its shape is in PyTorch's order."""

    shard: Path
    name: str
    shape: tuple[int, ...]
    read: Callable[[], NDArray[Any]]
    """Loads the values in the type that they are stored in, or an encoded tensor's blocks as [..., columns / 32]."""
    encoded_as: GGMLQuantizationType | None = None


@dataclass(frozen=True)
class Entry:
    """One array in a safetensors file."""

    shard: Path
    name: str
    shape: tuple[int, ...]
    type: str

    def read(self, index: int | None = None) -> NDArray[Any]:
        """Load the array, or the part at one index of its first axis."""
        with _open_shard(self.shard) as shard:
            values: NDArray[Any] = shard.get_tensor(self.name) if index is None else shard.get_slice(self.name)[index]
        return values

    def read_floats(self) -> NDArray[Any]:
        """Load an array that must hold plain weights."""
        if self.type not in FLOAT_TYPES:
            raise EngineError(
                f"The tensor {self.name} in {self.shard} is stored as {self.type}. "
                f"Parlour imports only {', '.join(FLOAT_TYPES)} weights: use the unquantised model."
            )
        return self.read()

    def require(self, types: tuple[str, ...], shape: tuple[int, ...], packing: str) -> None:
        """Raise unless the array is what `packing`, named for a person, calls for."""
        if self.type not in types or self.shape != shape or 0 in shape:
            raise EngineError(
                f"The tensor {self.name} in {self.shard} is {self.type} {list(self.shape)}, which does not fit "
                f"{packing}. Download the checkpoint again, or use the unquantised model."
            )


def list_entries(path: Path) -> list[Entry]:
    """Describe the arrays in a file, reading only its header."""
    with _open_shard(path) as shard:
        views = {name: shard.get_slice(name) for name in shard.offset_keys()}
        return [Entry(path, name, tuple(view.get_shape()), view.get_dtype()) for name, view in views.items()]


def take_companion(entries: dict[str, Entry], name: str, main: Entry) -> Entry:
    """Remove and return the entry without which `main` cannot be decoded."""
    if name not in entries:
        raise EngineError(f"The checkpoint has the tensor {main.name} but lacks {name}. Download it again.")
    return entries.pop(name)


@contextmanager
def _open_shard(path: Path) -> Iterator[Any]:
    # Plain reads, because the pages of a mapped file would count as memory in use on top of the copy.
    try:
        with safe_open(path, framework="numpy", backend="pread") as shard:
            yield shard
    except SafetensorError as error:
        raise EngineError(f"{path} is cut off or is not a safetensors file ({error}). Download it again.") from error
    except OSError as error:
        raise EngineError(f"Cannot read {path}: {error}.") from error
