"""`parlour serve`: answers OpenAI's API until it is stopped."""

import logging
import os
import queue
import signal
from argparse import Namespace
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from parlour.commands.loading import resolve_load_options
from parlour.commands.progress_line import ProgressLine
from parlour.engine_thread import EngineThread
from parlour.engine_thread.events import EngineErrorEvent, EngineEvent, ModelLoaded, ModelLoadFailed
from parlour.library.load_options import get_load_options
from parlour.library.resolve import resolve_model
from parlour.server import Server, ServerError, ServerOptions
from parlour.settings import LoadOptions, Settings, load_settings
from parlour.utils.errors import CommandError
from parlour_engine.loader.model_info import ModelTask
from parlour_engine.survey import survey

_POLL_SECONDS = 1.0
"""On Windows, Ctrl-C does not interrupt a wait."""

_log = logging.getLogger(__name__)


def run(options: Namespace) -> None:
    """Print the base URL once the model is ready, and serve until Ctrl-C or SIGTERM."""
    try:
        _serve(options)
    except ServerError as error:
        raise CommandError(str(error)) from error


def _serve(options: Namespace) -> None:
    key = options.api_key or os.environ.get("PARLOUR_API_KEY", "")
    origins = tuple(origin.lower().removesuffix("/") for origin in options.allow_origin)
    server_options = ServerOptions(options.port, options.host, key, origins, draft=not options.no_draft)
    needs_one_model = bool(options.chat_template or options.kv_type or options.tensor_parallel)
    if options.model is not None:
        with ProgressLine() as line:
            server_options = replace(
                server_options, model=resolve_model(options.model, line), keeps_model=needs_one_model
            )
    elif needs_one_model:
        raise CommandError("--chat-template and --kv-type are for one model. Name it with -m.")
    settings = _apply_flags(options)

    def choose(path: Path, defaults: LoadOptions) -> LoadOptions:
        """The model of -m keeps its flags, also when it comes back after another."""
        if server_options.model and path.resolve() == server_options.model.resolve():
            return resolve_load_options(options, server_options.model, defaults)
        return get_load_options(path, defaults)

    events: queue.SimpleQueue[EngineEvent | None] = queue.SimpleQueue()
    with ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, lambda *_: events.put(None)))
        engine = stack.enter_context(closing(EngineThread(events.put, lambda: settings, options.load_model, choose)))
        first = None
        if server_options.model and survey(server_options.model).purpose is ModelTask.CHAT:
            first = engine.load(
                server_options.model, engine.get_load_options(server_options.model), use_disk_cache=settings.disk_cache
            )
        server = Server(engine)
        url = server.start(server_options)
        stack.callback(server.stop)
        if first is None:
            print(url, flush=True)
        while (event := _get_next_event(events)) is not None:
            if isinstance(event, ModelLoaded) and event.load is first:
                print(url, flush=True)
            elif isinstance(event, ModelLoadFailed) and event.load is first:
                raise CommandError(event.reason)
            elif isinstance(event, ModelLoadFailed | EngineErrorEvent) and event.reason:
                _log.warning("%s", event.reason)


def _apply_flags(options: Namespace) -> Settings:
    """Return the settings with the flags as defaults, which apply to the models that requests name."""
    stored = load_settings()
    return replace(
        stored,
        threads=options.threads or stored.threads,
        gpu_layers=stored.gpu_layers if options.gpu_layers is None else options.gpu_layers,
        context_length=options.context or stored.context_length,
        mlock=options.mlock or stored.mlock,
        disk_cache=stored.disk_cache and not options.no_disk_cache,
    )


def _get_next_event(events: queue.SimpleQueue[EngineEvent | None]) -> EngineEvent | None:
    while True:
        with suppress(queue.Empty):
            return events.get(timeout=_POLL_SECONDS)
