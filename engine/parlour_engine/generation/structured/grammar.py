"""Writes grammars in llguidance's dialect of Lark."""

import json
from collections.abc import Iterable

from parlour_engine.text.reply_syntax import SpecialTokenSentinels
from parlour_engine.text.tools import Schema

# JSON stays on one line, since a model that may write any amount of white space sometimes never stops.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}
_ANY_TEXT = "/(?s:.*)/"


class Grammar:
    """Collects rules. Each method returns an expression that can stand in another rule."""

    def __init__(self, marks: SpecialTokenSentinels) -> None:
        self._marks = marks
        self._rules: list[str] = []

    def source(self, start: str) -> str:
        """The whole grammar."""
        return "\n".join([f"start: {start}", *self._rules])

    def reserve(self) -> str:
        """The name of a rule that `define` fills in later, for one that refers to itself."""
        self._rules.append("")
        return f"rule_{len(self._rules) - 1}"

    def define(self, name: str, expression: str, options: str = "") -> str:
        """Give a reserved name its meaning."""
        self._rules[int(name.partition("_")[2])] = f"{name}{options}: {expression}"
        return name

    def rule(self, expression: str) -> str:
        """A name for the expression."""
        return self.define(self.reserve(), expression)

    def either(self, expressions: Iterable[str]) -> str:
        """Any one of them."""
        return self.rule(" | ".join(expressions))

    def text(self, text: str) -> str:
        """Exactly this text, in ordinary tokens whatever it spells."""
        return json.dumps(text)

    def one_of_texts(self, texts: Iterable[str]) -> str:
        """Exactly one of these texts. As a single terminal, thousands cost no more than a few."""
        name = self.reserve().upper()
        return self.define(name, " | ".join(map(self.text, texts)))

    def syntax(self, syntax: str) -> str:
        """A piece of the model's syntax, with its markers as tokens where the vocabulary has them."""
        parts = self._marks.split(self._marks.mark(syntax))
        return " ".join(f"<[{part}]>" if isinstance(part, int) else self.text(part) for part in parts)

    def until(self, closer: str) -> str:
        """Any text, and then this piece of syntax."""
        if isinstance(self._marks.split(self._marks.mark(closer))[0], int):
            return f"{_ANY_TEXT} {self.syntax(closer)}"
        return self.define(self.reserve(), f"{_ANY_TEXT} {self.text(closer)}", "[lazy]")

    def regex(self, pattern: str) -> str:
        """Text that matches the whole pattern."""
        from llguidance import regex_to_lark  # slow to import, and a plain chat needs no grammar

        return f"/{regex_to_lark(pattern, '')}/" if pattern else self.text("")

    def json(self, schema: Schema, *, is_strict: bool = True) -> str:
        """JSON that fits the schema. Unless it `is_strict`, keywords that cannot be enforced are passed over."""
        options = _LAYOUT | {"lenient": not is_strict, "coerce_one_of": not is_strict}
        return self.rule(f"%json {json.dumps({**schema, 'x-guidance': options})}")
