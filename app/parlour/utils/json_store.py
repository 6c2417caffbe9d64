"""A small typed JSON file that several processes share."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

import msgspec
lazy from filelock import FileLock

from parlour_engine import EngineError
from parlour_engine.files.atomic_write import atomic_write

_log = logging.getLogger(__name__)
_LOCK_TIMEOUT_SECONDS = 10


class JsonFile[Content]:
    """Holds one value of the type `value_type`. Calling that type with no arguments gives the default value."""

    def __init__(self, path: Path, value_type: type[Content]) -> None:
        self.path = path
        self._value_type = value_type

    def read(self) -> Content:
        """Return the stored value, or the default. A corrupt file is renamed, with a warning."""
        try:
            try:
                return msgspec.json.decode(self.path.read_bytes(), type=self._value_type, dec_hook=_decode_path)
            except (ValueError, RecursionError, msgspec.DecodeError) as error:
                quarantined = self.path.replace(self.path.with_suffix(".damaged"))
                _log.warning("%s was damaged (%s), and is kept as %s.", self.path, error, quarantined.name)
        except FileNotFoundError:
            pass
        except OSError as error:
            raise EngineError(f"{self.path} cannot be read: {error.strerror}.") from error
        return self._value_type()

    def write(self, content: Content) -> None:
        """Replace the value atomically."""
        self.update(lambda _: content)

    def update(self, change: Callable[[Content], Content]) -> None:
        """Replace the value with `change(value)`, while holding the file's lock."""
        try:
            with FileLock(self.path.with_suffix(".lock"), timeout=_LOCK_TIMEOUT_SECONDS):
                data = msgspec.json.encode(change(self.read()), enc_hook=encode_path)
                with atomic_write(self.path, private=True) as pending:
                    pending.write_bytes(data)
        except OSError as error:
            raise EngineError(f"{self.path} cannot be saved: {error.strerror or error}.") from error


def encode_path(path: Path) -> str:
    """Percent-encode `path`, so that JSON can hold it even if its bytes are not UTF-8."""
    return quote(os.fsencode(path), safe="/\\: ")


def _decode_path(_type: type, text: str) -> Path:
    return Path(os.fsdecode(unquote_to_bytes(text)))
