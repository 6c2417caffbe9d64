"""Converts between the document records that a chat stores and those that retrieval uses."""

from pathlib import Path

from parlour.chats.records import Attachment, AttachmentSection, AttachmentText, RetrievedChunk
from parlour.documents.records import Chunk, Document, Section


def encode_stored_path(path: Path) -> str:
    """Return `path` as valid Unicode, which the store requires."""
    return str(path).encode(errors="replace").decode()


def to_attachment_text(document: Document) -> AttachmentText:
    """Return the record that a chat stores for `document`."""
    return AttachmentText(
        tuple(AttachmentSection(part.text, part.page, part.heading) for part in document.sections), document.warning
    )


def to_document(attachment: Attachment, text: AttachmentText) -> Document:
    """The file as it was when it was attached."""
    sections = tuple(Section(part.text, part.page, part.heading) for part in text.sections)
    return Document(Path(attachment.path), sections, text.notice)


def to_retrieved_chunk(chunk: Chunk) -> RetrievedChunk:
    """Return the record that a chat stores for `chunk`."""
    return RetrievedChunk(chunk.text, encode_stored_path(chunk.path), chunk.page)


def to_chunk(source: RetrievedChunk) -> Chunk:
    """Return the chunk to insert in a prompt."""
    return Chunk(source.text, Path(source.path), source.page)
