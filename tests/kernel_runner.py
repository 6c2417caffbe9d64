"""Runs steps of a program on any instruction set: in this process where the CPU has it, else under emulation."""

import dataclasses
import importlib.util
import os
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from parlour_engine import _native
from parlour_engine.backend import devices
from parlour_engine.backend.batch import SequenceInput, StateCheckpoint
from parlour_engine.backend.cpu import Backend
from parlour_engine.backend.gpu import GpuBackend
from parlour_engine.backend.kv_layout import KV_ELEMENT_BYTES, BlockCounts, count_pages
from parlour_engine.loader.offload import place_ops
from parlour_engine.program.ops import Op
from parlour_engine.program.planning import plan

INSTRUCTION_SETS = ["portable", "avx2", "avxvnni", "avx512", "neon"]
EMULATORS = Path(__file__).parent.parent / "build" / "emulators"
# With this set, the tests that would use the CUDA emulator use the real module and a real GPU.
ON_REAL_GPU = bool(os.environ.get("PARLOUR_TEST_GPU"))


def skip_missing_emulator(name, reason):
    """Skips, unless the emulator of that name was promised."""
    (pytest.fail if name in os.environ.get("PARLOUR_EMULATED", "").split() else pytest.skip)(reason)


@cache
def load_emulator():
    """The module `_cuda`, with its kernels compiled for the CPU."""
    for path in (EMULATORS / "cuda").glob("_cuda.*.so"):
        spec = importlib.util.spec_from_file_location("emulator._cuda", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    return skip_missing_emulator("cuda", "`make emulator-cuda` builds the CUDA emulator")


@contextmanager
def use_test_gpu():
    with pytest.MonkeyPatch.context() as patch:
        if not ON_REAL_GPU:
            patch.setitem(sys.modules, devices.MODULE, load_emulator())
        yield


def serialize_job(item):
    """An item as tests/emulation/driver.cpp reads it."""
    if dataclasses.is_dataclass(item):
        if isinstance(item, Op):
            yield type(item).__name__
        for field in dataclasses.fields(item):
            value = getattr(item, field.name)
            if type(None) in getattr(field.type, "__args__", ()):
                yield str(int(value is not None))
            if value is not None and field.name != "size_bytes":
                yield from serialize_job(value)
    elif isinstance(item, tuple | list | range | np.ndarray):
        item = item.ravel() if isinstance(item, np.ndarray) else item
        yield str(len(item))
        for part in item:
            yield from serialize_job(part)
    else:
        yield repr(float(item) if isinstance(item, float | np.floating) else int(item))


class KernelRunner:
    def __init__(self, instruction_set):
        self.instruction_set = instruction_set
        self.driver = None
        self.is_gpu = instruction_set == "cuda"
        if not self.is_gpu and instruction_set not in _native.instruction_sets():
            driver = EMULATORS / instruction_set / "driver"
            if not driver.exists():
                skip_missing_emulator(
                    instruction_set, f"this CPU lacks {instruction_set}; `make emulators` builds an emulator"
                )
            self.driver = ["qemu-aarch64", "-cpu", "neoverse-n1", driver] if instruction_set == "neon" else [driver]

    def steps(self, program, path, steps, threads=2, kv_type="q16", repack=True):
        """The logits of all the steps, each a list of runs."""
        program = plan(program)
        blocks = 2 + max(page for runs in steps for run in runs for page in run.pages)
        if self.driver:
            parts = (program, threads, KV_ELEMENT_BYTES[kv_type], repack, blocks, steps)
            job = " ".join(word for part in parts for word in serialize_job(part)).encode()
            done = subprocess.run([*self.driver, path, self.instruction_set], input=job, capture_output=True)
            assert done.returncode == 0, done.stderr
            return np.frombuffer(done.stdout, np.float32).reshape(-1, program.output.width)
        if self.is_gpu:
            with use_test_gpu():
                backend = GpuBackend(
                    place_ops(program), program, [path], _native.instruction_sets()[0], threads, kv_type
                )
            backend.upload(lambda _: None)
        else:
            backend = Backend(program, [path], self.instruction_set, threads, kv_type)
        if repack:
            backend.repack(lambda _: None, spare_bytes=1 << 40)
        pool = backend.new_pool(BlockCounts(blocks, blocks, blocks))
        return np.concatenate([backend.forward(pool, runs) for runs in steps])

    def sequence(self, program, path, tokens, chunks=(256,), positions=None, **options):
        """The logits of every token, read in chunks of these sizes in turn."""
        steps = []
        start = 0
        while start < len(tokens):
            end = min(start + chunks[len(steps) % len(chunks)], len(tokens))
            chosen = None if positions is None else [int(position) for position in positions[start:end]]
            pages = range(count_pages(len(tokens)))[::-1]
            run = SequenceInput(
                [int(token) for token in tokens[start:end]], start, pages, end - start, chosen, window_pages=pages
            )
            run.slot, run.saves = (
                (len(steps) - 1) % 2 if steps else None,
                [StateCheckpoint(end - start, len(steps) % 2)],
            )
            steps.append([run])
            start = end
        return self.steps(program, path, steps, **options)
