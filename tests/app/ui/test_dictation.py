"""Dictation into the real composer, on the real engine, with recorded sound in place of the microphone."""

import shutil
import threading
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import miniaudio
import numpy as np
import pytest
import soundfile
from PySide6.QtCore import Qt
from PySide6.QtGui import QShortcut, QTextCursor
from PySide6.QtWidgets import QWidget

from parlour.engine_thread import EngineThread
from parlour.speech import microphone
from parlour.speech.models import DEFAULT_SPEECH_MODEL
from parlour.speech.transcription import TranscriptionResult, TranscriptSegment
from parlour.ui.chat.composer import Composer
from parlour.ui.dictation import SHORTCUT, DictationController, controller, insert_transcript, is_audio_file
from parlour.ui.dictation.bar import DictationStage
from parlour.ui.widgets.banner import Banner
from parlour.ui.widgets.layouts import create_column
from parlour.utils.paths import get_models_directory
from parlour.utils.progress import Progress
from parlour_engine import EngineError
from parlour_engine.speech import SAMPLE_RATE
from tests.synthetic_speech import SENTENCES, count_word_errors, silence, synthesize_speech
from tests.whisper import tiny_whisper

SPOKEN_TEXT = SENTENCES[2]
TIMEOUT_MILLISECONDS = 30_000


