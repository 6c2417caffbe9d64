"""Speech to text, with Whisper. docs/internals/speech.md shows how the parts go together."""

from parlour_engine.speech.features import SAMPLE_RATE
from parlour_engine.speech.model import SpeechModel
from parlour_engine.speech.transcription import Segment, transcribe

__all__ = ["SAMPLE_RATE", "Segment", "SpeechModel", "transcribe"]
