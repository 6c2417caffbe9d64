"""The hyperparameters that families share, read from a file's metadata and checked."""

import math
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from parlour_engine.errors import EngineError
from parlour_engine.files.metadata import Metadata

MAX_DIMENSION = 2**24
MAX_HEAD = 512
MAX_HEADS = 1024


class Pooling(StrEnum):
    """How a text's rows become one vector. Files number them in this order."""

    NONE = "none"
    MEAN = "mean"
    FIRST = "first"
    LAST = "last"


@dataclass(frozen=True)
class Layer:
    """The sizes of one layer. One with no attention may have no KV heads."""

    index: int
    heads: int
    kv_heads: int
    head_size: int
    feed_forward: int
    window: int
    """0 sees every position."""


@dataclass(frozen=True)
class Config:
    """A model's sizes. Keys are named without the architecture's prefix.

    `context_length` is the one asked for, if any. With `window_period` n, every nth layer has no window unless the
    file says otherwise.
    """

    metadata: Metadata
    context_length: int | None = None
    window_period: int = 0
    is_encoder: bool = False
    default_window: int = 0

    def key(self, name: str) -> str:
        """The name that a key has in the file."""
        return f"{self.metadata.text('general.architecture')}.{name}"

    def size(self, key: str, default: int | None = None, minimum: int = 1, maximum: int = MAX_DIMENSION) -> int:
        """A whole number. A default of 0 lets the file say 0 too."""
        name = self.key(key)
        value = self.metadata.integer(name) if default is None else self.metadata.integer(name, default)
        return self._checked(key, value, 0 if default == 0 else minimum, maximum)

    def sizes(
        self, key: str, default: int | list[int] = 0, minimum: int = 0, maximum: int = MAX_DIMENSION
    ) -> list[int]:
        """A whole number for each block."""
        values = self.metadata.per_layer(self.key(key), self.size("block_count"), default)
        return [self._checked(key, value, minimum, maximum) for value in values]

    def number(self, key: str, default: float = 0.0, above: float = 0) -> float:
        """A positive number. A stored 0 stands for the default."""
        value = self.metadata.number(self.key(key), 0.0)
        if value and value <= above:
            raise self.invalid(key, f"above {above}")
        return value or default

    def flag(self, key: str, default: bool) -> bool:
        """True or false."""
        return self.metadata.flag(self.key(key), default)

    def invalid(self, key: str, expected: str) -> EngineError:
        """The error for a key whose value is not what `expected` describes."""
        return self.metadata.invalid(self.key(key), expected)

    @cached_property
    def width(self) -> int:
        """Of the residual stream."""
        return self.size("embedding_length")

    @cached_property
    def vocabulary(self) -> int:
        """How many rows the embeddings have."""
        has_list = "tokenizer.ggml.tokens" in self.metadata
        return self.size("vocab_size", self.metadata.length("tokenizer.ggml.tokens") if has_list else None)

    @cached_property
    def trained_context(self) -> int:
        """The most positions that the model is meant for."""
        return self.size("context_length")

    @cached_property
    def original_context(self) -> int:
        """The context before its positions were stretched."""
        return self.size("rope.scaling.original_context_length", 0) or self.trained_context

    @property
    def is_stretched(self) -> bool:
        """Whether the context asked for is longer than the original."""
        return (self.context_length or 0) > self.original_context

    @cached_property
    def pooling(self) -> Pooling | None:
        """What an embedding model's file asks for. Other models have None."""
        number = self.size("pooling_type", 0)
        if number >= len(Pooling):
            raise EngineError(f"{self.metadata.source} ranks texts, which Parlour cannot do. Choose another model.")
        if number or (self.is_encoder and self.key("pooling_type") in self.metadata):
            return list(Pooling)[number]
        return Pooling.MEAN if self.is_encoder else None

    def epsilon(self, *, centred: bool) -> float:
        """Of the layer norms, or of the RMS norms."""
        key = "attention.layer_norm_epsilon" if centred else "attention.layer_norm_rms_epsilon"
        value = self.metadata.number(self.key(key))
        if not 0 <= value <= 1:
            raise self.invalid(key, "between 0 and 1")
        return value

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        """Without the blocks at the end that only draft tokens."""
        heads = self.sizes("attention.head_count", maximum=MAX_HEADS)
        self._checked("attention.head_count", max(heads), 1, MAX_HEADS)
        kv_heads = self.sizes("attention.head_count_kv", heads)
        if any(kv_count and count % kv_count for count, kv_count in zip(heads, kv_heads, strict=True)):
            raise self.invalid("attention.head_count_kv", "a divisor of the number of heads")
        full_size = self._head_size("", self.width // max(heads))
        sliding_size = self._head_size("_swa", full_size)
        window = self.size("attention.sliding_window", self.default_window, minimum=0)
        count = len(heads) - self.size("nextn_predict_layers", 0, maximum=len(heads) - 1)
        columns = zip(heads, kv_heads, self.sizes("feed_forward_length"), self._sliding(len(heads)), strict=True)
        return tuple(
            Layer(index, query_count, kv_count, sliding_size if slides else full_size, inner, window if slides else 0)
            for index, (query_count, kv_count, inner, slides) in enumerate(columns)
        )[:count]

    def _head_size(self, suffix: str, default: int) -> int:
        size = self.size(f"attention.key_length{suffix}", default, maximum=MAX_HEAD)
        if self.size(f"attention.value_length{suffix}", size) != size:
            source = self.metadata.source
            raise EngineError(f"{source} has keys and values of different sizes, which Parlour cannot run.")
        return size

    def _sliding(self, blocks: int) -> list[bool]:
        key = "attention.sliding_window_pattern"
        try:
            return sliding_layers(blocks, self.size(key, self.window_period))
        except EngineError:
            pattern = self.metadata.flags(self.key(key))
        if len(pattern) != blocks:
            raise self.invalid(key, f"a period, or true or false for each of the {blocks} layers")
        return pattern

    def _checked(self, key: str, value: int, minimum: int, maximum: int) -> int:
        if not minimum <= value <= maximum:
            raise self.invalid(key, f"between {minimum} and {maximum:,}")
        return value


def sliding_layers(blocks: int, period: int) -> list[bool]:
    """Which layers slide when the last of each `period` does not. With a period of 0, all do."""
    return [(index + 1) % (period or math.inf) != 0 for index in range(blocks)]
