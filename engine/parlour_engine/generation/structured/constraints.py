"""The forms that an answer can be held to."""

from collections.abc import Sequence
from dataclasses import dataclass

from parlour_engine.errors import EngineError
from parlour_engine.text.tools import MAX_SCHEMA_CHARACTERS, Schema, check_schema


@dataclass(frozen=True)
class JsonSchema:
    """The answer is JSON that fits the schema."""

    schema: Schema

    def __post_init__(self) -> None:
        check_schema(self.schema, "The schema")


@dataclass(frozen=True)
class Regex:
    """The whole answer matches the pattern, which is in the syntax of Rust's regex crate."""

    pattern: str

    def __post_init__(self) -> None:
        if not isinstance(self.pattern, str) or len(self.pattern) > MAX_SCHEMA_CHARACTERS:
            raise EngineError(f"A pattern must be a text of up to {MAX_SCHEMA_CHARACTERS:,} characters.")


@dataclass(frozen=True)
class Choice:
    """The answer is one of the texts."""

    options: Sequence[str]

    def __post_init__(self) -> None:
        options = self.options
        if not isinstance(options, list | tuple) or not options or not all(isinstance(text, str) for text in options):
            raise EngineError("A choice needs a list of one or more texts.")
        if sum(map(len, options)) + len(options) > MAX_SCHEMA_CHARACTERS:
            raise EngineError(f"The texts of a choice may have {MAX_SCHEMA_CHARACTERS:,} characters in all.")


Constraint = JsonSchema | Regex | Choice
