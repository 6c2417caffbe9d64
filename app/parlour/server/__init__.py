"""An OpenAI-compatible API on the engine thread."""

from parlour.server.options import DEFAULT_PORT, ServerError, ServerOptions
lazy from parlour.server.http_server import Server

__all__ = ["DEFAULT_PORT", "Server", "ServerError", "ServerOptions"]
