"""Measures dictation on speech made by espeak-ng: agreement with transformers, speed, long sound and memory."""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import psutil
import soundfile

from benchmarks.tables import print_table
from parlour_engine.backend import hardware
from parlour_engine.convert import import_checkpoint
from parlour_engine.speech import SAMPLE_RATE, SpeechModel, transcribe
from parlour_engine.speech.features import log_mel
from tests.conftest import download
from tests.engine.speech.record_references import judge
from tests.references import with_transformers
from tests.synthetic_speech import SENTENCES, count_word_errors, synthesize_speech, words

VOICES = ("en-us", "en-gb", "en-us+f3", "en-gb-x-rp")
CLIPS = [(text, VOICES[index % len(VOICES)]) for index, text in enumerate(SENTENCES)]
REPEATS = 5


def imported(options: argparse.Namespace, quant: str) -> Path:
    """The model's file in the working folder."""
    path = options.folder / f"{Path(options.model).name}-{quant}.gguf"
    if not path.exists():
        import_checkpoint(download(options.model), path, quant)
    return path


def agreement(options: argparse.Namespace) -> None:
    """Each side makes its own features and detects the language."""
    expected = judge(options.model, [synthesize_speech(*clip) for clip in CLIPS])
    rows = []
    for quant in ("F16", "Q8_0"):
        with closing(SpeechModel(imported(options, quant), threads=options.threads)) as model:
            heard = [model.hear(synthesize_speech(*clip)) for clip in CLIPS]
        same = sum((ours.language, ours.tokens) == theirs for ours, theirs in zip(heard, expected, strict=True))
        rows.append([quant, f"{same} of {len(CLIPS)}", _error_rate("".join(each.text for each in heard))])
    print_table(f"Greedy tokens of {options.model}", ["weights", "equal to transformers'", "word errors"], rows)


@with_transformers
def convert_for_ctranslate2(model: str, folder: Path) -> None:
    """To int8."""
    from ctranslate2.converters import TransformersConverter

    TransformersConverter(str(download(model))).convert(str(folder), quantization="int8")


def speed(options: argparse.Namespace) -> None:
    """Turn about, best of several. Both go from samples to tokens with our features, and are told the language."""
    import ctranslate2

    folder = options.folder / f"{Path(options.model).name}-ctranslate2"
    if not folder.exists():
        convert_for_ctranslate2(options.model, folder)
    peer = ctranslate2.models.Whisper(str(folder), compute_type="int8", intra_threads=options.threads)
    prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]

    def theirs(sound: np.ndarray) -> int:
        features = ctranslate2.StorageView.from_array(log_mel(sound, peer.n_mels).T[None].copy())
        return len(peer.generate(features, [prompt], beam_size=1)[0].sequences_ids[0])

    rows = []
    with closing(SpeechModel(imported(options, "Q8_0"), threads=options.threads)) as model:
        for count in (1, 7):
            sound = synthesize_speech(" ".join(SENTENCES[:count]), words_a_minute=160)
            seconds, tokens = np.empty((REPEATS, 2)), [0, 0]
            for repeat in range(REPEATS):
                for side, hear in enumerate((lambda samples: len(model.hear(samples, "en").tokens), theirs)):
                    time.sleep(0.3)  # for the other side's threads to stop spinning
                    start = options.clock()
                    tokens[side] = hear(sound)
                    seconds[repeat, side] = options.clock() - start
            best = seconds.min(axis=0)
            cells = [f"{each:.2f} s, {length} tokens" for each, length in zip(best, tokens, strict=True)]
            rows.append([f"{len(sound) / SAMPLE_RATE:.0f} s", *cells, f"{best[1] / best[0]:.2f}x"])
    headings = ["speech", "Parlour Q8_0", f"CTranslate2 {ctranslate2.__version__} int8", "ratio"]
    print_table(
        f"Time for {options.model} on {options.threads} threads, {hardware.choose_instruction_set()}", headings, rows
    )


def joins(options: argparse.Namespace) -> None:
    """The same sentences in one recording, with pauses and without."""
    rows = []
    with closing(SpeechModel(imported(options, "Q8_0"), threads=options.threads)) as model:
        for name, text in (("sentences", " ".join(SENTENCES)), ("no pauses", " ".join(words(" ".join(SENTENCES))))):
            segments = list(transcribe(model.hear, [synthesize_speech(text)]))
            heard = "".join(segment.text for segment in segments)
            rows.append([name, f"{segments[-1].end:.0f} s", str(len(segments) - 1), _error_rate(heard)])
    print_table(f"Long sound with {options.model}", ["speech", "length", "joins", "word errors"], rows)


def hour(options: argparse.Namespace) -> None:
    """`parlour transcribe` in a process of its own."""
    passage, rows = synthesize_speech(" ".join(SENTENCES)), []
    for minutes in (3, 60):
        path, turns = options.folder / "long.flac", round(minutes * 60 * SAMPLE_RATE / len(passage))
        with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1) as file:
            for _ in range(turns):
                file.write(passage)
        arguments = ["transcribe", path, "-m", imported(options, "Q8_0"), "--threads", str(options.threads)]
        start, peak = time.perf_counter(), 0
        with tempfile.TemporaryFile("w+") as output:
            process = psutil.Popen([sys.executable, "-m", "parlour", *arguments], stdout=output)
            while process.poll() is None:
                with suppress(psutil.Error):
                    peak = max(peak, process.memory_info().rss)
                time.sleep(0.1)
            if process.returncode:
                raise subprocess.CalledProcessError(process.returncode, "parlour")
            output.seek(0)
            count = f"{len(words(output.read())):,} of {turns * len(words(' '.join(SENTENCES))):,}"
        rows.append([f"{minutes} min", f"{time.perf_counter() - start:.0f} s", f"{peak / 1e6:.0f} MB", count])
    print_table(f"Long files with {options.model}", ["length", "time", "peak memory", "words"], rows)


def _error_rate(heard: str) -> str:
    said = " ".join(SENTENCES)
    return f"{count_word_errors(heard, said)} of {len(words(said))}"


def main() -> None:
    """Run one part. Only `hour` takes more than two minutes."""
    parts = {part.__name__: part for part in (agreement, speed, joins, hour)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path, help="where converted models are kept")
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--threads", type=int, default=hardware.get_default_thread_count())
    parser.add_argument(
        "--cpu-time",
        dest="clock",
        action="store_const",
        const=time.process_time,
        default=time.perf_counter,
        help="for a busy machine, with --threads 1",
    )
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    parts[options.part](options)


if __name__ == "__main__":
    main()