class Host(QWidget):
    """The least window that the package's description asks for."""

    def __init__(self, engine):
        super().__init__()
        self.sound, self.device, self.is_listening, self.sent = silence(0), self.play, False, []
        self.composer, self.banner = Composer(), Banner()
        self.dictation = DictationController(engine, lambda rate, take: self.device(rate, take))
        self.composer.tools.insertWidget(self.composer.tools.indexOf(self.composer.send), self.dictation)
        self.dictation.text_ready.connect(partial(insert_transcript, self.composer.editor))
        self.dictation.failed.connect(self.banner.show_error)
        self.dictation.info_ready.connect(self.banner.show_info)
        QShortcut(SHORTCUT, self, self.dictation.toggle)
        self.composer.send_requested.connect(lambda: self.sent.append(self.composer.editor.text()))
        self.setLayout(create_column(None, self.banner, self.composer))

    @contextmanager
    def play(self, rate, take):
        self.is_listening = True
        for start in range(0, len(self.sound), rate // 25):
            take(self.sound[start : start + rate // 25].tolist())
        try:
            yield
        finally:
            self.is_listening = False


def install_model(*_):
    directory = get_models_directory() / DEFAULT_SPEECH_MODEL
    directory.mkdir(parents=True)
    return Path(shutil.copy(tiny_whisper(), directory))


@pytest.fixture
def host(qtbot, themed):
    tiny_whisper()
    engine = EngineThread(lambda _: None)
    host = Host(engine)
    qtbot.addWidget(host)
    host.reach = lambda stage: qtbot.waitUntil(lambda: host.dictation.stage is stage, timeout=TIMEOUT_MILLISECONDS)
    with qtbot.waitActive(host):
        host.show()
    host.composer.editor.setFocus()
    yield host
    host.dictation.cancel()
    engine.close()


@pytest.fixture
def sound_file(tmp_path):
    soundfile.write(tmp_path / "Memo.FLAC", synthesize_speech(SPOKEN_TEXT), SAMPLE_RATE)
    return tmp_path / "Memo.FLAC"


def dictate(qtbot, host, sound):
    host.sound = sound
    host.dictation.microphone.click()
    qtbot.waitUntil(lambda: host.dictation.caption.text() == f"Listening 0:{len(sound) // SAMPLE_RATE:02}")
    host.dictation.done.click()
    host.reach(DictationStage.IDLE)


def test_speech_lands_in_the_box_unsent_and_no_recording_is_kept(qtbot, host, parlour_home):
    model = install_model()
    host.sound = np.trim_zeros(synthesize_speech(SPOKEN_TEXT))[:-1600]
    qtbot.keyClicks(host.composer.editor, "Question:")

    qtbot.keySequence(host.composer.editor, SHORTCUT)
    qtbot.waitUntil(lambda: max(host.dictation.meter.levels) > 0)
    qtbot.keySequence(host.composer.editor, SHORTCUT)
    host.reach(DictationStage.IDLE)

    assert host.composer.editor.text().startswith("Question: How many")
    assert count_word_errors(host.composer.editor.text(), f"Question: {SPOKEN_TEXT}") <= 1
    assert not host.sent and not host.is_listening and host.banner.isHidden()
    assert [path for path in parlour_home.rglob("*") if path.is_file() and path.stat().st_size > 9999] == [model]


def test_cancelling_closes_the_microphone_and_writes_nothing(qtbot, host, sound_file):
    install_model()
    host.sound = synthesize_speech(SENTENCES[0])
    host.dictation.microphone.click()
    qtbot.waitUntil(lambda: host.is_listening)

    host.dictation.dismiss.click()
    qtbot.waitUntil(lambda: not host.is_listening)
    host.dictation.transcribe_file(sound_file)
    host.reach(DictationStage.IDLE)

    assert count_word_errors(host.composer.editor.text(), SPOKEN_TEXT) <= 1


@pytest.mark.parametrize(("hiss", "message"), [(0.003, "No speech was heard"), (0, "privacy settings")])
def test_a_quiet_room_and_a_muted_microphone_are_told_apart(qtbot, host, hiss, message):
    install_model()

    dictate(qtbot, host, np.random.default_rng(0).normal(0, hiss, 2 * SAMPLE_RATE))

    assert message in host.banner.label.text()
    assert host.composer.editor.text() == ""


@pytest.mark.parametrize(
    ("code", "message"),
    [("MA_NO_DEVICE", microphone.NO_MICROPHONE_ERROR), ("MA_ACCESS_DENIED", microphone.PERMISSION_ERROR)],
)
def test_a_microphone_that_does_not_open_is_explained_before_any_download(host, monkeypatch, code, message):
    def refuse(*_, **__):
        raise miniaudio.MiniaudioError("failed to init device", getattr(miniaudio.lib, code))

    monkeypatch.setattr(miniaudio, "CaptureDevice", refuse)
    host.device = microphone.open_default_microphone

    host.dictation.toggle()
    host.reach(DictationStage.IDLE)

    assert host.banner.label.text() == message


def test_the_librarys_own_pretended_device_delivers_blocks_at_the_asked_rate(monkeypatch):
    real = miniaudio.CaptureDevice
    monkeypatch.setattr(miniaudio, "CaptureDevice", lambda *given, **_: real(*given, backends=[miniaudio.Backend.NULL]))
    recording = microphone.Recording(microphone.open_default_microphone)

    recording.start(SAMPLE_RATE)
    block = next(recording.read_blocks())
    recording.finish()

    assert (block.typecode, len(block)) == ("f", SAMPLE_RATE // 25)


@pytest.mark.parametrize(
    ("limit", "message"), [("_STALL_TIMEOUT_SECONDS", microphone.DISCONNECTED_ERROR), ("MAX_RECORDING_SECONDS", "")]
)
def test_a_recording_that_ends_by_itself_keeps_its_words(host, monkeypatch, limit, message):
    install_model()
    host.sound = synthesize_speech(SPOKEN_TEXT)
    monkeypatch.setattr(microphone, limit, 0.05 if message else len(host.sound) / SAMPLE_RATE - 0.1)

    host.dictation.toggle()
    host.reach(DictationStage.IDLE)

    assert count_word_errors(host.composer.editor.text(), SPOKEN_TEXT) <= 1
    assert host.banner.label.text() == message


def test_nothing_is_downloaded_until_the_size_is_agreed_to(qtbot, host, monkeypatch):
    may_end, asked = threading.Event(), []

    def pull(name, progress, cancel):
        asked.append(name)
        progress(Progress("Downloading whisper-base", 0.5))
        may_end.wait(TIMEOUT_MILLISECONDS / 1000)
        return install_model()

    monkeypatch.setattr(controller, "pull", pull)
    host.dictation.toggle()
    host.reach(DictationStage.AWAITING_APPROVAL)
    qtbot.waitUntil(lambda: not host.is_listening)
    assert "295 MB" in host.dictation.download.text() and not asked

    host.dictation.download.click()
    qtbot.waitUntil(lambda: host.dictation.bar.value() == 500)
    may_end.set()
    host.reach(DictationStage.IDLE)

    assert asked == [DEFAULT_SPEECH_MODEL]
    assert "ready" in host.banner.label.text() and not host.is_listening


def test_dropped_files_wait_for_the_download_and_a_corrupt_one_does_not_stop_the_next(
    host, monkeypatch, sound_file, tmp_path
):
    monkeypatch.setattr(controller, "pull", install_model)
    (tmp_path / "broken.wav").write_text("not sound")
    for path in (sound_file, tmp_path / "broken.wav", sound_file):
        assert is_audio_file(path)
        host.dictation.transcribe_file(path)
    host.reach(DictationStage.AWAITING_APPROVAL)

    host.dictation.download.click()
    host.reach(DictationStage.IDLE)

    assert count_word_errors(host.composer.editor.text(), f"{SPOKEN_TEXT} {SPOKEN_TEXT}") <= 2
    assert "broken.wav is damaged" in host.banner.label.text()
    assert not is_audio_file(Path("notes.pdf"))


def test_a_failed_download_says_why(host, monkeypatch, sound_file):
    def pull(*_):
        raise EngineError("The network is down.")

    monkeypatch.setattr(controller, "pull", pull)
    host.dictation.transcribe_file(sound_file)
    host.reach(DictationStage.AWAITING_APPROVAL)

    host.dictation.download.click()
    host.reach(DictationStage.IDLE)

    assert host.banner.label.text() == "The network is down."


def test_the_keyboard_is_never_left_on_send(qtbot, host):
    install_model()
    host.composer.editor.setPlainText("Unfinished")
    host.dictation.microphone.setFocus()

    qtbot.keyClick(host.dictation.microphone, Qt.Key.Key_Space)
    assert host.dictation.done.hasFocus()
    qtbot.keyClick(host.dictation.done, Qt.Key.Key_Space)
    host.reach(DictationStage.IDLE)

    assert host.composer.editor.hasFocus()


@pytest.mark.parametrize(
    ("before", "selected", "spoken", "after"),
    [
        ("", (0, 0), " <b>Hello</b>", "<b>Hello</b>"),
        ("One three", (4, 4), " two", "One two three"),
        ("Keep this", (5, 9), " too", "Keep this too"),
        ("你好", (1, 1), "们", "你们好"),
    ],
)
def test_words_go_in_at_the_caret_replace_nothing_and_are_one_step_to_undo(host, before, selected, spoken, after):
    box = host.composer.editor
    box.insertPlainText(before)
    cursor = box.textCursor()
    cursor.setPosition(selected[0])
    cursor.setPosition(selected[1], QTextCursor.MoveMode.KeepAnchor)
    box.setTextCursor(cursor)

    insert_transcript(box, spoken)
    assert box.text() == after
    box.undo()
    assert box.text() == before


def test_dropped_sound_is_transcribed_into_the_box_and_escape_ends_a_dictation(app, tmp_path, monkeypatch):
    monkeypatch.setattr(
        controller, "transcribe_file", lambda *_: [TranscriptSegment("Bring a rug", 1), TranscriptionResult.TRANSCRIBED]
    )
    monkeypatch.setattr(controller, "transcribe_recording", lambda _recording, _engine, cancel: [] * cancel.wait(20))
    app.drop(tmp_path / "memo.WAV")
    app.wait_until(lambda: app.editor.text() == "Bring a rug" and not app.window.dictation.is_active)
    app.press("Ctrl+D")
    assert app.window.dictation.done.isVisible()
    app.press("Esc")
    assert app.window.dictation.microphone.isVisible() and app.stored_texts == []
