"""Executes a planned program in native code, one step at a time."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from parlour_engine import _native
from parlour_engine.backend.batch import ALL_LOGITS, OutputOptions, SequenceInput
from parlour_engine.backend.kv_layout import KV_ELEMENT_BYTES, BlockCounts, StateSizes
from parlour_engine.errors import EngineError
from parlour_engine.program.ops import Floats, Matmul, Program


class Backend:
    """A planned program with its weights and threads, on the CPU."""

    chunk_tokens = 256
    """In one step. More would gain little speed, and the buffers grow with it."""

    def __init__(
        self,
        program: Program,
        parts: Sequence[Path],
        instruction_set: str,
        threads: int,
        kv_type: str = "q16",
        check_file: Callable[[], None] = lambda: None,
        *,
        accelerator: object = None,
    ) -> None:
        """`check_file` runs before each use, since reading a mapped file that has shrunk would end the process."""
        self.sizes = StateSizes.of(program, kv_type)
        self.program = program
        self.instruction_set = instruction_set
        self.device = "CPU"
        self.numerics_id = instruction_set
        """Names what, beside the program, decides the bits of its results."""
        self.threads = threads
        self.kv_type = kv_type
        self._executor: _native.Executor | None = _native.Executor(
            program, parts, instruction_set, threads, accelerator
        )
        self._check_file = check_file
        self._lock = threading.Lock()

    @property
    def gpu_bytes(self) -> int:
        """The GPU's memory that it holds now."""
        return 0

    def repack(self, progress: Callable[[float], None], spare_bytes: int = 0) -> None:
        """Copy the weights into the kernels' layout. Without this they are read from the file at each step.

        I-quants and ternary types grow on the way, so only as many of them are copied as `spare_bytes` allows.
        """
        with self._exclusive() as executor:
            executor.repack(spare_bytes, progress)

    def set_reduction(self, reduce: Callable[[Floats], None]) -> None:
        """Say how an `AllReduce` sums an array, in place, over the processes that share the model."""
        with self._exclusive() as executor:
            executor.set_reduction(reduce)

    def lock_weights(self) -> None:
        """Keep the weights that the kernels read in RAM."""
        with self._exclusive() as executor:
            executor.lock_weights()

    def new_pool(self, capacity: BlockCounts) -> _native.PagePool:
        """A pool of that many blocks, which takes memory only as they are used."""
        return _native.PagePool(
            self.program.states, self.program.fixed_floats, KV_ELEMENT_BYTES[self.kv_type], capacity
        )

    def forward(
        self, pool: _native.PagePool, runs: Sequence[SequenceInput], output_options: OutputOptions = ALL_LOGITS
    ) -> Floats:
        """Take one step, and return a row of logits for each requested token."""
        width = self.program.output.width if output_options.rows is None else len(output_options.rows)
        if output_options.hidden and isinstance(head := self.program.ops[-1], Matmul):
            width = head.input.width
        output = np.empty((sum(run.outputs for run in runs), width), np.float32)
        with self._exclusive() as executor:
            executor.forward(pool, runs, output, output_options)
        return output

    def sample(self, pool: _native.PagePool, runs: Sequence[SequenceInput]) -> list[list[int]]:
        """Take one step, and return each run's chosen tokens. One is negative where the logits were not finite."""
        with self._exclusive() as executor:
            return executor.sample(pool, runs)

    def close(self) -> None:
        """Give back the weights' memory and stop the threads."""
        self._executor = None

    @contextmanager
    def _exclusive(self) -> Iterator[_native.Executor]:
        with self._lock:
            if self._executor is None:
                raise EngineError("The model is closed. Load it again.")
            self._check_file()
            yield self._executor
