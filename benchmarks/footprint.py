"""The rows that are not rates: time to start, peak memory and accuracy."""

import os
import statistics
import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.contenders import Contender, seconds_to_first_token
from benchmarks.llama_cpp_engine import LlamaCpp
from benchmarks.texts import prose
from parlour_engine import Model
from parlour_engine.backend.kv_layout import count_pages
from parlour_engine.families.registry import build_program
from parlour_engine.files.gguf_file import GgufFile
from tests.interpreter import Interpreter, mean_kl

START_HEADINGS = ("model", "Parlour, s", "best peer, s", "setting", "difference, s")
MEMORY_HEADINGS = ("model", "peak, MB", "file + KV + 150 MB", "ratio")
ACCURACY_HEADINGS = ("model", "Parlour", "llama.cpp", "ratio", "Parlour, 8-bit cache")
ACCURACY_TOKENS = 512
MEMORY_TOKENS = 512

# A child's peak starts at its parent's size, so a small process in between does the measuring.
_MEASURE_CHILD = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def start_row(model: Path, ours: Contender, peers: Sequence[Contender], rounds: int) -> list[str]:
    """Medians, after one start that puts the file in the page cache."""
    seconds_to_first_token(ours, model)
    timings = [[seconds_to_first_token(contender, model) for contender in (ours, *peers)] for _ in range(rounds)]
    own, *others = (statistics.median(column) for column in zip(*timings, strict=True))
    best, name = min(zip(others, (peer.name for peer in peers), strict=True))
    return [model.stem, f"{own:.2f}", f"{best:.2f}", name, f"{own - best:+.2f}"]


def memory_row(model: Path, threads: int) -> list[str]:
    """The peak of a whole `parlour bench` process."""
    options = f"-p {MEMORY_TOKENS} -n 8 -r 1 --threads {threads}".split()
    command = [sys.executable, "-c", _MEASURE_CHILD, sys.executable, "-m", "parlour", "bench", "-m", os.fspath(model)]
    peak = int(subprocess.run([*command, *options], capture_output=True, check=True).stdout)
    peak *= 1 if sys.platform == "darwin" else 1024
    with Model.load(model, threads=threads) as loaded:
        allowed = model.stat().st_size + count_pages(MEMORY_TOKENS) * loaded.backend.sizes.page_bytes + 150e6
    return [model.stem, f"{peak / 1e6:,.0f}", f"{allowed / 1e6:,.0f}", f"{peak / allowed:.2f}"]


def accuracy_row(model: Path, threads: int) -> list[str]:
    """Mean KL divergence from float32 arithmetic on the same dequantised weights."""
    logits = []
    for kv_type in ("q16", "q8"):
        with Model.load(model, threads=threads, kv_type=kv_type) as loaded:
            tokens = loaded.tokenizer.encode(prose(loaded.tokenizer, ACCURACY_TOKENS))[:ACCURACY_TOKENS]
            logits.append(loaded.context().forward([tokens])[0])
    for flash in (False, True):
        with closing(LlamaCpp(model, ACCURACY_TOKENS, threads, flash=flash)) as engine:
            logits.append(engine.read(tokens, 0, outputs=len(tokens)).copy())
    exact = Interpreter(build_program(GgufFile.open(model))[1], model, np.float32)(tokens)
    ours, ours_8_bit, *theirs = (mean_kl(exact, rows) for rows in logits)
    return [model.stem, f"{ours:.1e}", f"{min(theirs):.1e}", f"{ours / min(theirs):.2f}", f"{ours_8_bit:.1e}"]
