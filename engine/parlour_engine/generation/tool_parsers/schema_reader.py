"""Reads a tool's schema part by part, for the formats whose arguments are not JSON."""

from collections.abc import Collection
from typing import Any

from parlour_engine.errors import EngineError
from parlour_engine.text.tools import Schema, Tool

_NOTES = frozenset(
    {"title", "description", "default", "examples", "deprecated", "$schema", "$comment", "$defs", "definitions"}
)
_MAX_REFERENCES = 32


class SchemaReader:
    """The schema has passed llguidance's checks, so its keywords have values of the right kinds."""

    def __init__(self, tool: Tool) -> None:
        self.root = tool.arguments_schema()
        self.is_strict = tool.strict
        self._name = tool.name

    def resolve(self, schema: Any) -> Schema:
        """What a part means, with a reference followed. `true` is the empty schema."""
        for _ in range(_MAX_REFERENCES):
            if not isinstance(schema, dict) or "$ref" not in schema:
                break
            self.check_covered(schema, ["$ref"])
            path, schema = str(schema["$ref"]).split("/")[1:], self.root
            for key in path:
                schema = schema.get(key.replace("~1", "/").replace("~0", "~")) if isinstance(schema, dict) else None
        if isinstance(schema, dict) and "$ref" not in schema:
            return schema
        self.check_covered({} if schema is True else {"$ref": schema}, ())
        return {}

    def alternatives(self, schema: Any, depth: int = 0) -> list[Schema]:
        """The part as a choice among schemas that each have one type at most."""
        schema = self.resolve(schema)
        if depth < 3 and (options := schema.get("anyOf") or schema.get("oneOf")):
            self.check_covered(schema, ["anyOf"])
            return [inner for option in options for inner in self.alternatives(option, depth + 1)]
        if isinstance(kinds := schema.get("type"), list) and listed_values(schema) is None:
            return [{**schema, "type": kind} for kind in kinds]
        return [schema]

    def standalone(self, schema: Schema) -> Schema:
        """A part with the definitions that it may refer to."""
        return {**schema, **{key: self.root[key] for key in ("$defs", "definitions") if key in self.root}}

    def check_covered(self, schema: Schema, enforced: Collection[str]) -> None:
        """Refuse a strict tool with a keyword that the caller does not enforce."""
        if self.is_strict and (others := schema.keys() - _NOTES - set(enforced)):
            raise EngineError(
                f"In this model's form of calls, {min(others)!r} in the schema of {self._name} cannot be enforced. "
                "Remove it, or do not mark the tool strict."
            )


def listed_values(schema: Schema) -> list[Any] | None:
    """The only values that the schema allows, if it lists them."""
    return [schema["const"]] if "const" in schema else schema.get("enum")
