"""Checks the model picker's promises: how soon it lists 200 models, and its estimates of memory and speed."""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from benchmarks.tables import print_table, rate
from parlour.library.listing import scan_models
from parlour.library.local.search_paths import ModelSource, SearchPath
from parlour.library.memory_estimate import estimate_memory, measure_system_resources
from parlour_engine import Model
from parlour_engine.benchmark import measure
from parlour_engine.files.gguf_file import GgufFile
from parlour_engine.survey import survey

MODELS = 200
ROUNDS = 3
REPLY_TOKENS = 8


def listing_rows(models: Sequence[Path]) -> Iterator[list[str]]:
    """Each file has a real model's header and size. Its weights, which a listing never reads, are a hole."""
    with tempfile.TemporaryDirectory() as home:
        os.environ["PARLOUR_HOME"] = home
        directory = Path(home, "many")
        directory.mkdir()
        for first, model in enumerate(models):
            with model.open("rb") as stream:
                header = stream.read(min(tensor.offset for tensor in GgufFile.open(model).tensors.values()))
            for number in range(first, MODELS, len(models)):
                with (directory / f"{number}-{model.name}").open("wb") as stream:
                    stream.write(header)
                    stream.truncate(model.stat().st_size)
        for sight in ("first", "second"):
            began = time.perf_counter()
            updates = [
                (time.perf_counter() - began, each)
                for each in scan_models([SearchPath(directory, ModelSource.DIRECTORY)])
            ]
            listed = next(seconds for seconds, each in updates if len(each.models) == MODELS)
            seconds, last = updates[-1]
            yield [sight, f"{listed:.2f}", f"{seconds:.2f}", str(sum(not model.problem for model in last.models))]


def memory_in_use(path: Path, context_length: int) -> int:
    """How much this process grows by loading the model and holding a chat that fills the context."""
    process = psutil.Process()
    before = process.memory_info().rss
    with Model.load(path, context_length=context_length) as model:
        overhead = len(model.template.tokens([{"role": "user", "content": "a"}]))
        words = (context_length - overhead - 2 * REPLY_TOKENS) // len(model.tokenizer.encode(" a"))
        text = " ".join(["a"] * words)
        sizes = [
            process.memory_info().rss for _ in model.chat([{"role": "user", "content": text}], max_tokens=REPLY_TOKENS)
        ]
        return int(max([*sizes, process.memory_info().rss]) - before)


def memory_row(path: Path, context_length: int) -> list[str]:
    """Measured in a new process, which has no freed memory to use again."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        measured = pool.submit(memory_in_use, path, context_length).result()
    estimate = survey(path).memory_bytes(context_length)
    sizes_mb = (f"{size / 1e6:,.0f}" for size in (estimate, measured))
    return [path.stem, f"{context_length:,}", *sizes_mb, f"{estimate / measured - 1:+.0%}"]


def speed_row(path: Path) -> list[str]:
    """Medians of rounds that take turns, so that both figures see the same machine."""
    facts = survey(path)
    with Model.load(path) as model:
        rounds = [
            (estimate_memory(facts, None, measure_system_resources()).tokens_per_second, measure(model, 0, 32, 128, 1))
            for _ in range(ROUNDS)
        ]
    estimate = statistics.median(expected for expected, _ in rounds)
    measured = statistics.median(speed.decode_tokens_per_second for _, speed in rounds)
    return [path.stem, rate(estimate), rate(measured), f"{estimate / measured - 1:+.0%}"]


def main() -> None:
    """Print the three tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", metavar="MODEL", type=Path, nargs="+", help="single-file chat models")
    parser.add_argument("--context", type=int, default=2048, help="the context to fill (default: %(default)s)")
    options = parser.parse_args()
    headings = ("sight", "all listed, s", "all surveyed, s", "can run")
    print_table(f"Listing {MODELS} models", headings, listing_rows(options.models))
    headings = ("model", "context", "estimate, MB", "measured, MB", "error")
    print_table("Memory with a full context", headings, (memory_row(path, options.context) for path in options.models))
    headings = ("model", "estimate, tokens/s", "measured, tokens/s", "error")
    print_table("Speed after 128 tokens", headings, map(speed_row, options.models))


if __name__ == "__main__":
    main()
