"""A GGUF file's keys and values, behind getters that check the type."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from parlour_engine.errors import EngineError

MAX_LAYERS = 512
LENGTH_PREFIX = struct.Struct("<Q")

_FLOAT32 = np.finfo(np.float32)
_MIN_NUMBER, _MAX_NUMBER = float(_FLOAT32.smallest_subnormal), float(_FLOAT32.max)


class Required(Enum):
    """The default of a key that must be present."""

    REQUIRED = auto()


REQUIRED: Final = Required.REQUIRED


@dataclass(frozen=True)
class PackedTexts:
    """An array of strings as the file stores it: each one after its length. The lengths are already checked."""

    data: bytes
    bounds: NDArray[np.int64]
    """Where each string's length starts, and then where the data ends."""

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def part(self, start: int, stop: int) -> "PackedTexts":
        """The strings from `start` to before `stop`, or as many of them as there are."""
        bounds = self.bounds[min(start, len(self)) : stop + 1]
        return PackedTexts(self.data[bounds[0] : bounds[-1]], bounds - bounds[0])

    def decode(self) -> list[str]:
        """The strings. Bytes that are not UTF-8 become surrogate escapes, so distinct strings stay distinct."""
        # With the lengths zeroed, one decode and one split do the work, unless a string holds a zero of its own.
        zeroed = np.frombuffer(self.data, dtype=np.uint8).copy()
        for byte in range(LENGTH_PREFIX.size):
            zeroed[self.bounds[:-1] + byte] = 0
        if zeroed.size - np.count_nonzero(zeroed) == LENGTH_PREFIX.size * len(self):
            return str(zeroed.data, "utf-8", "surrogateescape").split("\0" * LENGTH_PREFIX.size)[1:]
        return [
            self.data[start + LENGTH_PREFIX.size : end].decode("utf-8", "surrogateescape")
            for start, end in pairwise(self.bounds.tolist())
        ]


Value = bool | int | float | str | NDArray[Any] | PackedTexts


class Metadata:
    """Typed access to the keys of one file. A missing or wrongly typed key is an `EngineError` that names it."""

    def __init__(self, values: Mapping[str, Value], source: str = "The model file") -> None:
        self._values = values
        self.source = source
        """What error messages call the file."""

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def to_dict(self) -> dict[str, Value]:
        """A copy of the keys and their unchecked values."""
        return dict(self._values)

    def integer[Default](self, key: str, default: Default | Required = REQUIRED) -> int | Default:
        """A whole number of any stored width."""
        if key not in self._values:
            return self._absent(key, default)
        value = self._values[key]
        if isinstance(value, bool) or not isinstance(value, int):
            raise self.invalid(key, "a whole number")
        return value

    def number[Default](self, key: str, default: Default | Required = REQUIRED) -> float | Default:
        """A number that a float32 can hold, so that arithmetic on a few of them stays finite in Python."""
        if key not in self._values:
            return self._absent(key, default)
        value = self._values[key]
        if isinstance(value, bool) or not isinstance(value, int | float) or not _fits_float32(value):
            raise self.invalid(key, "a finite number that fits 32 bits")
        return float(value)

    def flag[Default](self, key: str, default: Default | Required = REQUIRED) -> bool | Default:
        """True or false."""
        if key not in self._values:
            return self._absent(key, default)
        value = self._values[key]
        if not isinstance(value, bool):
            raise self.invalid(key, "true or false")
        return value

    def text[Default](self, key: str, default: Default | Required = REQUIRED) -> str | Default:
        """A string."""
        if key not in self._values:
            return self._absent(key, default)
        value = self._values[key]
        if not isinstance(value, str):
            raise self.invalid(key, "text")
        return value

    def integers[Default](self, key: str, default: Default | Required = REQUIRED) -> list[int] | Default:
        """An array of whole numbers."""
        if key not in self._values:
            return self._absent(key, default)
        value = self._values[key]
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "iu":
            raise self.invalid(key, "a list of whole numbers")
        integers: list[int] = value.tolist()
        return integers

    def flags[Default](self, key: str, default: Default | Required = REQUIRED) -> list[bool] | Default:
        """An array of true and false."""
        if key not in self._values:
            return self._absent(key, default)
        value = self._values[key]
        if not isinstance(value, np.ndarray) or value.dtype.kind != "b":
            raise self.invalid(key, "a list of true and false")
        flags: list[bool] = value.tolist()
        return flags

    def is_list(self, key: str) -> bool:
        """Whether the key holds an array, for keys that have both forms."""
        return isinstance(self._values.get(key), np.ndarray | PackedTexts)

    def numbers[Default](self, key: str, default: Default | Required = REQUIRED) -> list[float] | Default:
        """An array of finite numbers."""
        if key not in self._values:
            return self._absent(key, default)
        value = self._values[key]
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "iuf" or not np.isfinite(value).all():
            raise self.invalid(key, "a list of finite numbers")
        numbers: list[float] = value.astype(np.float64).tolist()
        return numbers

    def texts[Default](self, key: str, default: Default | Required = REQUIRED) -> list[str] | Default:
        """An array of strings, decoded on each call."""
        if key not in self._values:
            return self._absent(key, default)
        value = self._values[key]
        if not isinstance(value, PackedTexts):
            raise self.invalid(key, "a list of texts")
        return value.decode()

    def length(self, key: str) -> int:
        """How many entries an array has, without decoding them."""
        if key not in self._values:
            return self._absent(key, REQUIRED)
        value = self._values[key]
        if not isinstance(value, np.ndarray | PackedTexts):
            raise self.invalid(key, "a list")
        return len(value)

    def per_layer(self, key: str, layers: int, default: int | list[int] | Required = REQUIRED) -> list[int]:
        """One whole number per layer, from a key that holds either one for all or one for each."""
        if not 0 <= layers <= MAX_LAYERS:
            raise EngineError(
                f"{self.source} claims {layers:,} layers, and the limit is {MAX_LAYERS}. Use another file."
            )
        values: int | list[int]
        if key not in self._values:
            values = self._absent(key, default)
        elif isinstance(self._values[key], np.ndarray):
            values = self.integers(key)
        else:
            values = self.integer(key)
        if isinstance(values, int):
            return [values] * layers
        if len(values) != layers:
            raise self.invalid(key, f"one number, or one for each of the {layers} layers")
        return list(values)

    def invalid(self, key: str, expected: str) -> EngineError:
        """The error for a key whose value is not what `expected` describes."""
        return EngineError(f"{self.source} is damaged: {key} must be {expected}. Download or import it again.")

    def _absent[Default](self, key: str, default: Default | Required) -> Default:
        if isinstance(default, Required):
            raise EngineError(f"{self.source} lacks the key {key}. Download or import it again.")
        return default


def _fits_float32(number: float) -> bool:
    return number == 0 or _MIN_NUMBER <= abs(number) <= _MAX_NUMBER
