"""The server's address and access rules."""

import re
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

DEFAULT_PORT = 8080

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/\s*]+")


class ServerError(Exception):
    """The server cannot start. The message names the cause and the fix."""


@dataclass(frozen=True)
class ServerOptions:
    """Construction raises `ServerError` for an invalid or unsafe combination."""

    port: int = DEFAULT_PORT
    """0 takes any free port."""
    host: str = "127.0.0.1"
    api_key: str = ""
    origins: tuple[str, ...] = ()
    """The web pages that may use the server."""
    model: Path | None = None
    """Listed first, whether or not it is in the library, and used when a request names none."""
    keeps_model: bool = False
    """Offer no other chat model, since `model` was loaded in a way that would not be repeated."""
    draft: bool = True
    most_replies: int = 64
    """The limit on running and queued replies. A request that would exceed it gets status 429."""

    def __post_init__(self) -> None:
        if not 0 <= self.port < 2**16:
            raise ServerError(f"The port must be between 0 and 65,535, not {self.port}.")
        try:
            ip_address(self.address)
        except ValueError:
            raise ServerError(f"The host must be an IP address of this computer, not {self.host!r}.") from None
        if not re.fullmatch("[!-~]*", self.api_key):
            raise ServerError("The API key may have only ASCII letters, digits and punctuation, and no spaces.")
        if not self.api_key and not is_loopback(self.address):
            raise ServerError(f"Other computers could reach {self.host}, so it needs an API key. Set one.")
        for origin in self.origins:
            if not _ORIGIN.fullmatch(origin):
                raise ServerError(f"{origin!r} is not an origin. Give one such as http://localhost:3000, with no path.")

    @property
    def address(self) -> str:
        """The host as an IP address."""
        return "127.0.0.1" if self.host.lower() == "localhost" else self.host


def is_loopback(host: str) -> bool:
    """Whether a name or address can mean only this computer."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
