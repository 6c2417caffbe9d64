"""Searching documents: how often the answer is in the top five, the time of a query, and how indexing scales.

The documents come from these Debian packages: valgrind, nettle-dev, libtasn1-doc, shared-mime-info, python3-dev,
zlib1g-dev and xz-utils. The questions are model-labelled: each was written for a chunk drawn at random.
"""

import argparse
import csv
import gzip
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from benchmarks.tables import print_table
from parlour.documents.embedder import DEFAULT_EMBEDDING_MODEL, Embedder, ModelEmbedder
from parlour.documents.index import Index
from parlour.documents.indexing import Indexer
from parlour.documents.keywords import build_query_terms
from parlour.documents.loaders.reader import DocumentReader
from parlour.documents.records import Chunk
from parlour.documents.retrieval import search_chunks
from parlour.engine_thread import EngineThread
from parlour.library.resolve import resolve_model

DOCUMENTS = (
    "valgrind/valgrind_manual.pdf.gz",
    "nettle-dev/nettle.pdf.gz",
    "libtasn1-doc/libtasn1.pdf",
    "shared-mime-info/shared-mime-info-spec.pdf",
    "python3/python-policy.html",
    "zlib1g-dev/examples/zlib_how.html",
    "xz-utils/faq.txt.gz",
)
QUESTIONS = Path(__file__).with_name("documents_questions.tsv")
MANY_CHUNKS = 100_000
FILE_COUNTS = (30, 300)
CHUNKS_A_FILE = 4


def read_questions(path: Path) -> list[list[str]]:
    """Each is a file's name, a question, and words that the right chunk holds."""
    with path.open(encoding="utf-8") as file:
        return list(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))[1:]


def is_answer(chunk: Chunk, file: str, words: str) -> bool:
    """White space does not count, since lines break anywhere."""
    return chunk.path.name == file and "".join(words.split()) in "".join(chunk.text.split())


def accuracy_rows(index: Index, embedder: Embedder, questions: list[list[str]]) -> Iterator[list[str]]:
    """The merged search, and each half of it alone."""

    def best_first(hits: list[tuple[float, Chunk]]) -> list[Chunk]:
        return [chunk for _, chunk in sorted(hits, key=lambda hit: -hit[0])]

    for name, find in {
        "merged": lambda query: search_chunks(query, [index], embedder),
        "keywords alone": lambda query: best_first(index.search_keywords(build_query_terms(query), 5)),
        "vectors alone": lambda query: best_first(index.search_vectors(embedder.embed([query])[0], 5)),
    }.items():
        marks = [[is_answer(chunk, file, words) for chunk in find(query)] for file, query, words in questions]
        yield [name, *(f"{sum(any(row[:top]) for row in marks)} of {len(marks)}" for top in (1, 5))]


def query_row(path: Path, chunks: Sequence[Chunk], embedder: Embedder, queries: list[str]) -> list[str]:
    """Over copies of real chunks with random vectors. Each query is embedded by the model."""
    random = np.random.default_rng(0)
    width = embedder.embed(["a"]).shape[1]
    with closing(Index(path)) as index:
        for first in range(0, MANY_CHUNKS, len(chunks)):
            name = Path(f"copy {first}")
            copies = [replace(chunk, path=name) for chunk in chunks[: MANY_CHUNKS - first]]
            vectors = random.standard_normal((len(copies), width), np.float32) / np.float32(width**0.5)
            index.add_chunks(index.begin_file(name, "").id, 0, copies, vectors)
    times = []
    with closing(Index(path)) as index:
        for query in [queries[0], *queries]:
            began = time.perf_counter()
            search_chunks(query, [index], embedder)
            times.append((time.perf_counter() - began) * 1000)
    return [f"{figure:.0f}" for figure in (statistics.median(times[1:]), max(times[1:]), times[0])]


def measure_indexing(model: Path, directory: Path) -> list[str]:
    """Runs in a new process. The memory is its largest after a batch, and the time leaves out starting."""
    memory = []
    with (
        closing(EngineThread()) as engine,
        closing(ModelEmbedder(model, engine)) as embedder,
        closing(Index(directory.with_suffix(".db"))) as index,
        DocumentReader() as reader,
    ):
        reader.read(directory / "0.txt")
        began = time.perf_counter()
        Indexer(embedder, lambda _: memory.append(psutil.Process().memory_info().rss)).update_index(
            index, directory, reader
        )
        seconds = time.perf_counter() - began
        return [*(f"{count:,}" for count in index.get_counts()), f"{seconds:.1f}", f"{max(memory) / 1e6:.0f}"]


def indexing_row(model: Path, directory: Path, chunks: Sequence[Chunk], files: int) -> list[str]:
    """The larger directory repeats the smaller one's files."""
    directory.mkdir()
    for number in range(files):
        chosen = chunks[number % FILE_COUNTS[0] * CHUNKS_A_FILE :][:CHUNKS_A_FILE]
        (directory / f"{number}.txt").write_text("\n\n".join(chunk.text for chunk in chosen), encoding="utf-8")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure_indexing, model, directory).result()


def main() -> None:
    """Print three tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--model", default=DEFAULT_EMBEDDING_MODEL)
    parser.add_argument("--documentation", type=Path, default=Path("/usr/share/doc"))
    arguments = parser.parse_args()
    model, questions = resolve_model(arguments.model), read_questions(QUESTIONS)
    with (
        tempfile.TemporaryDirectory() as temporary,
        closing(EngineThread()) as engine,
        closing(ModelEmbedder(model, engine)) as embedder,
        closing(Index()) as index,
    ):
        directory = Path(temporary, "documents")
        directory.mkdir()
        for source in (arguments.documentation / name for name in DOCUMENTS):
            data = gzip.decompress(source.read_bytes()) if source.suffix == ".gz" else source.read_bytes()
            (directory / source.name.removesuffix(".gz")).write_bytes(data)
        with DocumentReader() as reader:
            Indexer(embedder).update_index(index, directory, reader)
        chunks = [chunk for _, chunk in index.search_vectors(embedder.embed(["a"])[0], MANY_CHUNKS)]

        title = f"Finding the answer among {len(chunks):,} passages"
        print_table(title, ("search", "first", "in the top five"), accuracy_rows(index, embedder, questions))
        row = query_row(Path(temporary, "many.db"), chunks, embedder, [query for _, query, _ in questions])
        print_table(f"A query over {MANY_CHUNKS:,} passages", ("median, ms", "slowest, ms", "first, ms"), [row])
        rows = (indexing_row(model, Path(temporary, str(files)), chunks, files) for files in FILE_COUNTS)
        print_table("Indexing", ("files", "passages", "time, s", "memory, MB"), rows)


if __name__ == "__main__":
    main()
