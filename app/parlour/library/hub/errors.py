"""The download errors that callers handle specially."""

from parlour_engine import EngineError


class TokenRequiredError(EngineError):
    """The hub requires an access token, or rejected the one that was sent."""


class ChecksumMismatchError(EngineError):
    """A downloaded file differs from the hub's listing: it was corrupted in transit, or replaced meanwhile."""

    def __init__(self, repo: str, file: str) -> None:
        super().__init__(f"{file} in {repo} did not match its checksum, so it was thrown away. Try again later.")


class UnusableDownloadError(EngineError):
    """The download is complete, but Parlour cannot use it, so there is nothing to resume."""
