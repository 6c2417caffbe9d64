"""Stores API keys in the system keyring and nowhere else. Any call may block until the keyring is unlocked."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import keyring
from keyring.backend import KeyringBackend
from keyring.backends.chainer import ChainerBackend

from parlour.providers.remote.addresses import get_display_host
from parlour.providers.remote.errors import CHANGE_KEY_ADVICE, ServerConfigurationError
from parlour.providers.remote.records import RemoteServer
from parlour_engine.errors import EngineError

SERVICE = "Parlour"
_MIN_BACKEND_PRIORITY = 1
"""Below this are the library's fallback backends, which store keys in a file or discard them."""


def normalize_key(text: str) -> str:
    """Strip whitespace and a Bearer prefix from a pasted key, and validate it."""
    key = text.strip().removeprefix("Bearer ").strip()
    if not re.fullmatch("[!-~]{0,8192}", key):
        raise EngineError("A key has only ASCII letters, digits and punctuation, and no spaces. Copy it again.")
    return key


def get_key(server: RemoteServer) -> str:
    """Return the key of `server`. For one that has none it is empty, and the keyring is not opened."""
    if not server.has_key:
        return ""
    with _open_keyring() as backend:
        key = backend.get_password(SERVICE, server.address)
    if not key:
        raise ServerConfigurationError(
            f"The key for {get_display_host(server.address)} is no longer in the system keyring. {CHANGE_KEY_ADVICE}"
        )
    return normalize_key(key)


def save_key(address: str, key: str) -> None:
    """Add or replace a server's key."""
    with _open_keyring() as backend:
        backend.set_password(SERVICE, address, key)


def delete_key(address: str) -> None:
    """Delete a server's key, if it is there."""
    with _open_keyring() as backend:
        if backend.get_password(SERVICE, address) is not None:
            backend.delete_password(SERVICE, address)


@contextmanager
def _open_keyring() -> Iterator[KeyringBackend]:
    try:
        backend = keyring.get_keyring()
        # A chained backend could fall through to an insecure one.
        backend = backend.backends[0] if isinstance(backend, ChainerBackend) else backend
        if backend.priority >= _MIN_BACKEND_PRIORITY:
            yield backend
            return
    except Exception as error:  # each backend lets its own library's errors through
        raise EngineError(f"The system keyring cannot be used: {error}. Unlock it, and try again.") from error
    raise EngineError(
        "Parlour keeps keys only in the system keyring, and this computer has none running. "
        "Start GNOME Keyring, KWallet or KeePassXC, and open Parlour again."
    )
