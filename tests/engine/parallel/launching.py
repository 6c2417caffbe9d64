"""Starts real MPI jobs, with the mpiexec that the mpich package puts beside Python."""

import importlib.util
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.random_model import Shape

ROOT = Path(__file__).parents[3]
SHAPE = Shape(width=128, feed_forward=256, heads=8, kv_heads=4, biases=True, tied=True)
"""Four ranks get a block of 32 columns each. The vocabulary is odd."""


@contextmanager
def launched(*arguments, stdin=subprocess.DEVNULL):
    """Without MPI the test is skipped, except in CI."""
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if not (mpiexec and importlib.util.find_spec("mpi4py")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("mpi4py or mpiexec is not installed")
    command = [mpiexec, *map(str, arguments)]
    pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with psutil.Popen(command, **pipes, text=True, cwd=ROOT) as job:
        try:
            yield job
        finally:
            for process in [*job.children(recursive=True), job] if job.poll() is None else []:
                process.kill()


def finished(*arguments, **options):
    with launched(*arguments, **options) as job:
        output, errors = job.communicate(timeout=60)
    return subprocess.CompletedProcess(arguments, job.returncode, output, errors)


def parlour(ranks, *arguments):
    return ["-n", ranks, sys.executable, "-m", "parlour", *arguments, "--tensor-parallel"]
