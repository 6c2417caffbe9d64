"""Downloads files of a repository into a directory, resuming partial files and verifying their digests."""

import hashlib
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from parlour.library.hub import client
from parlour.library.hub.errors import ChecksumMismatchError
from parlour.utils.progress import Progress, Transfer, TransferRateEstimator
from parlour.utils.tasks import raise_if_cancelled

_READ_BYTES = 4 << 20


@dataclass(frozen=True)
class FileDownloader:
    """Downloads from one commit into one directory."""

    repository: client.Repository
    directory: Path
    on_progress: Callable[[Progress], None]
    cancel: threading.Event | None

    def get_missing_bytes(self, names: Sequence[str]) -> int:
        """Return how many bytes of these files remain to be downloaded."""
        files = [self.repository.files[name] for name in names]
        return sum(max(file.size_bytes - self._get_downloaded_bytes(file), 0) for file in files)

    def download_files(self, names: Sequence[str]) -> None:
        """Download the files. One that does not match its digest is deleted, and raises `ChecksumMismatchError`."""
        files = [self.repository.files[name] for name in names]
        total = sum(file.size_bytes for file in files)
        stage = f"Downloading {PurePosixPath(self.repository.name).name}"
        rate_estimator = TransferRateEstimator()

        def emit_progress() -> None:
            done = total - self.get_missing_bytes(names)
            transfer = Transfer(done, total, rate_estimator.add_sample(time.monotonic(), done))
            self.on_progress(Progress(stage, transfer.fraction, transfer))

        emit_progress()
        for file in files:
            target = self.directory / file.path
            if not (target.exists() and self._verify_digest(target, file)):
                target.unlink(missing_ok=True)
                self._download_file(file, emit_progress).replace(target)

    def _download_file(self, file: client.RemoteFile, emit_progress: Callable[[], None]) -> Path:
        partial_path = self._get_partial_path(file)
        partial_path.parent.mkdir(parents=True, exist_ok=True)
        for other in partial_path.parent.iterdir():
            if (
                other != partial_path
                and other.suffix == partial_path.suffix
                and other.stem.rpartition(".")[0] == Path(file.path).name
            ):
                other.unlink()  # the start of a version that has been replaced
        try:
            with partial_path.open("ab") as stream:
                client.resume_download(self.repository, file, stream, emit_progress, self.cancel)
                stream.flush()
                os.fsync(stream.fileno())  # or a power cut could leave a model of the right size and wrong weights
            emit_progress()
            if not self._verify_digest(partial_path, file):
                raise ChecksumMismatchError(self.repository.name, file.path)
        except ChecksumMismatchError:
            partial_path.unlink()
            raise
        return partial_path

    def _verify_digest(self, path: Path, file: client.RemoteFile) -> bool:
        if path.stat().st_size != file.size_bytes:
            return False
        git_header = b"blob %d\0" % file.size_bytes
        digest = hashlib.sha256() if file.is_large else hashlib.sha1(git_header, usedforsecurity=False)
        with path.open("rb") as stream:
            while block := stream.read(_READ_BYTES):
                raise_if_cancelled(self.cancel)
                digest.update(block)
                self.on_progress(Progress("Checking the download", stream.tell() / file.size_bytes))
        return digest.hexdigest() == file.digest

    def _get_partial_path(self, file: client.RemoteFile) -> Path:
        """The name includes the digest, so that a partial file is never resumed with another version's bytes."""
        return self.directory / f"{file.path}.{file.digest[:12].encode().hex()}.part"

    def _get_downloaded_bytes(self, file: client.RemoteFile) -> int:
        paths = (self.directory / file.path, self._get_partial_path(file))
        return next((path.stat().st_size for path in paths if path.exists()), 0)
