"""Which speech model is used when none is named."""

from pathlib import Path

from parlour.library.download import find_pulled
from parlour.library.hub.names import HubName

DEFAULT_SPEECH_MODEL = "openai/whisper-base"
DOWNLOAD_BYTES = 295_000_000
"""Of the default model. It is stated here so that nothing is asked of the network before the person agrees."""
_PREFERRED = ("openai/whisper-small", DEFAULT_SPEECH_MODEL)


def find_speech_model() -> Path | None:
    """The default model, or the more accurate one if that has been pulled. Never downloads."""
    return next(filter(None, (find_pulled(HubName(repo)) for repo in _PREFERRED)), None)
