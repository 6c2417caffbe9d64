"""Calls the Hugging Face hub, with prompt cancellation and readable errors."""

import errno
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

from huggingface_hub import (
    HfApi,
    ModelInfo,
    RepoFile,
    constants,
    errors,
    file_download,
    hf_hub_url,
    login,
    try_to_load_from_cache,
)
from huggingface_hub.utils import (  # type: ignore[attr-defined]  # Exported lazily.
    build_hf_headers,
    disable_progress_bars,
    get_session,
    hf_raise_for_status,
    httpx,
)

from parlour.library.hub.errors import ChecksumMismatchError, TokenRequiredError
from parlour.utils.tasks import run_in_daemon_thread, wait_for_result
from parlour_engine import EngineError

_MAX_TIMEOUT_SECONDS = 24 * 3600

# The environment can set these to any value, and the system's poll call overflows above 2**31 milliseconds.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _MAX_TIMEOUT_SECONDS)
# A chunk is written only once it is complete, and by default it is 10 MiB.
constants.DOWNLOAD_CHUNK_SIZE = 256 * 1024
# Otherwise every request describes the software on this computer.
constants.HF_HUB_DISABLE_TELEMETRY = True
disable_progress_bars("huggingface_hub.http_get")
# They would print a warning, with the file's address, for each request that they then try again.
for _module in (file_download.__name__, hf_raise_for_status.__module__):
    logging.getLogger(_module).setLevel(logging.ERROR)

MAX_FILE_BYTES = constants.MAX_HTTP_DOWNLOAD_SIZE
MAX_RESULTS = 30
_EXPANDED_FIELDS = ["downloads", "gated", "gguf", "pipeline_tag", "tags"]
_ADVICE_BY_STATUS = {
    403: "Check the name, and that your access token, if you have one, may read it.",
    429: "It has had too many requests from here. Wait a few minutes, or use an access token.",
}
_LOOKUP_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class RemoteFile:
    """`digest` is the SHA-256 of a large file, and Git's SHA-1 of a small one."""

    path: str
    size_bytes: int
    digest: str
    is_large: bool


@dataclass(frozen=True)
class RepositorySummary:
    """The hub's metadata for a repository. `architecture` is that of its GGUF files, if it has any."""

    name: str
    architecture: str | None
    licence: str
    is_gated: bool
    downloads: int
    task: str


@dataclass(frozen=True)
class Repository:
    """One commit of a model's repository. `parameters` counts those of its safetensors, and is 0 if not known."""

    summary: RepositorySummary
    commit: str | None
    files: Mapping[str, RemoteFile]
    parameters: int

    @property
    def name(self) -> str:
        """OWNER/NAME."""
        return self.summary.name


def get_repository(repo: str, cancel: threading.Event | None) -> Repository:
    """List the files of the repository's newest commit."""

    def request() -> Repository:
        api = HfApi()
        info = api.model_info(repo, timeout=_LOOKUP_TIMEOUT_SECONDS)
        files = {
            entry.path: RemoteFile(
                entry.path, entry.size, entry.lfs.sha256 if entry.lfs else entry.blob_id, bool(entry.lfs)
            )
            for entry in api.list_repo_tree(repo, revision=info.sha, recursive=True)
            if isinstance(entry, RepoFile) and _is_safe_relative_path(entry.path)
        }
        return Repository(_summarise(repo, info), info.sha, files, info.safetensors.total if info.safetensors else 0)

    return _request_with_timeout(request, repo, cancel)


def search_models(query: str, cancel: threading.Event | None) -> list[RepositorySummary]:
    """The most downloaded GGUF repositories whose names have the words."""

    def request() -> list[RepositorySummary]:
        # `list_models` would go on trying for half a minute before it said that there is no network.
        response = get_session().get(
            f"{constants.ENDPOINT}/api/models",
            params={
                "search": query,
                "filter": "gguf",
                "sort": "downloads",
                "limit": MAX_RESULTS,
                "expand": _EXPANDED_FIELDS,
            },
            headers=build_hf_headers(),
            timeout=_LOOKUP_TIMEOUT_SECONDS,
        )
        hf_raise_for_status(response)
        found = [ModelInfo(**item) for item in response.json()[:MAX_RESULTS]]  # type: ignore[no-untyped-call]
        return [_summarise(info.id, info) for info in found]

    return _request_with_timeout(request, "the search results", cancel)


