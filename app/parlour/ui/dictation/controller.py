"""Runs dictation from a click or a dropped file, asking first if the model has to be downloaded."""

from collections import deque
from functools import partial
from pathlib import Path

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QPlainTextEdit

from parlour.engine_thread import EngineThread
from parlour.library.download import pull
from parlour.speech.microphone import Microphone, Recording, open_default_microphone
from parlour.speech.models import DEFAULT_SPEECH_MODEL
from parlour.speech.transcription import (
    TranscriptionEvent,
    TranscriptionResult,
    TranscriptSegment,
    transcribe_file,
    transcribe_recording,
)
from parlour.ui.dictation.bar import DictationBar, DictationStage
from parlour.ui.tasks import create_task
from parlour.utils.progress import Progress

# The last few cannot be read, but the message for them here says more than one about documents would.
_AUDIO_SUFFIXES = {".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".m4a", ".aac", ".wma"}
_METER_MILLISECONDS = 50
_MAX_NAME_LENGTH = 28


def is_audio_file(path: Path) -> bool:
    """Whether `path` has the extension of an audio file."""
    return path.suffix.lower() in _AUDIO_SUFFIXES


class DictationController(DictationBar):
    """One transcription at a time. Files that are dropped meanwhile are queued."""

    text_ready = Signal(str)
    """The next words, with the space that goes before them."""
    failed = Signal(str)
    info_ready = Signal(str)

    def __init__(self, engine: EngineThread, microphone: Microphone = open_default_microphone) -> None:
        super().__init__()
        self._engine = engine
        self._open_microphone = microphone
        self._task = create_task(self, self._fail)
        self._recording: Recording | None = None
        self._file: Path | None = None
        self._queued_files: deque[Path] = deque()
        self._timer = QTimer(self, interval=_METER_MILLISECONDS)
        self._timer.timeout.connect(self._show_recording)
        self.microphone.clicked.connect(self.toggle)
        self.done.clicked.connect(self.toggle)
        self.dismiss.clicked.connect(self.cancel)
        self.download.clicked.connect(self._download)

    @property
    def is_active(self) -> bool:
        """Whether there is anything to cancel."""
        return self.stage is not DictationStage.IDLE

    def toggle(self) -> None:
        """Start recording, or finish and transcribe."""
        if self._recording:
            self._recording.finish()
            self._show_recording()
        elif not self.is_active:
            self._recording = Recording(self._open_microphone)
            self.meter.clear()
            self._timer.start()
            self._show_recording()
            self._task.stream(partial(transcribe_recording, self._recording, self._engine), self._handle_event)

    def transcribe_file(self, path: Path) -> None:
        """Transcribe an audio file, now or after the current transcription."""
        self._queued_files.append(path)
        if not self.is_active:
            self._start_next()

    def cancel(self) -> None:
        """Close the microphone and cancel all work. Text that was already inserted stays."""
        self._queued_files.clear()
        self._start_next()

    def _start_next(self) -> None:
        self._stop_current()
        if self._queued_files:
            self._file = self._queued_files.popleft()
            self._show_file(None)
            self._task.stream(partial(transcribe_file, self._file, self._engine), self._handle_event)
        else:
            self.show_stage(DictationStage.IDLE)

    def _stop_current(self) -> None:
        self._task.cancel()
        self._timer.stop()
        if self._recording:
            self._recording.finish()
        self._recording = self._file = None

    def _show_recording(self) -> None:
        assert self._recording
        if self._recording.is_finished:
            self._timer.stop()
            self.show_stage(DictationStage.TRANSCRIBING, "Transcribing")
            return
        minutes, seconds = divmod(int(self._recording.seconds), 60)
        self.meter.add_level(self._recording.level)
        self.show_stage(
            DictationStage.RECORDING, f"Listening {minutes}:{seconds:02}" if self._recording.seconds else "Starting"
        )

    def _show_file(self, fraction: float | None) -> None:
        assert self._file
        name = self._file.name
        name = name if len(name) <= _MAX_NAME_LENGTH else f"{name[:_MAX_NAME_LENGTH]}…"
        self.show_stage(DictationStage.TRANSCRIBING, f"Transcribing {name}", fraction)

    def _handle_event(self, event: TranscriptionEvent) -> None:
        if isinstance(event, TranscriptSegment):
            if self._file:
                self._show_file(event.fraction)
            if event.text:
                self.text_ready.emit(event.text)
        elif event is TranscriptionResult.NEEDS_MODEL:
            if self._file:
                self._queued_files.appendleft(self._file)
            self._stop_current()
            self.show_stage(DictationStage.AWAITING_APPROVAL, "Dictation needs a speech model")
        else:
            if event is TranscriptionResult.NO_SPEECH:
                self.info_ready.emit(f"No speech was heard in {self._file.name if self._file else 'the recording'}.")
            self._start_next()

    def _download(self) -> None:
        self._show_download(Progress("Downloading the speech model", None))
        self._task.run_with_progress(partial(pull, DEFAULT_SPEECH_MODEL), self._show_download, self._on_downloaded)

    def _show_download(self, progress: Progress) -> None:
        self.show_stage(DictationStage.DOWNLOADING, progress.stage, progress.fraction)

    def _on_downloaded(self, _: Path) -> None:
        # The download may have taken minutes, and the microphone must not open by itself.
        if not self._queued_files:
            self.info_ready.emit("Dictation is ready. Click the microphone and speak.")
        self._start_next()

    def _fail(self, reason: str) -> None:
        if self.stage is DictationStage.DOWNLOADING:
            self._queued_files.clear()
        self.failed.emit(reason)
        self._start_next()


def insert_transcript(editor: QPlainTextEdit, text: str) -> None:
    """Insert at the caret, as one step to undo. A selection is kept, since the words may come at any moment."""
    cursor = editor.textCursor()
    cursor.setPosition(cursor.selectionEnd())
    document = editor.document()
    if cursor.atStart() or document.characterAt(cursor.position() - 1).isspace():
        text = text.lstrip()
    # Only a language that puts spaces between its words has one in the text.
    if document.characterAt(cursor.position()).isalnum() and (" " in text or text.isascii()):
        text += " "
    cursor.beginEditBlock()
    cursor.insertText(text)
    cursor.endEditBlock()
    editor.setTextCursor(cursor)
    editor.ensureCursorVisible()
