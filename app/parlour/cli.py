"""The `parlour` command: runs what the arguments ask for, and turns any failure into one plain message."""

import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence

from parlour.commands.arguments import parse_arguments
lazy from parlour.commands.ranks import run_on_ranks
lazy from parlour.settings import SettingsError
lazy from parlour.utils.errors import CommandError
lazy from parlour_engine import EngineError

_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    # NumPy's BLAS would start a spinning thread for each core as it is imported, for little gain.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.basicConfig(format="%(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _run(sys.argv[1:] if arguments is None else arguments)
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output as it exits, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED


def _run(arguments: Sequence[str]) -> int:
    options = parse_arguments(arguments)

    try:
        run = importlib.import_module(f"parlour.commands.{options.module}").run
        if getattr(options, "tensor_parallel", False):
            run_on_ranks(run, options)
        else:
            run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except (CommandError, EngineError, SettingsError, OSError) as error:
        print(error, file=sys.stderr)
    except MemoryError:
        print("There is not enough free memory. Close other programs, or use a smaller model.", file=sys.stderr)
    else:
        return 0
    return 1
