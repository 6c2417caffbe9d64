"""The file that `Context.save` writes: a header, the pages, and a checksum of both.

docs/internals/kv-cache.md has the layout.
"""

import os
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import xxhash

from parlour_engine.cache.page_files import PageBytes
from parlour_engine.errors import EngineError
from parlour_engine.files.atomic_write import atomic_write

MAGIC = b"PARLOURS"
FORMAT_VERSION = 1
HEADER = struct.Struct("<8sI16sIQII")
CHECKSUM_BYTES = 16


@dataclass(frozen=True)
class StateHeader:
    """What a state belongs to, and how much it holds."""

    model_digest: bytes
    element_bytes: int
    page_bytes: int
    sequences: int
    length: int


def write_state(path: Path, header: StateHeader, pages: Iterable[PageBytes]) -> None:
    """Write the file for the user's eyes only. An earlier file of that name stays whole until this one is."""
    try:
        with atomic_write(path, private=True) as pending, pending.open("wb") as file:
            head = HEADER.pack(MAGIC, FORMAT_VERSION, *astuple(header))
            hasher = xxhash.xxh3_128(head)
            file.write(head)
            for page in pages:
                hasher.update(page.data)
                file.write(page.data)
            file.write(hasher.digest())
    except OSError as error:
        raise EngineError(f"The state could not be saved to {path}: {error.strerror}.") from error


def read_state(path: Path, targets: Callable[[StateHeader], Sequence[PageBytes]]) -> StateHeader:
    """Read a file into the blocks that `targets` gives for its header. After an error they hold rubbish."""
    try:
        with path.open("rb") as file:
            head = file.read(HEADER.size)
            if len(head) < HEADER.size or not head.startswith(MAGIC):
                raise EngineError(f"{path} is not a saved Parlour state, or is cut short.")
            _, version, *fields = HEADER.unpack(head)
            if version != FORMAT_VERSION:
                raise EngineError(f"{path} is damaged, or comes from a newer Parlour (format {version}).")
            header = StateHeader(*fields)
            pages = targets(header)
            size = HEADER.size + sum(page.size for page in pages) + CHECKSUM_BYTES
            if os.fstat(file.fileno()).st_size != size:
                raise EngineError(f"{path} is cut short or damaged: it should have {size:,} bytes.")
            hasher = xxhash.xxh3_128(head)
            for page in pages:
                file.readinto(page.data)
                hasher.update(page.data)
            if file.read(CHECKSUM_BYTES) != hasher.digest():
                raise EngineError(f"{path} is damaged: its checksum does not match.")
            return header
    except OSError as error:
        raise EngineError(f"The state could not be read from {path}: {error.strerror}.") from error
