"""The hidden directory that holds a download until it is complete, through pauses, failures and restarts."""

import hashlib
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from parlour.library.hub.errors import UnusableDownloadError
from parlour.library.hub.names import HubName
from parlour.utils.paths import DISK_SPACE_ADVICE, get_models_directory
from parlour.utils.tasks import raise_if_cancelled
from parlour_engine import EngineError

_POLL_SECONDS = 0.05
_NAME_FILE = ".name"
_MIN_RESUMABLE_BYTES = 100_000


@contextmanager
def lock_staging_directory(
    name: HubName, on_waiting: Callable[[], None], cancel: threading.Event | None
) -> Iterator[Path]:
    """Yield the download's directory, with any partial files, under a lock that other processes respect.

    `on_waiting` is called while another holds the lock. The directory is deleted on success, or if there is nothing to
    resume.
    """
    directory = _get_directory(name)
    lock = _get_lock(directory)
    try:
        directory.parent.mkdir(exist_ok=True)
        while not _try_acquire(lock):
            raise_if_cancelled(cancel)
            on_waiting()
        is_finished = False
        try:
            directory.mkdir(exist_ok=True)
            (directory / _NAME_FILE).write_text(str(name), "utf-8")
            yield directory
            is_finished = True
        except UnusableDownloadError:
            is_finished = True
            raise
        finally:
            if is_finished or get_staged_bytes(name) < _MIN_RESUMABLE_BYTES:
                shutil.rmtree(directory, ignore_errors=True)
            lock.release()
    except OSError as error:
        raise EngineError(
            f"Cannot store {name.repo} in {directory.parent.parent}: {error.strerror or error}. {DISK_SPACE_ADVICE}"
        ) from error


def list_unfinished_downloads() -> list[HubName]:
    """Return the downloads that can be resumed, whichever process began them."""
    names = []
    for file in sorted(get_models_directory().glob(f".downloads/*/{_NAME_FILE}")):
        with suppress(OSError, ValueError):
            if name := HubName.parse(file.read_text("utf-8")):
                names.append(name)
    return names


def get_staged_bytes(name: HubName) -> int:
    """How much of the disk an unfinished download takes."""
    with suppress(OSError):
        return sum(file.stat().st_size for file in _get_directory(name).rglob("[!.]*") if file.is_file())
    return 0


def delete_staged_files(name: HubName) -> None:
    """Delete a partial download, unless another process holds its lock."""
    directory = _get_directory(name)
    with suppress(OSError), _get_lock(directory).acquire(timeout=_POLL_SECONDS):
        shutil.rmtree(directory, ignore_errors=True)


def check_space(directory: Path, required_bytes: int, repo: str) -> None:
    """Raise `EngineError` unless the disk that holds `directory` has `required_bytes` bytes free."""
    free = shutil.disk_usage(directory).free
    if free < required_bytes:
        raise EngineError(
            f"The disk is too full for {repo}: it needs {required_bytes / 1e6:,.0f} MB, "
            f"and {free / 1e6:,.0f} MB are free. {DISK_SPACE_ADVICE}"
        )


def _get_directory(name: HubName) -> Path:
    return get_models_directory() / ".downloads" / hashlib.sha256(ascii(str(name).lower()).encode()).hexdigest()[:16]


def _get_lock(directory: Path) -> FileLock:
    return FileLock(directory.with_suffix(".lock"))


def _try_acquire(lock: FileLock) -> bool:
    try:
        lock.acquire(timeout=_POLL_SECONDS)
    except Timeout:
        return False
    return True
