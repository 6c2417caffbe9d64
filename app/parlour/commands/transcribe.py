"""`parlour transcribe`: prints the words spoken in an audio file."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, replace

from parlour.commands.progress_line import ProgressLine
from parlour.engine_thread import EngineThread
from parlour.library.resolve import resolve_model
from parlour.speech.models import DEFAULT_SPEECH_MODEL, find_speech_model
from parlour.utils.progress import Progress
from parlour_engine.speech import Segment, transcribe
from parlour_engine.speech.audio_file import AudioFile

_STAGE = "Transcribing"


def run(options: Namespace) -> None:
    """Print a line for each segment as soon as it is transcribed, or one JSON object at the end."""
    segments = []
    for segment in _transcribe_segments(options):
        segments.append(segment)
        if not options.json:
            print(segment.text.strip(), flush=True)
    if options.json:
        listed = [asdict(replace(segment, text=segment.text.strip())) for segment in segments]
        print(json.dumps({"text": "".join(segment.text for segment in segments).strip(), "segments": listed}))
    elif not segments:
        print(f"No speech was heard in {options.audio}.", file=sys.stderr)


def _transcribe_segments(options: Namespace) -> Iterator[Segment]:
    with ExitStack() as stack:
        # The file comes first, so that a mistyped name costs no download.
        audio = stack.enter_context(closing(AudioFile(options.audio)))
        line = stack.enter_context(ProgressLine())
        found = None if options.model else find_speech_model()
        path = found or resolve_model(options.model or DEFAULT_SPEECH_MODEL, line)
        engine = stack.enter_context(closing(EngineThread()))
        model = stack.enter_context(engine.lease_speech_model(path, options.threads))
        model.check_language(options.language)
        line(Progress(_STAGE, audio.fraction_at(0)))
        for segment in transcribe(model.hear, audio.blocks(), options.language):
            if segment.text:
                line.clear()
                yield segment
            line(Progress(_STAGE, audio.fraction_at(segment.end)))
