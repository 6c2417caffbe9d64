"""The calls of Gemma 4: like JSON, but keys are bare and sorted, and a quote is a token, so nothing is escaped."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from parlour_engine.generation.structured.grammar import Grammar
from parlour_engine.generation.tool_parsers.base import Call, ToolCallFormat, repeated
from parlour_engine.generation.tool_parsers.schema_reader import SchemaReader, listed_values
from parlour_engine.text.tools import Schema, Tool

_QUOTE = '<|"|>'
_NAME = re.compile(r"call:([\w.-]+)")
_BARE_KEY = re.compile(r"(?<=[{,])\s*([^{}\[\],:]+):")
_NONE = re.compile(r"\bNone\b(?!\")")


class GemmaFormat(ToolCallFormat):
    """A reply ends with the token that opens the first result."""

    openers = ("<|tool_call>",)

    def expression(self, grammar: Grammar, tools: Sequence[Tool], is_parallel: bool) -> str:
        calls = (f"{grammar.text(f'call:{tool.name}')} {_Values(grammar, tool).arguments}" for tool in tools)
        call = f"{grammar.syntax('<|tool_call>')} {grammar.either(calls)} {grammar.syntax('<tool_call|>')}"
        return repeated(grammar.rule(call), "", is_parallel)

    def parse(self, text: str) -> Iterator[Call]:
        marks = self._marks
        parts = text.split(marks.mark(_QUOTE))
        parts[1::2] = [json.dumps(marks.show(string)) for string in parts[1::2]]
        parts[::2] = [
            _NONE.sub("null", _BARE_KEY.sub(lambda key: f"{json.dumps(key[1])}:", bare)) for bare in parts[::2]
        ]
        text = "".join(parts)
        position = 0
        while name := _NAME.search(text, position):
            arguments, position = json.JSONDecoder().raw_decode(text, name.end())
            yield name[1], arguments


class _Values:
    """The rules for the values in one tool's arguments."""

    def __init__(self, grammar: Grammar, tool: Tool) -> None:
        self._grammar = grammar
        self._reader = SchemaReader(tool)
        self._rules: dict[str, str] = {}
        self._quote = grammar.syntax(_QUOTE)
        self.arguments = self._value(self._reader.root)

    def _value(self, schema: Any) -> str:
        key = json.dumps(schema)
        if key not in self._rules:
            name = self._rules[key] = self._grammar.reserve()
            self._grammar.define(name, " | ".join(map(self._of_one_type, self._reader.alternatives(schema))))
        return self._rules[key]

    def _of_one_type(self, schema: Schema) -> str:
        grammar, check = self._grammar, self._reader.check_covered
        if (listed := listed_values(schema)) is not None:
            check(schema, ("type", "enum", "const"))
            return grammar.either(map(self._constant, listed))
        match schema.get("type", "object" if "properties" in schema else None):
            case "string":
                check(schema, ["type"])
                return f"{self._quote} {grammar.until(_QUOTE)}"
            case "array":
                check(schema, ("type", "items", "minItems", "maxItems"))
                return self._array(schema)
            case "object":
                check(schema, ("type", "properties", "required", "additionalProperties"))
                return self._object(schema)
            case None:
                check(schema, ())
                return self._value({"type": ["string", "number", "boolean", "null", "array", "object"]})
        return grammar.json(self._reader.standalone(schema), is_strict=self._reader.is_strict)

    def _constant(self, value: Any) -> str:
        text = self._grammar.text
        if isinstance(value, str):
            return f"{self._quote} {text(value)} {self._quote}"
        if isinstance(value, list):
            return _joined("[", [self._constant(item) for item in value], "]")
        if isinstance(value, dict):
            return _joined("{", [f"{text(f'{key}:')} {self._constant(value[key])}" for key in value], "}")
        return text(json.dumps(value))

    def _array(self, schema: Schema) -> str:
        minimum, maximum = int(schema.get("minItems", 0)), schema.get("maxItems")
        if maximum == 0:
            return '"[" "]"'
        item = self._value(schema.get("items", True))
        more = (
            ""
            if maximum == 1
            else f'("," {item}){{{max(minimum - 1, 0)},{"" if maximum is None else int(maximum) - 1}}}'
        )
        return f'"[" ({item} {more}){"" if minimum else "?"} "]"'

    def _object(self, schema: Schema) -> str:
        grammar = self._grammar
        properties = schema.get("properties", {})
        required = schema.get("required", ())
        self._reader.check_covered({"required": required} if set(required) - properties.keys() else {}, ())
        names = sorted(properties, key=str.lower)
        members = {name: f"{grammar.text(f'{name}:')} {self._value(properties[name])}" for name in names}
        if first := next((name for name in names if name in required), None):
            before = [f'({members[name]} ",")?' for name in names[: names.index(first)]]
            after = [f'("," {members[name]}){"" if name in required else "?"}' for name in names[len(before) + 1 :]]
            return " ".join(['"{"', *before, members[first], *after, '"}"'])
        if not members and (others := schema.get("additionalProperties", True)) is not False:
            members = {"": f"/[\\w-][\\w -]*:/ {self._value(others)}"}
        if not members:
            return '"{" "}"'
        member = grammar.either(members.values())
        return f'"{{" ({member} ("," {member})*)? "}}"'


def _joined(opener: str, items: list[str], closer: str) -> str:
    return f'"{opener}" ' + ' "," '.join(items) + f' "{closer}"'
