"""Times a model's prefill and plain decoding, with no cache reuse and no drafting."""

import itertools
import random
import statistics
import time
from dataclasses import dataclass

from parlour_engine.backend.batch import SequenceInput, StateCheckpoint
from parlour_engine.backend.cpu import Backend
from parlour_engine.backend.kv_layout import PAGE_POSITIONS, BlockCounts, count_pages
from parlour_engine.errors import ContextOverflow, EngineError
from parlour_engine.model import Model
from parlour_engine.options import Sampling
from parlour_engine.program.ops import Program, SelectRows


@dataclass(frozen=True)
class Speed:
    """Medians. GOPS count the matrix products that every prompt token needs; bytes are weights and cache read."""

    prompt_tokens_per_second: float
    decode_tokens_per_second: float
    prompt_gops: float
    decode_gigabytes_per_second: float


class Stopwatch:
    """Runs random tokens through one sequence, at any depth that has been filled."""

    def __init__(self, backend: Backend, positions: int) -> None:
        self._backend = backend
        self._ring = count_pages(backend.sizes.window + backend.chunk_tokens) + 1
        self._pool = backend.new_pool(BlockCounts(count_pages(positions), self._ring, 2))
        self._random = random.Random(0)

    def rate(self, depth: int, count: int, chunk: int | None = None) -> float:
        """Tokens a second for `count` tokens after `depth`. A chunk of 1 is decoding, and samples at each step."""
        tokens = [self._random.randrange(self._backend.program.output.width) for _ in range(count)]
        sampling = Sampling(seed=0)
        chunk = chunk or self._backend.chunk_tokens
        began = time.perf_counter()
        for first in range(0, count, chunk):
            end = min(first + chunk, count)
            outputs = int(chunk == 1 or end == count)
            pages = range(count_pages(depth + end))
            run = SequenceInput(tokens[first:end], depth + first, pages, outputs, sampling=sampling)
            run.window_pages = [page % self._ring for page in pages] if self._backend.sizes.window else ()
            run.slot, run.saves = first // chunk % 2, [StateCheckpoint(end - first, 1 - first // chunk % 2)]
            self._backend.sample(self._pool, [run])
        return count / (time.perf_counter() - began) if count else 0.0


def operations_per_token(program: Program) -> int:
    """Multiplies and adds in the matrix products that no prompt token can skip."""
    ops = itertools.takewhile(lambda op: not isinstance(op, SelectRows), program.ops)
    return sum(2 * weight.rows * weight.columns for weight in program.weight_uses(ops))


def bytes_per_token(backend: Backend, depth: float) -> float:
    """Weights and state that decoding one token reads."""
    program, sizes = backend.program, backend.sizes
    page, window_page, slot = sizes.block_bytes
    state = (page * depth + window_page * min(depth, sizes.window)) / PAGE_POSITIONS + slot
    return sum(weight.size_bytes for weight in program.weight_uses(program.ops)) + state


def measure(model: Model, prompt_tokens: int = 512, decode_tokens: int = 64, depth: int = 0, repeats: int = 3) -> Speed:
    """Time a prompt and a reply, each after `depth` tokens, following one step of warming up."""
    if min(prompt_tokens, decode_tokens, depth) < 0 or repeats < 1:
        raise EngineError("Token counts and the depth must be 0 or more, and repeats 1 or more.")
    positions = depth + max(prompt_tokens, decode_tokens, 1)
    if positions > model.context_length:
        raise ContextOverflow(positions, model.context_length)
    stopwatch = Stopwatch(model.backend, positions)
    stopwatch.rate(0, max(depth, 1))
    prompt = statistics.median(stopwatch.rate(depth, prompt_tokens) for _ in range(repeats))
    decode = statistics.median(stopwatch.rate(depth, decode_tokens, chunk=1) for _ in range(repeats))
    return Speed(
        prompt_tokens_per_second=prompt,
        decode_tokens_per_second=decode,
        prompt_gops=prompt * operations_per_token(model.backend.program) / 1e9,
        decode_gigabytes_per_second=decode * bytes_per_token(model.backend, depth + decode_tokens / 2) / 1e9,
    )
