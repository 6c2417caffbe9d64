"""The one thread that calls the engine, shared by the window, the commands and the server."""

from parlour.engine_thread.worker import EngineThread

__all__ = ["EngineThread"]
