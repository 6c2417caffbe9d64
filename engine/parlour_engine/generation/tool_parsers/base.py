"""What the formats of tool calls have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from parlour_engine.generation.request import Message
from parlour_engine.generation.structured.grammar import Grammar
from parlour_engine.text.reply_syntax import SpecialTokenSentinels
from parlour_engine.text.tools import Tool

Call = tuple[str, Any]
"""A tool's name and its arguments."""


class ToolCallFormat(ABC):
    """One family's way of calling the given tools."""

    openers: Sequence[str] = ()
    """What begins the calls, anywhere in an answer."""

    def __init__(self, tools: Sequence[Tool], marks: SpecialTokenSentinels) -> None:
        self.tools: Mapping[str, Tool] = {tool.name: tool for tool in tools}
        self._marks = marks

    def leading_openers(self) -> Sequence[str]:
        """What begins the calls if it comes before any answer."""
        return ()

    def declarations(self) -> Sequence[Mapping[str, Any]]:
        """The template's `tools`."""
        return [tool.declaration() for tool in self.tools.values()]

    def adapt(self, messages: list[Message]) -> list[Message]:
        """The chat, with its calls and their results in a shape that the template takes."""
        return messages

    @abstractmethod
    def expression(self, grammar: Grammar, tools: Sequence[Tool], is_parallel: bool) -> str:
        """A call to one of `tools` or, if `is_parallel` and the format can, several."""

    @abstractmethod
    def parse(self, text: str) -> Iterator[Call]:
        """The calls in marked text that begins with an opener. Raises ValueError where it is malformed or cut off."""


def repeated(call: str, separator: str, is_parallel: bool) -> str:
    """The expression for one call, or for one or more."""
    return f"{call} ({separator} {call})*" if is_parallel else call
