"""Starts and stops the window's API server as the settings change. The server is imported only to start it."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from parlour.engine_thread import EngineThread
from parlour.server.options import ServerError, ServerOptions
from parlour.settings import Settings
from parlour.utils.errors import format_error
from parlour.utils.tasks import Dispatch, SerialWorker
lazy from parlour.server.http_server import Server


@dataclass(frozen=True)
class ServerState:
    """With neither an address nor an error, the server is off or starting."""

    url: str = ""
    error: str = ""


class ServerController:
    """Use it from the thread that `dispatch` serves, where `on_state` is called. Close it before the engine thread."""

    def __init__(self, engine: EngineThread, dispatch: Dispatch, on_state: Callable[[ServerState], None]) -> None:
        self._engine = engine
        self._dispatch = dispatch
        self._on_state = on_state
        self._worker = SerialWorker("server-control")
        self._server: Server | None = None
        self._requested: tuple[int, str] | None = None
        self._latest: Future[ServerState] | None = None
        self.state = ServerState()

    def apply_settings(self, settings: Settings, model: Path | None) -> None:
        """Start, stop or restart, if the settings have changed. `model` is listed first."""
        requested = (settings.server_port, settings.server_key) if settings.server_on else None
        if requested != self._requested:
            self._requested, self.state = requested, ServerState()
            self._on_state(self.state)
            self._latest = self._worker.submit(partial(self._start, *requested, model) if requested else self._stop)
            self._latest.add_done_callback(lambda future: self._dispatch(partial(self._on_done, future)))

    def close(self) -> None:
        """End every request, and wait until the port is free."""
        self._worker.shutdown(cancel_futures=True)
        self._stop()

    def _on_done(self, future: Future[ServerState]) -> None:
        if future is self._latest:
            error = future.exception()
            self.state = ServerState(error=format_error(error)) if isinstance(error, Exception) else future.result()
            self._on_state(self.state)

    def _start(self, port: int, key: str, model: Path | None) -> ServerState:
        # With a key that is rejected, it must not go on answering under the old one.
        self._stop()
        self._server = Server(self._engine)
        try:
            first = model if model and model.is_file() else None
            return ServerState(self._server.start(ServerOptions(port, api_key=key, model=first)))
        except ServerError as error:
            return ServerState(error=str(error))

    def _stop(self) -> ServerState:
        if self._server:
            self._server.stop()
        return ServerState()
