"""Dictation in the composer: a microphone button that turns into a level meter or a progress bar while it works."""

from parlour.ui.dictation.bar import SHORTCUT
from parlour.ui.dictation.controller import DictationController, insert_transcript, is_audio_file

__all__ = ["SHORTCUT", "DictationController", "insert_transcript", "is_audio_file"]
