"""A function that a model may call, and the limits on a JSON schema."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from parlour_engine.errors import EngineError

MAX_SCHEMA_CHARACTERS = 2**18
MAX_SCHEMA_DEPTH = 64
MAX_SCHEMA_PROPERTIES = 2000
MAX_SCHEMA_ITEMS = 10_000
MAX_REFERENCE_LEVELS = 400
"""llguidance follows references on the native stack, and a long enough chain would end the process."""

Schema = Mapping[str, Any]

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")


@dataclass(frozen=True)
class Tool:
    """`parameters` is the JSON schema of the object that holds its arguments."""

    name: str
    description: str = ""
    parameters: Schema = field(default_factory=dict)
    strict: bool = False
    """Refuse a schema that cannot be enforced in full. Otherwise as much of it is enforced as can be."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            raise EngineError(f"A tool's name must be 1 to 128 letters, digits, '_', '-' or '.', not {self.name!r}.")
        if not isinstance(self.description, str):
            raise EngineError(f"The description of the tool {self.name} must be text.")
        check_schema(self.parameters, f"The schema of the tool {self.name}")
        properties = self.parameters.get("properties", {})
        if self.parameters.get("type", "object") != "object" or not isinstance(properties, Mapping):
            raise EngineError(f"The schema of the tool {self.name} must describe an object.")

    def declaration(self) -> dict[str, Any]:
        """The tool as templates expect it."""
        parameters = self.parameters or {"type": "object", "properties": {}}
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}

    def arguments_schema(self) -> Schema:
        """The schema, closed to arguments that it does not list unless it says otherwise."""
        is_listed = not self.parameters.keys() & {"$ref", "allOf", "anyOf", "oneOf"}
        return {"type": "object", **({"additionalProperties": False} if is_listed else {}), **self.parameters}


def check_schema(schema: object, subject: str) -> None:
    """Raise an EngineError unless this is a JSON object within the limits."""
    if not isinstance(schema, dict):
        raise EngineError(f"{subject} must be a JSON object, not {type(schema).__name__}.")
    check_schema_sizes([schema], subject, 1)
    _check_limit(subject, _reference_levels(schema), MAX_REFERENCE_LEVELS, "levels of nesting through its references")


def check_schema_sizes(schemas: list[Any], subject: str, allowance: int) -> None:
    """Raise an EngineError if together they pass `allowance` times a limit. Compiling takes time for each of these."""
    values = properties = min_items = 0
    level = schemas
    for _ in range(MAX_SCHEMA_DEPTH):
        objects = [value for value in level if isinstance(value, dict)]
        properties += sum(len(_inside(value.get(key))) for value in objects for key in ("properties", "required"))
        min_items += sum(_count(value.get(key)) for value in objects for key in ("minItems", "minProperties"))
        level = [inner for value in level for inner in _inside(value)]
        values += len(level)
        _check_limit(subject, values, allowance * MAX_SCHEMA_CHARACTERS, "characters")
    if level:
        raise EngineError(f"{subject} is nested more than {MAX_SCHEMA_DEPTH} deep. Flatten it with $ref.")
    try:
        characters = sum(len(json.dumps(schema, allow_nan=False)) for schema in schemas)
    except (TypeError, ValueError) as error:
        raise EngineError(f"{subject} is not plain JSON: {error}.") from None
    _check_limit(subject, characters, allowance * MAX_SCHEMA_CHARACTERS, "characters")
    _check_limit(subject, properties, allowance * MAX_SCHEMA_PROPERTIES, "entries in its properties and required")
    _check_limit(subject, min_items, allowance * MAX_SCHEMA_ITEMS, "items that minItems and minProperties ask for")


def _reference_levels(schema: Schema) -> int:
    """No chain of references is deeper than this, since it follows each one once."""
    deepest: dict[tuple[str, int], int] = {}
    # A part, how deep it lies in its definition, and the part whose $id its references start from.
    waiting: list[tuple[object, int, int]] = [
        (value, 0 if key in ("$defs", "definitions") else 2, 0) for key, value in schema.items()
    ]
    while waiting:
        value, depth, scope = waiting.pop()
        if isinstance(value, dict):
            scope = id(value) if any(isinstance(value.get(key), str) for key in ("$id", "id")) else scope
            if isinstance(target := value.get("$ref"), str):
                deepest[target, scope] = max(deepest.get((target, scope), 1), depth)
        waiting += [(inner, depth + 1, scope) for inner in _inside(value)]
    return sum(deepest.values())


def _check_limit(subject: str, count: int, maximum: int, what: str) -> None:
    if count > maximum:
        raise EngineError(f"{subject} has more than {maximum:,} {what}. Make it smaller.")


def _count(value: object) -> int:
    return int(min(value, 2**62)) if isinstance(value, int | float) and value > 0 else 0


def _inside(value: object) -> list[object]:
    return list(value.values()) if isinstance(value, dict) else list(value) if isinstance(value, list | tuple) else []
