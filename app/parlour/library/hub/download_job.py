"""Produces a model file: downloads its GGUF, or downloads and imports its checkpoint."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from parlour.library.candidates import check_architecture, check_weight_type
from parlour.library.hub import checkpoints, client
from parlour.library.hub.errors import ChecksumMismatchError, UnusableDownloadError
from parlour.library.hub.file_downloader import FileDownloader
from parlour.library.hub.names import HubName, choose_gguf, get_quant_name, list_chat_ggufs, list_parts
from parlour.library.hub.staging import check_space, lock_staging_directory
from parlour.library.local.file_names import parse_weight_type
from parlour.library.local.model_info import describe_model
from parlour.utils.progress import Progress
from parlour_engine import Cancelled, EngineError
from parlour_engine.convert import RECIPES, check_config, import_checkpoint, prepare_output, recipe_named
from parlour_engine.convert.vocabulary import VOCABULARY_FILES
from parlour_engine.files.checkpoint import CONFIG_FILE, shard_names


@dataclass(frozen=True)
class ModelDownloadJob:
    """One download, with its progress callback and its cancellation event."""

    on_progress: Callable[[Progress], None] | None
    cancel: threading.Event | None

    def lock_staging_directory(self, name: HubName) -> AbstractContextManager[Path]:
        """Lock the model's staging directory, waiting for any other download of it."""
        waiting = Progress(f"Waiting for another download of {name.repo}", None)
        return lock_staging_directory(name, lambda: self._emit_progress(waiting), self.cancel)

    def pull(self, name: HubName, staging: Path) -> list[Path]:
        """Make the model's GGUF file in `lock_staging_directory`, and return its parts."""
        quant = name.quant or checkpoints.DEFAULT_IMPORT_QUANT

        def convert(checkpoint: Path) -> list[Path]:
            imported = staging / f"{PurePosixPath(name.repo).name}-{quant}.gguf"
            self.import_directory(checkpoint, imported, quant)
            return [imported]

        def download(downloader: FileDownloader) -> list[Path]:
            files = downloader.repository.files
            if file := choose_gguf(files, name.quant):
                return _download_gguf(downloader, file)
            available = sorted({get_quant_name(file) for file in list_chat_ggufs(files)})
            if available and not (quant in RECIPES and checkpoints.has_checkpoint(files)):
                raise EngineError(f"{name.repo} has no {quant} file. It has: {', '.join(available)}.")
            output_bytes = round(
                checkpoints.get_parameter_count(downloader.repository) * recipe_named(quant).bytes_per_weight
            )
            _download_checkpoint(downloader, output_bytes)
            with _classify_import_errors(downloader, output_bytes):
                return convert(staging)

        if quant in RECIPES and (cached := checkpoints.find_cached_checkpoint(name.repo)):
            return convert(cached)
        return self._download_newest_commit(name.repo, staging, download)

    def import_repository(self, repo: str, output: Path, quant: str) -> None:
        """Import the repository's checkpoint, and keep no copy of what had to be downloaded."""
        recipe_named(quant)
        prepare_output(output)
        with self.lock_staging_directory(HubName(repo, quant.upper())) as staging:
            cached = checkpoints.find_cached_checkpoint(repo)
            self.import_directory(
                cached or self._download_newest_commit(repo, staging, _download_checkpoint), output, quant
            )

    def import_directory(self, directory: Path, output: Path, quant: str) -> None:
        """Import a checkpoint that is on disk."""
        stage = f"Converting to {quant.upper()}"
        self._emit_progress(Progress(stage, 0))
        import_checkpoint(
            directory, output, quant, lambda fraction: self._emit_progress(Progress(stage, fraction)), self.cancel
        )

    def _download_newest_commit[Result](
        self, repo: str, staging: Path, download: Callable[[FileDownloader], Result]
    ) -> Result:
        """Run `download`. After a checksum mismatch it is retried once, with a fresh listing."""

        def attempt() -> Result:
            self._emit_progress(Progress(f"Looking up {repo}", None))
            return download(
                FileDownloader(client.get_repository(repo, self.cancel), staging, self._emit_progress, self.cancel)
            )

        try:
            return attempt()
        except ChecksumMismatchError:
            return attempt()

    def _emit_progress(self, progress: Progress) -> None:
        if self.on_progress is not None:
            self.on_progress(progress)


def check_gguf(repository: client.Repository, file: str) -> str | None:
    """Return why `file` should not be downloaded, if the repository's listing shows a reason."""
    if missing := [part for part in list_parts(file) if part not in repository.files]:
        return f"{repository.name} lacks {missing[0]}, which is a part of this model. Choose another quantisation."
    if any(repository.files[part].size_bytes > client.MAX_FILE_BYTES for part in list_parts(file)):
        return f"{file} is over the limit of {client.MAX_FILE_BYTES / 1e9:g} GB for one file. Choose a model in parts."
    return check_architecture(repository.summary.architecture) or check_weight_type(parse_weight_type(file))


def build_no_checkpoint_error(repo: str) -> EngineError:
    """The error for a repository that has nothing to import."""
    return EngineError(
        f"{repo} has no safetensors checkpoint to import. "
        "Look for a version of the model with safetensors weights, or pull a GGUF version."
    )


def _download_gguf(downloader: FileDownloader, file: str) -> list[Path]:
    repo = downloader.repository.name
    if problem := check_gguf(downloader.repository, file):
        raise EngineError(problem)
    parts = list_parts(file)
    check_space(downloader.directory, downloader.get_missing_bytes(parts), repo)
    downloader.download_files(parts)
    paths = [downloader.directory / part for part in parts]
    if problem := describe_model(paths[0]).problem:
        raise UnusableDownloadError(problem.replace(str(paths[0]), f"{file} in {repo}"))
    return paths


def _download_checkpoint(downloader: FileDownloader, output_bytes: int = 0) -> Path:
    """Download the files that an import needs, if the disk has space for them and for `output_bytes`."""
    repository = downloader.repository
    if not checkpoints.has_checkpoint(repository.files):
        raise build_no_checkpoint_error(repository.name)
    silent_downloader = replace(downloader, on_progress=lambda _: None)
    silent_downloader.download_files([CONFIG_FILE])
    with _classify_import_errors(downloader):
        check_config(downloader.directory)
    if not any(file in repository.files for file in VOCABULARY_FILES):
        _require_files(repository, ["tokenizer.json"])
    silent_downloader.download_files(checkpoints.list_auxiliary_files(repository.files))
    shards = shard_names(downloader.directory)
    _require_files(repository, shards)
    check_space(downloader.directory, downloader.get_missing_bytes(shards) + output_bytes, repository.name)
    downloader.download_files(shards)
    return downloader.directory


@contextmanager
def _classify_import_errors(downloader: FileDownloader, output_bytes: int = 0) -> Iterator[None]:
    """Raise the importer's rejections as `UnusableDownloadError`, unless the disk may be the cause."""
    try:
        yield
    except EngineError as error:
        if isinstance(error, Cancelled) or isinstance(error.__cause__, OSError):
            raise
        check_space(downloader.directory, output_bytes, downloader.repository.name)
        raise UnusableDownloadError(
            str(error).replace(str(downloader.directory), downloader.repository.name)
        ) from error


def _require_files(repository: client.Repository, files: list[str]) -> None:
    for file in files:
        if file not in repository.files:
            raise UnusableDownloadError(
                f"{repository.name} has no {file}, which an import needs. Pull a GGUF version instead."
            )
