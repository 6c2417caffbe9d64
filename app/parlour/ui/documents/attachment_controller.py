"""Attaches files to the draft, and reads them in the background."""

import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QFileDialog

from parlour.chats.records import Attachment, AttachmentText
from parlour.documents.records import DocumentFailure
from parlour.services.conversation import Conversation
from parlour.services.document_records import encode_stored_path, to_attachment_text
from parlour.ui.chat.composer import Composer
from parlour.ui.documents.attachment_bar import AttachmentEntry
from parlour.ui.tasks import create_task
from parlour.ui.widgets.banner import Banner
lazy from parlour.documents.loaders.reader import DocumentReader

MAX_FILES = 20

_IMAGES_UNSUPPORTED = "Parlour cannot read pictures. Paste text, or attach a document."


class AttachmentController:
    """Holds text only for the displayed draft. A restored draft has its files read again.

    `send` is called when the files that a message was waiting for have been read.
    """

    def __init__(
        self, conversation: Conversation, composer: Composer, banner: Banner, send: Callable[[], None]
    ) -> None:
        self._conversation = conversation
        self._composer = composer
        self._banner = banner
        self._send = send
        self._task = create_task(composer, self._fail_pending)
        self._results: dict[str, AttachmentText | DocumentFailure] = {}
        self._reading: dict[str, Path] = {}
        self._original_paths: dict[str, Path] = {}
        """A draft cannot hold a name that is not Unicode."""
        self._is_waiting = False
        composer.attachment_bar.removed.connect(self._remove)
        composer.editor.files_pasted.connect(self.add_files)
        composer.editor.image_pasted.connect(lambda: banner.show_info(_IMAGES_UNSUPPORTED))
        composer.editor.textChanged.connect(self._stop_waiting)

    def choose_files(self) -> None:
        """Ask for files, and attach them."""
        names, _ = QFileDialog.getOpenFileNames(self._composer, "Attach files")
        self.add_files([Path(name) for name in names])

    def add_files(self, paths: Sequence[Path]) -> None:
        """Attach files. One that is attached already is read again."""
        self._composer.setFocus()
        if not self._composer.attach.isEnabled():
            self._banner.show_info("Files go with your own messages. Finish editing the reply first.")
            return
        added = {
            Attachment(uuid.uuid4().hex, encode_stored_path(path.absolute())): path for path in dict.fromkeys(paths)
        }
        names = {attachment.path for attachment in added}
        attachments = (*(old for old in self._conversation.draft.attachments if old.path not in names), *added)
        if len(attachments) > MAX_FILES:
            self._banner.show_error(
                f"A message takes up to {MAX_FILES} files. For more, make their folder a collection."
            )
            return
        self._original_paths = {attachment.key: path for attachment, path in added.items()}
        self._conversation.set_attachments(attachments)

    def sync_with_draft(self) -> None:
        """Show the draft's attachments, and read those whose text is not loaded."""
        attachments = self._conversation.draft.attachments
        stored_keys = (
            self._conversation.store.list_attachment_keys(self._conversation.chat_id) if attachments else set()
        )
        paths = {each.key: Path(each.path) for each in attachments if each.key not in stored_keys}
        paths |= {key: path for key, path in (self._reading | self._original_paths).items() if key in paths}
        self._results = {key: result for key, result in self._results.items() if key in paths}
        unread = {key: path for key, path in paths.items() if key not in self._results}
        self._is_waiting, self._original_paths = False, {}
        if unread != self._reading:
            self._reading = unread
            self._task.cancel()
            if unread:
                self._task.stream(partial(_read_files, dict(unread)), self._on_file_read)
        self._refresh()

    def collect_texts(self) -> dict[str, AttachmentText] | None:
        """Remove failed attachments and return the text of the rest, or None if the message cannot be sent yet."""
        if self._reading:
            self._is_waiting = True
            self._refresh()
            return None
        draft = self._conversation.draft
        readable = tuple(
            each for each in draft.attachments if not isinstance(self._results.get(each.key), DocumentFailure)
        )
        if not (readable or draft.text.strip()):
            return None
        if readable != draft.attachments:
            self._conversation.set_attachments(readable)
        return {key: text for key, text in self._results.items() if isinstance(text, AttachmentText)}

    def close(self) -> None:
        """Stop reading."""
        self._task.cancel()

    def _remove(self, key: str) -> None:
        self._composer.setFocus()
        self._conversation.set_attachments(
            tuple(each for each in self._conversation.draft.attachments if each.key != key)
        )

    def _stop_waiting(self) -> None:
        if self._is_waiting:
            self._is_waiting = False
            self._refresh()

    def _on_file_read(self, read: tuple[str, AttachmentText | DocumentFailure]) -> None:
        key, self._results[key] = read
        del self._reading[key]
        # The user has to see a failure before the message goes without that file.
        self._is_waiting &= isinstance(self._results[key], AttachmentText)
        self._refresh()
        if self._is_waiting and not self._reading:
            self._is_waiting = False
            self._send()

    def _fail_pending(self, reason: str) -> None:
        for key, path in list(self._reading.items()):
            self._on_file_read((key, DocumentFailure(path, reason)))

    def _refresh(self) -> None:
        self._composer.attachment_bar.show_entries(
            [self._build_entry(each) for each in self._conversation.draft.attachments]
        )

    def _build_entry(self, attachment: Attachment) -> AttachmentEntry:
        key, path = attachment.key, Path(attachment.path)
        result = self._results.get(key)
        if isinstance(result, DocumentFailure):
            return AttachmentEntry(key, path, "not attached", is_failed=True, error=result.reason)
        state = "" if key not in self._reading else "sending once it is read…" if self._is_waiting else "reading…"
        return AttachmentEntry(key, path, state, error=result.notice if result else "")


def _read_files(
    paths: Mapping[str, Path], cancel: threading.Event
) -> Iterator[tuple[str, AttachmentText | DocumentFailure]]:
    with DocumentReader() as reader:
        for key, path in paths.items():
            if path.is_dir():
                yield key, DocumentFailure(path, "It is a folder. Add it under Collections.")
            else:
                read = reader.read(path, cancel)
                yield key, read if isinstance(read, DocumentFailure) else to_attachment_text(read)
