"""The records of a document and its chunks."""

from dataclasses import dataclass
from pathlib import Path

from parlour_engine.errors import EngineError

MAX_CHARACTERS = 20_000_000


@dataclass(frozen=True)
class Section:
    """A page, a sheet, or all of a document that has neither."""

    text: str
    page: int | None = None
    """Counted from 1."""
    heading: str = ""
    """The context that a chunk from the middle needs, such as a table's column names."""


@dataclass(frozen=True)
class Document:
    """The text of a file. It has at least one section, and none is blank."""

    path: Path
    sections: tuple[Section, ...]
    warning: str = ""
    """What could not be read, if anything."""


@dataclass(frozen=True)
class DocumentFailure:
    """A file or directory that was skipped or, with `is_partial`, a file that was read only in part."""

    path: Path
    reason: str
    is_partial: bool = False

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


@dataclass(frozen=True)
class Chunk:
    """A range of one section's text."""

    text: str
    path: Path
    page: int | None = None
    score: float = 0
    """From 0 to 1 in a search's results, where 1 is first by both keywords and meaning."""

    @property
    def label(self) -> str:
        """The file's name and the page, on one line."""
        name = " ".join(self.path.name.split()).encode(errors="replace").decode() or "Unnamed file"
        return name if self.page is None else f"{name}, page {self.page}"


class ContextTooSmallError(EngineError):
    """The context is too short for any chunk."""


class UnreadableDocumentError(Exception):
    """No text can be extracted from a file. The message is the reason, without the file's name."""


def check_length(character_count: int) -> None:
    """Raise `UnreadableDocumentError` if that is more text than a document may have."""
    if character_count > MAX_CHARACTERS:
        raise UnreadableDocumentError(f"It has more than the limit of {MAX_CHARACTERS:,} characters.")
