"""The calls of Qwen 3.5 and Qwen3-Coder: a tag for each parameter, with strings bare and other values as JSON."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from parlour_engine.generation.structured.grammar import Grammar
from parlour_engine.generation.tool_parsers.base import Call, ToolCallFormat, repeated
from parlour_engine.generation.tool_parsers.schema_reader import SchemaReader, listed_values
from parlour_engine.text.tools import Schema, Tool

_FUNCTION = re.compile(r"<function=([^>\n]{1,200})>")
_PARAMETER = re.compile(r"\s*<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_END = re.compile(r"\s*</function>")
_CLOSER = "\n</parameter>"


class QwenXmlFormat(ToolCallFormat):
    """The text does not say which values are strings, so the schema decides."""

    openers = ("<tool_call>",)

    def expression(self, grammar: Grammar, tools: Sequence[Tool], is_parallel: bool) -> str:
        functions = grammar.either(_function(grammar, tool) for tool in tools)
        opener, closer, space = grammar.syntax("<tool_call>"), grammar.syntax("</tool_call>"), grammar.text("\n")
        return repeated(grammar.rule(f"{opener} {space} {functions} {space} {closer}"), space, is_parallel)

    def parse(self, text: str) -> Iterator[Call]:
        text = self._marks.show(text)
        position = 0
        while function := _FUNCTION.search(text, position):
            reader = SchemaReader(self.tools.get(function[1]) or Tool("unknown"))
            arguments = {}
            position = function.end()
            while parameter := _PARAMETER.match(text, position):
                options = reader.alternatives(reader.root.get("properties", {}).get(parameter[1], True))
                arguments[parameter[1]] = _read_value(parameter[2], options)
                position = parameter.end()
            if not _END.match(text, position):
                raise ValueError("the function is not closed")
            yield function[1], arguments


def _function(grammar: Grammar, tool: Tool) -> str:
    reader = SchemaReader(tool)
    reader.check_covered(reader.root, ("type", "properties", "required", "additionalProperties"))
    parts = [grammar.text(f"<function={tool.name}>\n")]
    for name, schema in reader.root.get("properties", {}).items():
        value = _value(grammar, reader, reader.alternatives(schema))
        parameter = grammar.rule(" ".join([grammar.text(f"<parameter={name}>\n"), value, grammar.text("\n")]))
        parts.append(parameter if name in reader.root.get("required", ()) else f"{parameter}?")
    if len(parts) == 1 and reader.root.get("additionalProperties", True) and not tool.strict:
        parts.append(f'("<parameter=" /[^>\\n]+>\\n/ {grammar.until(_CLOSER)} "\\n")*')
    return " ".join([*parts, grammar.text("</function>")])


def _value(grammar: Grammar, reader: SchemaReader, options: list[Schema]) -> str:
    """A value and its closing tag."""
    if free := [option for option in options if listed_values(option) is None and _may_be_text(option)]:
        reader.check_covered(free[0], ["type"])
        return grammar.until(_CLOSER)
    values = []
    for option in options:
        if (listed := listed_values(option)) is None:
            values.append(grammar.json(reader.standalone(option), is_strict=reader.is_strict))
        else:
            values += [grammar.text(value if isinstance(value, str) else json.dumps(value)) for value in listed]
    return f"{grammar.either(values)} {grammar.text(_CLOSER)}"


def _may_be_text(option: Schema) -> bool:
    return bool(option.get("type", "string") == "string" and not option.keys() & {"properties", "items", "allOf"})


def _read_value(text: str, options: list[Schema]) -> Any:
    if any(text in (listed_values(option) or ()) for option in options):
        return text
    kinds = {str(option.get("type")) for option in options}
    if kinds != {"string"}:
        with suppress(ValueError):
            # The template prints earlier calls' constants as Python does, and the model may follow it.
            value = json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
            names = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object", str: "quoted"}
            kind = names.get(type(value), "null")
            if "string" not in kinds or kind in kinds or (kind == "integer" and "number" in kinds):
                return value
    return text
