"""Detects that a model's files have changed since they were loaded."""

from pathlib import Path

from parlour_engine.files.splits import part_paths

type FileVersion = dict[int, int]
"""Each part's modification time in nanoseconds, by inode."""


def get_file_version(path: Path) -> FileVersion:
    """Return a value that changes when a part of the model is written or replaced."""
    try:
        return {status.st_ino: status.st_mtime_ns for status in map(Path.stat, part_paths(path))}
    except OSError:
        return {}


def was_overwritten(path: Path, loaded: FileVersion) -> bool:
    """Whether a part was written in place. A loaded model survives the deletion of its file, but not this."""
    return any(loaded.get(inode, modified_ns) != modified_ns for inode, modified_ns in get_file_version(path).items())
