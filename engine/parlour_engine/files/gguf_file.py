"""Opens a GGUF model: its metadata and where each tensor lies. No weights are read and no handle stays open."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gguf import dequantize
from numpy.typing import NDArray

from parlour_engine.errors import EngineError
from parlour_engine.files.gguf_header import TensorInfo, read_header, unreadable, unsupported_type
from parlour_engine.files.header_cursor import cut_off
from parlour_engine.files.metadata import Metadata
from parlour_engine.files.ollama import normalize_ollama_header
from parlour_engine.files.splits import join_tensors, read_parts

__all__ = ["GgufFile", "TensorInfo"]


@dataclass(frozen=True)
class GgufFile:
    """A whole model, in one file or several. Every tensor has a known type and lies inside its part."""

    parts: tuple[Path, ...]
    size_bytes: int
    """Of all parts together."""
    metadata: Metadata
    tensors: Mapping[str, TensorInfo]

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "GgufFile":
        """Read the headers of the model that `path` is a part of. Any fault is an `EngineError` that names the file."""
        parts = read_parts(read_header(Path(path)))
        metadata, tensors = normalize_ollama_header(parts[0].metadata, join_tensors(parts))
        return cls(tuple(part.path for part in parts), sum(part.size_bytes for part in parts), metadata, tensors)

    @property
    def path(self) -> Path:
        """The first part, which holds the metadata."""
        return self.parts[0]

    def read_tensor(self, name: str) -> NDArray[np.float32]:
        """A tensor's values, copied and dequantised. Meant for small tensors."""
        if name not in self.tensors:
            raise EngineError(f"{self.path} lacks the tensor {name}. Download or import it again.")
        tensor = self.tensors[name]
        try:
            stored = np.fromfile(tensor.path, dtype=np.uint8, count=tensor.size_bytes, offset=tensor.offset)
        except OSError as error:
            raise unreadable(tensor.path, error) from error
        if stored.size != tensor.size_bytes:
            raise cut_off(tensor.path, f"before the end of the tensor {name}")
        try:
            with np.errstate(all="ignore"):  # a damaged scale shows as output that is not finite
                values = dequantize(stored, tensor.type)
        except NotImplementedError:
            raise unsupported_type(tensor.path, name, f"the type {tensor.type.name}") from None
        return np.asarray(values, dtype=np.float32).reshape(tensor.shape)
