"""`--tensor-parallel`: rank 0 runs the command, and the other ranks work for it."""

import logging
import select
import sys
from argparse import Namespace
from collections.abc import Callable

from parlour.library.resolve import resolve_model
from parlour.utils.errors import CommandError
from parlour_engine.parallel import Job

_INPUT_TIMEOUT_SECONDS = 1.0

_log = logging.getLogger(__name__)


def run_on_ranks(run: Callable[[Namespace], None], options: Namespace) -> None:
    """Each rank finds the model that its own arguments name, once rank 0 has found or fetched its copy."""
    with Job() as job:
        if job.rank:
            job.follow(lambda _: resolve_model(options.model, lambda _: None))
            return
        if options.model is None:
            raise CommandError("--tensor-parallel is for one model. Name it with -m.")
        if options.module == "ask" and options.prompt:
            _ignore_idle_stdin()
        options.load_model, options.no_disk_cache = job.load, True
        run(options)


def _ignore_idle_stdin() -> None:
    """A launcher turns a terminal into a pipe, whose end `ask` would wait for."""
    if sys.platform != "win32" and sys.stdin and not select.select([sys.stdin], [], [], _INPUT_TIMEOUT_SECONDS)[0]:
        _log.warning("No piped input came within %.0f s, so the prompt is asked by itself.", _INPUT_TIMEOUT_SECONDS)
        sys.stdin = None
