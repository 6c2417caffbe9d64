"""Normalises a server's address. Its API key and its chats are stored under the normalised form."""

import re
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from parlour_engine.errors import EngineError

_MAX_ADDRESS_LENGTH = 2000
_DEFAULT_PORTS = {"http": 80, "https": 443}
_ENDPOINT = re.compile(r"(/chat/completions|/models)?/*$")
_EXAMPLE = "Give one like 192.168.1.20:8080 or https://example.com/v1."


def normalize_address(address: str) -> str:
    """The URL that the API's paths follow. With no scheme, only a host on the local network is taken to be http."""
    text = address.strip()
    try:
        parts = urlsplit(text if "://" in text else f"//{text}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host or len(text) > _MAX_ADDRESS_LENGTH or not text.isprintable() or " " in text:
        raise EngineError(f"That is not an address. {_EXAMPLE}")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise EngineError("An address cannot have a password, a ? or a #. A key goes in its own box.")
    scheme = parts.scheme or ("http" if _is_local_network(host) and port != _DEFAULT_PORTS["https"] else "https")
    if scheme not in _DEFAULT_PORTS:
        raise EngineError(f"An address starts with http:// or https://. {_EXAMPLE}")
    authority = (f"[{host}]" if ":" in host else host) + ("" if port in (None, _DEFAULT_PORTS[scheme]) else f":{port}")
    return f"{scheme}://{authority}{_ENDPOINT.sub('', parts.path, count=1) or '/v1'}"


def get_display_host(address: str) -> str:
    """What a server is called in the window."""
    return address.partition("://")[2].removesuffix("/v1")


def describe_destination(address: str) -> str:
    """Return where text is sent, as words that follow "Messages". A loopback port may be a tunnel to another host."""
    host = urlsplit(address).hostname or ""
    is_loopback = host == "localhost"
    with suppress(ValueError):
        is_loopback = ip_address(host).is_loopback
    if is_loopback:
        return f"leave Parlour for the server at {get_display_host(address)}"
    return (
        f"leave this computer for {get_display_host(address)}{'' if address.startswith('https:') else ', unencrypted'}"
    )


def _is_local_network(host: str) -> bool:
    try:
        return not ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".local", ".lan", ".internal", ".home.arpa"))
