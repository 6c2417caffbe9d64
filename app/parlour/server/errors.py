"""Failures, with the status and in the shape that OpenAI's clients expect."""

from typing import Any

from starlette.responses import JSONResponse

from parlour.engine_thread.events import ModelUnavailableError
from parlour.utils.errors import format_error
from parlour_engine import Cancelled, ContextOverflow, EngineError

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_MAX_CHARACTERS = 1000


class ApiError(Exception):
    """`param` names the field at fault."""

    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param

    def to_json(self) -> dict[str, Any]:
        """The JSON of the error."""
        kind = _TYPES.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")
        message = str(self)[:_MAX_CHARACTERS].encode(errors="backslashreplace").decode()
        return {"error": {"message": message, "type": kind, "param": self.param, "code": self.code}}

    def to_response(self) -> JSONResponse:
        """The error as a whole response."""
        return JSONResponse(self.to_json(), self.status, _HEADERS.get(self.status))


def build_unsupported_error(param: str, reason: str) -> ApiError:
    """For a parameter that would change the result, and so must not be ignored."""
    return ApiError(400, reason, "unsupported_parameter", param)


def build_interrupted_error() -> ApiError:
    """For a request that was cancelled by the server, not by its client."""
    return ApiError(503, "The request was interrupted, as the model was unloaded or the server stopped.", "interrupted")


def build_server_error(error: Exception) -> ApiError:
    """For a failure that no change to the request would avoid."""
    return build_interrupted_error() if isinstance(error, Cancelled) else ApiError(500, format_error(error))


def to_api_error(error: Exception) -> ApiError:
    """Convert any error. An `EngineError` is attributed to the request."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, ModelUnavailableError):
        return build_server_error(error)
    if isinstance(error, ContextOverflow):
        return ApiError(400, str(error), "context_length_exceeded")
    if isinstance(error, EngineError) and not isinstance(error, Cancelled):
        return ApiError(400, str(error))
    return build_server_error(error)
