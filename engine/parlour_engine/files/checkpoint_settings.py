"""Reads a checkpoint's JSON files, with type checks."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from parlour_engine.errors import EngineError

_MAX_COUNT = 2**32 - 1
_MAX_NUMBER = 1e38


@dataclass(frozen=True)
class Settings:
    """An object in a JSON file, read with type checks. A null counts as absent."""

    path: Path
    values: Mapping[str, Any]

    @classmethod
    def read(cls, path: Path, *, optional: bool = False) -> "Settings":
        """Parse the file at `path`. A missing one is empty if it is `optional`."""
        if optional and not path.exists():
            return cls(path, {})
        try:
            values = json.loads(path.read_bytes())
        except FileNotFoundError:
            raise EngineError(f"The checkpoint in {path.parent} has no {path.name}, which an import needs.") from None
        except OSError as error:
            raise EngineError(f"Cannot read {path}: {error.strerror}.") from error
        except (ValueError, RecursionError) as error:
            raise EngineError(f"{path} is not valid JSON: {error}. Download it again.") from error
        if not isinstance(values, dict):
            raise EngineError(f"{path} should hold a JSON object. Download it again.")
        return cls(path, values)

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def count(self, key: str, default: int | None = None) -> int:
        """Return a whole number above zero."""
        value = self._get(key, default)
        if type(value) not in (int, float) or not 0 < value <= _MAX_COUNT or value != int(value):
            raise self.invalid(key, "a whole number above zero")
        return int(value)

    def number(self, key: str, default: float | None = None) -> float:
        """Return a number above zero that fits a float32."""
        value = self._get(key, default)
        if type(value) not in (int, float) or not 0 < value < _MAX_NUMBER:
            raise self.invalid(key, "a number above zero")
        return float(value)

    def flag(self, key: str, default: bool) -> bool:
        """Return a boolean."""
        value = self._get(key, default)
        if not isinstance(value, bool):
            raise self.invalid(key, "true or false")
        return value

    def text(self, key: str, default: str | None = None) -> str:
        """Return a string."""
        value = self._get(key, default)
        if not isinstance(value, str):
            raise self.invalid(key, "text")
        return value

    def section(self, key: str) -> "Settings":
        """Return a nested object, which is empty if absent."""
        value = self._get(key, {})
        if not isinstance(value, dict):
            raise self.invalid(key, "an object")
        return Settings(self.path, value)

    def invalid(self, key: str, expected: str) -> EngineError:
        """Make the error for a value that is not what was `expected`."""
        return EngineError(f'In {self.path}, "{key}" should be {expected}, but is {self.values.get(key)!r:.80}.')

    def _get(self, key: str, default: object) -> Any:
        if key in self:
            return self.values[key]
        if default is None:
            raise EngineError(f'{self.path} lacks "{key}", which an import needs.')
        return default
