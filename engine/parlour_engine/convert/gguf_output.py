"""Streams planned tensors into a GGUF file, which appears whole or not at all."""

import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from gguf import GGUFWriter
from numpy.typing import NDArray

from parlour_engine.convert.encoding import SEARCHED_TYPES, encode
from parlour_engine.convert.tensor_plan import PlannedTensor
from parlour_engine.errors import Cancelled, EngineError
from parlour_engine.files.atomic_write import atomic_write

# Values encoded at once: whole blocks, and few enough that NumPy's passes over them stay in the cache.
_PIECE = 256 * 500
# Values in flight between two checks for cancellation.
_BATCH = 32 * _PIECE
# Past this, threads that run NumPy only wait for each other at the interpreter's lock.
_MAX_THREADS = 4


def prepare_output(output: Path) -> None:
    """Create the directory for `output`, and raise `EngineError` if no file can be written there."""
    try:
        if output.is_dir():
            raise EngineError(f"{output} is a folder. Give the name of the file to write, such as model.gguf.")
        output.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output.parent).close()
    except OSError as error:
        raise _unwritable(output, error) from error


def write_gguf(
    writer: GGUFWriter,
    tensors: Sequence[PlannedTensor],
    output: Path,
    progress: Callable[[float], None] | None,
    cancel: threading.Event | None,
) -> None:
    """Write the metadata already in `writer`, and then `tensors`, to `output`."""
    try:
        _check_space(output, sum(tensor.size_bytes for tensor in tensors))
        with atomic_write(output) as pending, closing(writer):
            _write(writer, tensors, pending, progress, cancel)
    except OSError as error:
        raise _unwritable(output, error) from error


def _unwritable(output: Path, error: OSError) -> EngineError:
    return EngineError(f"Cannot write {output}: {error.strerror or error}. Choose another folder or disk.")


def _check_space(output: Path, needed: int) -> None:
    free = shutil.disk_usage(output.parent).free
    if free < needed:
        raise EngineError(
            f"The disk is too full for {output}: it needs {needed / 1e6:,.0f} MB, and {free / 1e6:,.0f} MB are free. "
            "Free some space and try again."
        )


def _write(
    writer: GGUFWriter,
    tensors: Sequence[PlannedTensor],
    path: Path,
    progress: Callable[[float], None] | None,
    cancel: threading.Event | None,
) -> None:
    for tensor in tensors:
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), tensor.size_bytes, tensor.type)
    writer.write_header_to_file(path)
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    # The writer's own method wants each tensor encoded whole, which would hold it in memory twice.
    assert writer.fout is not None
    file = writer.fout[0]
    writer.write_padding(file, file.tell())

    total = sum(tensor.size_bytes for tensor in tensors)
    written = 0
    cores = os.cpu_count() or 1
    with ThreadPoolExecutor(cores) as every_core, ThreadPoolExecutor(min(cores, _MAX_THREADS)) as few_cores:
        for tensor in tensors:
            for batch in _encode_batches(tensor, every_core if tensor.type in SEARCHED_TYPES else few_cores):
                if cancel is not None and cancel.is_set():
                    raise Cancelled("The import was cancelled.")
                written += sum(file.write(piece.data) for piece in batch)
                if progress is not None:
                    progress(written / total)
            writer.write_padding(file, tensor.size_bytes)


def _encode_batches(tensor: PlannedTensor, pool: Executor) -> Iterator[list[NDArray[np.uint8]]]:
    values = tensor.load().reshape(-1)
    for start in range(0, len(values), _BATCH):
        batch = values[start : start + _BATCH]
        pieces = np.split(batch, range(_PIECE, len(batch), _PIECE))
        try:
            yield list(pool.map(partial(encode, tensor_type=tensor.type), pieces))
        except (FloatingPointError, OverflowError):
            raise EngineError(
                f"The tensor {tensor.name} holds values that are not numbers, or are too large for {tensor.type.name}. "
                "If the checkpoint is sound, import it as BF16 or F32."
            ) from None
