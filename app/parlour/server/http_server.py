"""Starts and stops the server, which has a thread of its own."""

import asyncio
import os
import socket

import uvicorn

from parlour.engine_thread import EngineThread
from parlour.server.app import Api
from parlour.server.options import ServerError, ServerOptions
from parlour.utils.tasks import start_daemon_thread

_SHUTDOWN_TIMEOUT_SECONDS = 2
_KEEP_ALIVE_SECONDS = 120
"""Longer than clients keep an idle connection, so that none sends on one that is just being closed."""


class Server:
    """Off until it is started. It shares `engine` with its owner, who stops the server before closing that."""

    def __init__(self, engine: EngineThread) -> None:
        self.url: str | None = None
        """The base URL for clients, while it runs."""
        self._engine = engine
        self._thread: _ServerThread | None = None

    @property
    def active_replies(self) -> int:
        """How many replies are running or queued."""
        return self._thread.api.active_replies if self._thread else 0

    def start(self, options: ServerOptions) -> str:
        """Listen with these options in place of any earlier ones, and return `url`. Raises ServerError."""
        self.stop()
        api = Api(self._engine, options)
        is_ipv6 = ":" in options.address
        try:
            family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
            listener = socket.create_server((options.address, options.port), family=family)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
            raise ServerError(
                f"Cannot listen on port {options.port} of {options.host}: {cause}. Choose another."
            ) from error
        # Its connections inherit this. Without it the end of a response can wait 40 ms for an acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        host = f"[{options.address}]" if is_ipv6 else options.address
        self.url = f"http://{host}:{listener.getsockname()[1]}/v1"
        self._thread = _ServerThread(api, listener)
        return self.url

    def stop(self) -> None:
        """End every request, and wait until the port is free."""
        if self._thread:
            self._thread.stop()
        self._thread = self.url = None


class _ServerThread:
    """Connections wait in the socket's backlog until the thread is ready for them."""

    def __init__(self, api: Api, listener: socket.socket) -> None:
        self.api = api
        config = uvicorn.Config(
            api.build_application(),
            log_config=None,
            log_level="error",
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        self._server = uvicorn.Server(config)
        self._loop = asyncio.new_event_loop()
        self._thread = start_daemon_thread(lambda: self._run(listener), "server")

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._begin_shutdown)
        self._thread.join()
        self._loop.close()

    def _run(self, listener: socket.socket) -> None:
        with listener:
            self._loop.run_until_complete(self._server.serve([listener]))

    def _begin_shutdown(self) -> None:
        self.api.close()
        self._server.should_exit = True
