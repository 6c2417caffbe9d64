"""The engines that are timed, each at one setting, behind one interface."""

import json
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from benchmarks.llama_cpp_engine import LlamaCpp
from parlour_engine import Model
from parlour_engine.benchmark import Stopwatch

FIRST_QUESTION = "Say hello."
FIRST_PROMPT_TOKENS = 33  # that question in SmolLM2's template


@dataclass(frozen=True)
class Work:
    """Read a prompt from the start, then decode after `depth` of it."""

    prompt: int
    depth: int
    decoded: int


class Contender(Protocol):
    """An engine at one setting."""

    @property
    def name(self) -> str:
        """The engine, a comma, and the setting."""

    def rates(self, model: Path, work: Work) -> tuple[float, float]:
        """Tokens a second for the prompt and for decoding."""

    def start_command(self, model: Path) -> Sequence[str | Path]:
        """A command that loads the model, reads a short prompt, and then prints something."""


def _timed(engine: Stopwatch | LlamaCpp, work: Work) -> tuple[float, float]:
    engine.rate(0, 2)
    return engine.rate(0, work.prompt), engine.rate(work.depth, work.decoded, 1)


@dataclass(frozen=True)
class Parlour:
    """With its defaults."""

    threads: int
    name: str = "Parlour"

    def rates(self, model: Path, work: Work) -> tuple[float, float]:
        with Model.load(model, threads=self.threads) as loaded:
            return _timed(Stopwatch(loaded.backend, work.prompt + work.decoded), work)

    def start_command(self, model: Path) -> Sequence[str | Path]:
        options = ["--threads", str(self.threads), "--max-tokens", "1", "--no-disk-cache"]
        return [sys.executable, "-m", "parlour", "ask", "-m", model, *options, FIRST_QUESTION]


@dataclass(frozen=True)
class LlamaCppPython:
    """llama.cpp as llama-cpp-python built it for this machine."""

    threads: int
    repack: bool
    flash: bool

    @property
    def name(self) -> str:
        return f"llama.cpp, repack {self.repack:d} flash {self.flash:d}"

    def rates(self, model: Path, work: Work) -> tuple[float, float]:
        with closing(LlamaCpp(model, work.prompt + work.decoded, self.threads, self.repack, self.flash)) as engine:
            return _timed(engine, work)

    def start_command(self, model: Path) -> Sequence[str | Path]:
        arguments = [self.threads, int(self.repack), FIRST_PROMPT_TOKENS]
        return [sys.executable, "-m", "benchmarks.llama_cpp_engine", model, *map(str, arguments)]


@dataclass(frozen=True)
class LlamaBench:
    """A llama-bench binary of llama.cpp or ik_llama.cpp."""

    threads: int
    binary: Path
    is_ik: bool
    repack: bool

    @property
    def name(self) -> str:
        return f"{'ik_llama.cpp' if self.is_ik else 'llama-bench'}, repack {self.repack:d}"

    def rates(self, model: Path, work: Work) -> tuple[float, float]:
        decoding = f"-n {work.decoded} -d {work.depth}"
        if self.is_ik:
            decoding = f"-n 0 -gp {work.depth},{work.decoded}" if work.depth else f"-n {work.decoded}"
        return self._rate(model, f"-p {work.prompt} -n 0"), self._rate(model, f"-p 0 {decoding}")

    def start_command(self, model: Path) -> Sequence[str | Path]:
        return self._command(model, f"-p {FIRST_PROMPT_TOKENS} -n 0 {'-w 0' if self.is_ik else '--no-warmup'}")

    def _command(self, model: Path, options: str) -> list[str | Path]:
        repack = f"{'-rtr' if self.is_ik else '--repack'} {self.repack:d}"
        return [self.binary, "-m", model, *f"-t {self.threads} -r 1 -o json {repack} {options}".split()]

    def _rate(self, model: Path, options: str) -> float:
        output = subprocess.run(self._command(model, options), capture_output=True, check=True).stdout
        return float(json.loads(output)[0]["avg_ts"])


def peers(threads: int, binaries: Sequence[Path]) -> list[Contender]:
    """Every setting of every peer."""
    found: list[Contender] = [
        LlamaCppPython(threads, repack, flash) for repack in (False, True) for flash in (False, True)
    ]
    for binary in binaries:
        is_ik = b"--run-time-repack" in subprocess.run([binary, "--help"], capture_output=True).stdout
        found += [LlamaBench(threads, binary, is_ik, repack) for repack in (False, True)]
    return found


def seconds_to_first_token(contender: Contender, model: Path) -> float:
    """From starting the process to its first output that follows the prompt."""
    began = time.perf_counter()
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(contender.start_command(model), **pipes) as process:  # type: ignore[call-overload]
        while process.stdout.read(1) in (b"[", b"\n") and isinstance(contender, LlamaBench):
            pass  # llama-bench opens its list before it loads the model
        seconds = time.perf_counter() - began
        process.stdout.read()
    if process.returncode:
        raise SystemExit(f"{contender.name} failed to start on {model}.")
    return seconds
