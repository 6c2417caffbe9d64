"""The smallest Whisper, imported once for all the tests that use it."""

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import pytest

from parlour_engine.convert import import_checkpoint
from tests.conftest import download

TINY = "openai/whisper-tiny"


@cache
def tiny_whisper(quant="Q8_0"):
    """Its file. Without espeak-ng there is nothing for it to hear, so its tests are skipped, except in CI."""
    if not (shutil.which("espeak-ng") or os.environ.get("CI")):
        pytest.skip("espeak-ng is not installed")
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    path = Path(folder, f"whisper-tiny-{quant}.gguf")
    import_checkpoint(download(TINY), path, quant)
    return path
