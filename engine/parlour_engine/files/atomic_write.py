"""Writes a file so that it appears whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PENDING_SUFFIX = ".tmp"
PENDING_PATTERN = f".{'[0-9a-f]' * 32}{PENDING_SUFFIX}"
"""Matches the names of unfinished files, which a process that dies leaves behind."""


@contextmanager
def atomic_write(path: Path, *, private: bool = False, durable: bool = True) -> Iterator[Path]:
    """Yield an empty file beside `path`, which takes its place if the block succeeds and is deleted if not.

    Close the file inside the block. A `private` one is for its owner only. A `durable` one has reached the disk
    before it gets its name, so that a power cut leaves the old contents or the new.
    """
    pending = path.with_name(f".{uuid.uuid4().hex}{PENDING_SUFFIX}")
    pending.touch(0o600 if private else 0o666, exist_ok=False)
    try:
        yield pending
        if durable:
            _synchronise(pending, os.O_RDWR)
        pending.replace(path)
    finally:
        pending.unlink(missing_ok=True)
    if durable:
        with suppress(OSError):  # Windows and some network file systems cannot do this for a directory
            _synchronise(path.parent, os.O_RDONLY)


def _synchronise(path: Path, access: int) -> None:
    descriptor = os.open(path, access)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
