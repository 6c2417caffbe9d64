"""The formats whose arguments are JSON: Qwen 2.5 and 3, Llama 3, Mistral, gpt-oss, and the general form."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from parlour_engine.generation.request import Message
from parlour_engine.generation.structured.grammar import Grammar
from parlour_engine.generation.tool_parsers import history
from parlour_engine.generation.tool_parsers.base import Call, ToolCallFormat, repeated
from parlour_engine.text.tools import Schema, Tool

_DECODER = json.JSONDecoder(strict=False)
_INSTRUCTIONS = """You can call these tools:

{tools}

To call a tool, reply with nothing but a line of JSON like this, one line for each call:
{{"name": "the tool's name", "arguments": {{"parameter": "value"}}}}
The result then comes in the next message. If you need no tool, answer as usual."""


class _NamedObjects(ToolCallFormat):
    """Each call is an object with the tool's name and its arguments."""

    _arguments_key = "arguments"
    _optional: Schema = MappingProxyType({})
    """Properties that may come before the name."""

    def parse(self, text: str) -> Iterator[Call]:
        text = self._marks.show(text)
        position = 0
        while (position := text.find("{", position)) >= 0:
            call, position = _DECODER.raw_decode(text, position)
            yield str(call.get("name")), call.get("arguments", call.get("parameters", {}))

    def _object(self, grammar: Grammar, tools: Sequence[Tool]) -> str:
        return grammar.either(grammar.json(self._schema(tool), is_strict=tool.strict) for tool in tools)

    def _schema(self, tool: Tool) -> Schema:
        # With an id of its own, the schema's references still start from its own root.
        arguments = {"$id": f"urn:tool:{tool.name}", **tool.arguments_schema()}
        properties = {"name": {"const": tool.name}, self._arguments_key: arguments}
        closed = {"type": "object", "required": list(properties), "additionalProperties": False}
        return {**closed, "properties": {**self._optional, **properties}}

    def _bare_openers(self) -> list[str]:
        """With the name in it, so that an answer which is JSON of another kind stays an answer."""
        return [f'{{"name":{space}"{name}"' for name in self.tools for space in ("", " ")]


class TaggedFormat(_NamedObjects):
    """Qwen 2.5, Qwen 3, and others that follow Hermes."""

    openers = ("<tool_call>",)

    def expression(self, grammar: Grammar, tools: Sequence[Tool], is_parallel: bool) -> str:
        opener, closer, space = grammar.syntax("<tool_call>"), grammar.syntax("</tool_call>"), grammar.regex("\n")
        call = grammar.rule(f"{opener} {space}? {self._object(grammar, tools)} {space}? {closer}")
        return repeated(call, f"{space}?", is_parallel)


class LlamaFormat(_NamedObjects):
    """Llama 3.1 to 3.3, which make one call in a turn."""

    _arguments_key = "parameters"
    _optional = MappingProxyType({"type": {"const": "function"}})

    def leading_openers(self) -> Sequence[str]:
        return ["<|python_tag|>", '{"type": "function"', '{"type":"function"', *self._bare_openers()]

    def adapt(self, messages: list[Message]) -> list[Message]:
        return history.one_call_a_turn(messages)

    def expression(self, grammar: Grammar, tools: Sequence[Tool], is_parallel: bool) -> str:
        return f"({grammar.syntax('<|python_tag|>')})? {self._object(grammar, tools)}"


class MistralListFormat(_NamedObjects):
    """Mistral's models up to 2024."""

    openers = ("[TOOL_CALLS]",)

    def adapt(self, messages: list[Message]) -> list[Message]:
        return history.with_short_ids(messages)

    def expression(self, grammar: Grammar, tools: Sequence[Tool], is_parallel: bool) -> str:
        calls = repeated(self._object(grammar, tools), grammar.regex(", ?"), is_parallel)
        return f'{grammar.syntax("[TOOL_CALLS]")} / ?\\[/ {calls} "]"'


class GeneralFormat(_NamedObjects):
    """For a template that has no tools, or calls them in a way that is not known."""

    def leading_openers(self) -> Sequence[str]:
        return self._bare_openers()

    def declarations(self) -> Sequence[Mapping[str, Any]]:
        return ()

    def adapt(self, messages: list[Message]) -> list[Message]:
        messages = history.as_plain_text(messages)
        if not self.tools:
            return messages
        listed = (json.dumps(tool.declaration()["function"], ensure_ascii=False) for tool in self.tools.values())
        instructions = _INSTRUCTIONS.format(tools="\n".join(listed))
        if messages[0]["role"] != "system":
            return [{"role": "system", "content": instructions}, *messages]
        return [{"role": "system", "content": f"{messages[0]['content']}\n\n{instructions}"}, *messages[1:]]

    def expression(self, grammar: Grammar, tools: Sequence[Tool], is_parallel: bool) -> str:
        return repeated(self._object(grammar, tools), grammar.text("\n"), is_parallel)


class _HeadedArguments(ToolCallFormat):
    """Each call is a header that names the tool, and then the arguments."""

    _header: tuple[str, str]
    """The syntax before the name, and that before the arguments."""

    def parse(self, text: str) -> Iterator[Call]:
        before, after = map(self._marks.mark, self._header)
        for call in text.split(before)[1:]:
            header, _, body = call.partition(after)
            name = re.match(r"\s*([\w.-]*)", header)
            yield name[1] if name else "", _DECODER.raw_decode(self._marks.show(body).lstrip())[0]


class MistralFormat(_HeadedArguments):
    """Mistral's models since 2025."""

    openers = ("[TOOL_CALLS]",)
    _header = ("[TOOL_CALLS]", "[ARGS]")

    def adapt(self, messages: list[Message]) -> list[Message]:
        return history.with_short_ids(messages)

    def expression(self, grammar: Grammar, tools: Sequence[Tool], is_parallel: bool) -> str:
        between = grammar.rule(f"({grammar.syntax('[CALL_ID]')} /[A-Za-z0-9]{{9}}/)? {grammar.syntax('[ARGS]')}")
        calls = (f"{grammar.text(tool.name)} {between} {_arguments(grammar, tool)}" for tool in tools)
        return repeated(grammar.rule(f"{grammar.syntax('[TOOL_CALLS]')} {grammar.either(calls)}"), "", is_parallel)


class HarmonyFormat(_HeadedArguments):
    """gpt-oss, which makes one call in a turn. The recipient comes before the channel or after it."""

    openers = ("to=functions.",)
    _header = ("to=functions.", "<|message|>")

    def adapt(self, messages: list[Message]) -> list[Message]:
        # Its template takes reasoning or text before a call, and not both.
        return [
            {**message, "content": ""} if message.get("tool_calls") and message.get("reasoning_content") else message
            for message in history.one_call_a_turn(messages)
        ]

    def expression(self, grammar: Grammar, tools: Sequence[Tool], is_parallel: bool) -> str:
        channel = grammar.rule(f"{grammar.syntax('<|channel|>')} /commentary|analysis/")
        kind = grammar.rule(f'" "? ({grammar.syntax("<|constrain|>")})? "json"? {grammar.syntax("<|message|>")}')
        calls = []
        for tool in tools:
            recipient = grammar.rule(f'" "? "to=functions." {grammar.text(tool.name)}')
            calls.append(f"({channel} {recipient} | {recipient} {channel}) {kind} {_arguments(grammar, tool)}")
        return grammar.either(calls)


def _arguments(grammar: Grammar, tool: Tool) -> str:
    return grammar.json(tool.arguments_schema(), is_strict=tool.strict)
