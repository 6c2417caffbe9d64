"""Hands a file's tensors to a program, checking each one's shape and that none is left over."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from parlour_engine.errors import EngineError
from parlour_engine.files.gguf_file import TensorInfo
from parlour_engine.files.metadata import Metadata
from parlour_engine.program.ops import Floats, Weight
from parlour_engine.program.weight_types import WEIGHT_TYPES, codebook


class ModelFile(Protocol):
    """A GGUF file, or one that an import is about to write."""

    @property
    def parts(self) -> tuple[Path, ...]: ...
    @property
    def metadata(self) -> Metadata: ...
    @property
    def tensors(self) -> Mapping[str, TensorInfo]: ...
    def read_tensor(self, name: str) -> Floats: ...


class TensorMismatch(EngineError):
    """A tensor is missing, misshapen, or not `expected` at all."""

    def __init__(self, message: str, name: str, expected: tuple[int, ...] | None) -> None:
        super().__init__(message)
        self.name = name
        self.expected = expected


class Tensors:
    """Names here are whole."""

    def __init__(self, file: ModelFile) -> None:
        self._file = file
        self._title = file.parts[0].name
        self._unused = set(file.tensors)
        self._numbers: dict[tuple[str, range], int] = {}
        self.weights: list[Weight] = []

    def shape(self, name: str) -> tuple[int, ...] | None:
        """None if the file lacks the tensor."""
        return self._file.tensors[name].shape if name in self._file.tensors else None

    def values(self, name: str, shape: tuple[int, ...]) -> Floats:
        """Read a small tensor."""
        self._take(name, shape)
        return self._file.read_tensor(name).reshape(shape)

    def weight(self, name: str, shape: tuple[int, ...], rows: range) -> int:
        """The number of a weight that holds some rows of a matrix, or of each in a stack."""
        tensor = self._take(name, shape)
        if tensor.type not in WEIGHT_TYPES:
            raise EngineError(
                f"{self._title} stores {name} as {tensor.type.name}, which Parlour cannot run. "
                "Choose another quantisation, such as Q4_K_M or Q8_0."
            )
        if (name, rows) not in self._numbers:
            members = shape[0] if len(shape) == 3 else 1
            row_bytes = tensor.size_bytes // members // shape[-2]
            self._numbers[name, rows] = len(self.weights)
            weight = Weight(
                type=tensor.type,
                rows=len(rows),
                columns=shape[-1],
                file=self._file.parts.index(tensor.path),
                offset=tensor.offset + rows.start * row_bytes,
                members=members,
                member_stride=tensor.size_bytes // members,
                row_stride=row_bytes,
                size_bytes=len(rows) * row_bytes,
                codebook=codebook(tensor.type),
            )
            self.weights.append(weight)
        return self._numbers[name, rows]

    def ignore(self, prefixes: tuple[str, ...]) -> None:
        """Pass over tensors that are known to have no part in the result."""
        self._unused = {name for name in self._unused if not name.startswith(prefixes)}

    def check_all_used(self) -> None:
        """A tensor that a program ignores would mean fluent but wrong output."""
        if name := min(self._unused, default=None):
            message = (
                f"{self._title} has a tensor, {name}, that its family does not use here, so the model would answer "
                "wrongly. Choose another model."
            )
            raise TensorMismatch(message, name, None)

    def _take(self, name: str, shape: tuple[int, ...]) -> TensorInfo:
        tensor = self._file.tensors.get(name)
        if tensor is None:
            raise TensorMismatch(f"{self._title} lacks the tensor {name}. Download or import it again.", name, shape)
        # Writers differ on whether they keep axes of one.
        if [size for size in tensor.shape if size != 1] != [size for size in shape if size != 1]:
            message = (
                f"{self._title} is damaged: {name} has the shape {tensor.shape}, where its settings call for {shape}. "
                "Download or import it again."
            )
            raise TensorMismatch(message, name, shape)
        self._unused.discard(name)
        return tensor
