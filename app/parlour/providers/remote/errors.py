"""The errors of requests to a server, and their messages."""

from collections.abc import Mapping
from http import HTTPStatus

from parlour_engine.errors import EngineError

CHANGE_KEY_ADVICE = "Change the key under Servers."
_MAX_QUOTED_CHARACTERS = 300
_OVERFLOW_MARKERS = ("context_length_exceeded", "exceed_context_size", "context length", "context size")


class RemoteContextOverflowError(EngineError):
    """The prompt exceeds the context of the server's model."""


class MaxTokensUnsupportedError(EngineError):
    """The model takes `max_completion_tokens`, and not `max_tokens`."""


class ServerConfigurationError(EngineError):
    """The server's address, key or list of models has to be changed."""


class RemoteErrorFactory:
    """Builds the errors for one server. Its messages are quoted in shortened form, with the API key redacted."""

    def __init__(self, host: str, key: str) -> None:
        self.host = host
        self._key = key

    def from_response(self, status: int, headers: Mapping[str, str], message: str, code: str) -> EngineError:
        """Return the error for a status other than 200. `message` and `code` are from the body."""
        host = self.host
        if status == HTTPStatus.UNAUTHORIZED:
            return ServerConfigurationError(
                f"{host} {'did not accept the key' if self._key else 'needs a key'}. {CHANGE_KEY_ADVICE}"
            )
        if status == HTTPStatus.FORBIDDEN:
            return ServerConfigurationError(
                f"{host} does not allow this request.{self._quote(message)} {CHANGE_KEY_ADVICE}"
            )
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            wait = headers.get("retry-after", "")
            when = f"in {wait} s" if wait.isdecimal() and len(wait) < 7 else "shortly"
            return EngineError(f"{host} has too many requests.{self._quote(message)} Try again {when}.")
        if HTTPStatus.MULTIPLE_CHOICES <= status < HTTPStatus.BAD_REQUEST:
            return ServerConfigurationError(
                f"{host} redirects to {self._sanitize(headers.get('location', 'another address'))}, and nothing was "
                "sent there. If you trust that address, add it under Servers."
            )
        if status == HTTPStatus.NOT_FOUND:
            return ServerConfigurationError(
                f"{host} has no such model or path.{self._quote(message)} Check it under Servers."
            )
        if status < HTTPStatus.INTERNAL_SERVER_ERROR and any(
            marker in f"{code} {message}" for marker in _OVERFLOW_MARKERS
        ):
            return RemoteContextOverflowError(f"The message is too long for the model on {host}.{self._quote(message)}")
        verb = "failed" if status >= HTTPStatus.INTERNAL_SERVER_ERROR else "refused the request"
        kind = MaxTokensUnsupportedError if "max_completion_tokens" in message else EngineError
        return kind(f"{host} {verb}, with status {status}.{self._quote(message)}")

    def from_connection_error(self, cause: BaseException) -> EngineError:
        """No connection was made."""
        while deeper := cause.__cause__ or cause.__context__:
            cause = deeper
        if reason := getattr(cause, "verify_message", None):
            return EngineError(f"The certificate of {self.host} cannot be trusted ({reason}), so nothing was sent.")
        if getattr(cause, "library", None) == "SSL":
            return EngineError(f"{self.host} does not speak https. If it has none, start its address with http://.")
        return EngineError(f"{self.host} cannot be reached. Check the address, and that the server is running.")

    def from_timeout(self, seconds: float) -> EngineError:
        """Nothing was received for `seconds`."""
        return EngineError(f"{self.host} timed out: it sent nothing for {seconds:g} s. It may be overloaded.")

    def from_disconnect(self) -> EngineError:
        """The connection ended before the answer did."""
        return EngineError(f"The connection to {self.host} dropped before the reply was complete.")

    def from_stream_error(self, message: str) -> EngineError:
        """The server reported an error in the middle of its stream."""
        return EngineError(f"{self.host} broke off the reply.{self._quote(message)}")

    def from_protocol_error(self) -> EngineError:
        """The response does not follow OpenAI's protocol."""
        return EngineError(f"{self.host} does not answer in OpenAI’s protocol. Its address usually ends in /v1.")

    def _quote(self, message: str) -> str:
        """Return a sentence that quotes `message`, or nothing if it is blank."""
        return f" The server said: “{self._sanitize(message)}”" if message.strip() else ""

    def _sanitize(self, text: str) -> str:
        line = " ".join((text.replace(self._key, "…") if self._key else text).split())
        line = "".join(filter(str.isprintable, line))
        return line if len(line) <= _MAX_QUOTED_CHARACTERS else f"{line[:_MAX_QUOTED_CHARACTERS]}…"