def resume_download(
    repository: Repository,
    file: RemoteFile,
    stream: BinaryIO,
    on_poll: Callable[[], None],
    cancel: threading.Event | None,
) -> None:
    """Append the missing bytes of `file` to `stream`. After a cancellation, closing the stream ends the transfer.

    `hf_hub_download` discards a partial file when it is interrupted, so this calls the function beneath it.
    """

    def download() -> None:
        url = hf_hub_url(repository.name, file.path, revision=repository.commit)
        try:
            file_download.http_get(
                url, stream, resume_size=stream.tell(), headers=build_hf_headers(), expected_size=file.size_bytes
            )
        except OSError as error:
            is_missing = isinstance(error, errors.RevisionNotFoundError | errors.RemoteEntryNotFoundError)
            is_shorter = isinstance(error, errors.HfHubHTTPError) and error.response.status_code == 416
            has_other_size = type(error) is OSError and error.errno is None
            if is_missing or is_shorter or has_other_size:
                raise ChecksumMismatchError(repository.name, file.path) from error
            raise

    with _translate_errors(repository.name):
        _run_cancellably(download, cancel, on_poll)


def save_token(token: str) -> None:
    """Validate an access token with the hub, and store it where Hugging Face's own tools do."""
    if not (token.isascii() and token.isprintable() and token):
        raise TokenRequiredError("That is not an access token. Copy it again from your Hugging Face settings.")
    _request_with_timeout(
        lambda: login(token, add_to_git_credential=False, skip_if_logged_in=False), "your account", None
    )


def get_page_url(page: str) -> str:
    """Return the URL of a page of the hub, such as a repository's."""
    return f"{constants.ENDPOINT}/{page}"


def find_cached_file(repo: str, file: str) -> Path | None:
    """Find a file of the repository in the cache that Hugging Face's libraries share, with no network."""
    with _translate_errors(repo):
        path = try_to_load_from_cache(repo, file)
    return Path(path) if isinstance(path, str) else None


def _summarise(repo: str, info: ModelInfo) -> RepositorySummary:
    licences = [tag.removeprefix("license:") for tag in info.tags or () if tag.startswith("license:")]
    architecture = (info.gguf or {}).get("architecture")
    return RepositorySummary(
        repo,
        # For a repository with a projector, the hub may have read that instead of the model.
        None if architecture == "clip" else architecture,
        ", ".join(licences),
        bool(info.gated),
        info.downloads or 0,
        info.pipeline_tag or "",
    )


def _is_safe_relative_path(file: str) -> bool:
    path = PureWindowsPath(file)  # which takes both kinds of slash as a separator
    return not path.anchor and ".." not in path.parts


def _request_with_timeout[Result](work: Callable[[], Result], subject: str, cancel: threading.Event | None) -> Result:
    deadline = time.monotonic() + 2 * _LOOKUP_TIMEOUT_SECONDS

    def check_time() -> None:
        if time.monotonic() > deadline:
            raise ConnectionError

    with _translate_errors(subject):
        return _run_cancellably(work, cancel, check_time)


def _run_cancellably[Result](
    work: Callable[[], Result], cancel: threading.Event | None, on_poll: Callable[[], None]
) -> Result:
    return wait_for_result(run_in_daemon_thread(work, "parlour-download"), cancel, on_poll)


@contextmanager
def _translate_errors(subject: str) -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError as error:
        raise TokenRequiredError(
            f"{subject} is gated. Accept its licence on its Hugging Face page, "
            "then enter an access token in the model picker, or set HF_TOKEN to one, and try again."
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise EngineError(
            f"Hugging Face has no model named {subject}. Check the spelling; if it is private, set HF_TOKEN."
        ) from error
    except (OSError, ValueError, httpx.HTTPError) as error:
        if isinstance(error, errors.HfHubHTTPError) and error.response.status_code == 401:
            raise TokenRequiredError(
                "Hugging Face does not accept the access token. Make a new one that can read."
            ) from error
        raise EngineError(_format_error(error, subject)) from error


def _format_error(error: Exception, subject: str) -> str:
    match error:
        case errors.HfHubHTTPError():
            status = error.response.status_code
            advice = _ADVICE_BY_STATUS.get(status, "Try again later." if status >= 500 else "Check the name.")
            return f"Hugging Face did not send {subject} (HTTP status {status}). {advice}"
        case errors.OfflineModeIsEnabled():
            return f"Cannot download {subject}, because HF_HUB_OFFLINE is set. Unset it and try again."
        case httpx.HTTPError() | ConnectionError():
            return f"Cannot reach Hugging Face to get {subject}. Check your internet connection and try again."
        case OSError(errno=errno.ENOSPC):
            return f"The disk became full while downloading {subject}. Free some space and try again."
    first_line, _, _ = str(error).partition("\n")
    return f"Cannot download {subject}: {first_line}"
