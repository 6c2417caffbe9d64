"""A model on one, two and four ranks of one thread each: agreement, memory, speed and traffic.

It starts mpiexec itself. Speed is left out where there are more ranks than cores.
"""

import argparse
import pickle
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from benchmarks.tables import print_table, rate
from benchmarks.texts import prose
from parlour_engine import Model
from parlour_engine.backend import hardware
from parlour_engine.benchmark import Stopwatch
from parlour_engine.parallel import Job
from parlour_engine.survey import survey
from tests.interpreter import mean_kl

TOKENS = 128
DECODED = 24
REPEATS = 3
LINKS = {"1 Gbit/s": 1e9 / 8, "10 Gbit/s": 1e10 / 8}


@dataclass
class Figures:
    """Of one job. Traffic is one rank's, for one decoded token."""

    logits: np.ndarray
    weight_bytes: int
    resident_bytes: int
    prompt_rate: float
    decode_rate: float
    sums: int = 0
    summed_bytes: int = 0


def measure(model: Model, ranks: int) -> Figures:
    """Memory is that of the largest rank on this computer, with the pages of the file that it has touched."""
    logits = model.context().forward([model.tokenizer.encode(prose(model.tokenizer, TOKENS, "types"))])[0]
    own, program = psutil.Process(), model.backend.program
    resident = max(process.memory_info().rss for process in (own.parent().children() if ranks > 1 else [own]))
    weights = sum(weight.size_bytes for weight in set(program.weight_uses(program.ops)))
    stopwatch, prompt, decode = Stopwatch(model.backend, TOKENS), 0.0, 0.0
    if ranks <= hardware.get_default_thread_count():
        prompt = statistics.median(stopwatch.rate(0, TOKENS) for _ in range(REPEATS))
        decode = statistics.median(stopwatch.rate(0, DECODED, chunk=1) for _ in range(REPEATS))
    return Figures(logits, weights, resident, prompt, decode)


def work(path: Path, ranks: int, output: Path) -> None:
    """What each process of a job runs."""
    options = {"threads": 1, "context_length": 2 * TOKENS}
    if ranks == 1:
        with Model.load(path, **options) as model:
            figures = measure(model, 1)
    else:
        with Job() as job:
            if job.rank:
                job.follow()
                return
            with job.load(path, **options) as model:
                figures = measure(model, ranks)
                job.link.sums = job.link.summed_bytes = 0
                Stopwatch(model.backend, 1).rate(0, 1, chunk=1)
                figures.sums, figures.summed_bytes = job.link.sums, job.link.summed_bytes
    output.write_bytes(pickle.dumps(vars(figures)))


def launch(path: Path, ranks: int) -> Figures:
    """Run a job, and return its figures."""
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "figures")
        command = [sys.executable, "-m", "benchmarks.parallel", path, "--ranks", str(ranks), "--output", output]
        subprocess.run([mpiexec, "-n", str(ranks), *command], check=True, stdin=subprocess.DEVNULL)
        return Figures(**pickle.loads(output.read_bytes()))


def speed(own: float, alone: float) -> str:
    """With its gain over one process."""
    return f"{rate(own)} ({own / alone:.2f}x)" if own else "too few cores"


def break_even(figures: Figures, alone: Figures, ranks: int, bytes_per_second: float) -> str:
    """The round trip at which the network takes all the time that sharing saves a decoded token.

    An all-reduce is taken to cost a round trip for each doubling of ranks, and rank 0's order half of one.
    """
    if not figures.decode_rate:
        return ""
    sent = figures.summed_bytes * 2 * (ranks - 1) / ranks
    spare = 1 / alone.decode_rate - 1 / figures.decode_rate - sent / bytes_per_second
    return f"{1e3 * spare / (figures.sums * np.log2(ranks) + 0.5):.2f} ms" if spare > 0 else "never pays"


def main() -> None:
    """Print two tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4])
    parser.add_argument("--output", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.output:
        work(options.model, options.ranks[0], options.output)
        return
    jobs = {ranks: launch(options.model, ranks) for ranks in (1, *options.ranks)}
    alone, whole = jobs[1], survey(options.model).weight_bytes
    print_table(
        f"{options.model.stem}, one thread a rank",
        ("ranks", "KL from one", "same top token", "weights", "resident, MB", "prompt, tokens/s", "decode, tokens/s"),
        (
            (
                str(ranks),
                f"{mean_kl(alone.logits, job.logits):.1e}",
                f"{np.mean(alone.logits.argmax(1) == job.logits.argmax(1)):.1%}",
                f"{job.weight_bytes / whole:.1%}",
                f"{job.resident_bytes / 1e6:,.0f}",
                speed(job.prompt_rate, alone.prompt_rate),
                speed(job.decode_rate, alone.decode_rate),
            )
            for ranks, job in jobs.items()
        ),
    )
    print_table(
        "For each decoded token, and the round trip at which sharing stops paying (an estimate)",
        ("ranks", "all-reduces", "bytes summed", *LINKS),
        (
            (
                str(ranks),
                str(job.sums),
                f"{job.summed_bytes:,}",
                *(break_even(job, alone, ranks, link) for link in LINKS.values()),
            )
            for ranks, job in jobs.items()
            if ranks > 1
        ),
    )


if __name__ == "__main__":
    main()
