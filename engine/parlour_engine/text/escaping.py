"""Keeps role, channel, reasoning and tool markers in a message from being read as markers.

Before a template sees a message, every character that could begin or end a marker is swapped for a stand-in. However
the template then searches, trims or joins the text, the only markers in the result are its own. The stand-ins are
swapped back once those have been cut out. They are lone surrogates, which valid text never holds.
"""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from parlour_engine.errors import EngineError

_SURROGATE = re.compile("[\ud800-\udfff]")
_STAND_INS = range(0xD801, 0xE000)
_BRACKETS = "<>[]"
"""Hidden for every vocabulary, as templates also search for markers that are not tokens."""

_HTML_TAG = re.compile(
    "</?(a|b|i|s|u|em|strong|sub|sup|code|blockquote|h[1-6]|table|caption|thead|tbody|tfoot|tr|th|td"
    "|html|body|div|span|img|ul|ol|li|iframe|footer)>"
)


def replace_lone_surrogates(text: str) -> str:
    """The text with each lone surrogate replaced by U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def is_ordinary_text(spelling: str) -> bool:
    """Whether a user-defined token is only a shorthand: a word, a run of spaces or punctuation, an HTML tag."""
    if spelling.startswith("<|") and spelling.endswith("|>"):
        return False
    letters = sum(map(str.isalnum, spelling))
    return letters in (0, len(spelling.strip(" \u2581"))) or _HTML_TAG.fullmatch(spelling) is not None


class SpecialTokenEscaper:
    """Hides and reveals the markers of one vocabulary."""

    def __init__(self, markers: Collection[str]) -> None:
        # Templates trim white space, so that has to stay as it is.
        cores = [core for marker in markers if (core := marker.strip())]
        self._longest = max(map(len, cores), default=0)
        self._all_markers = "\n".join(cores)
        characters = sorted(character for character in set(self._all_markers + _BRACKETS) if not character.isspace())
        if len(characters) > len(_STAND_INS):
            raise EngineError(
                f"This model's control tokens use more than {len(_STAND_INS):,} different characters. Use another file."
            )
        self._stand_ins = dict(zip(characters, map(chr, _STAND_INS), strict=False))
        self._originals = {stand_in: character for character, stand_in in self._stand_ins.items()}
        self._edges = {*_BRACKETS, *(core[0] for core in cores), *(core[-1] for core in cores)}

    def escape(self, text: str) -> str:
        """The text, such that no marker can begin or end in it."""
        text = replace_lone_surrogates(text)
        for edge in self._edges:
            text = text.replace(edge, self._stand_ins[edge])
        return text

    def escape_message(self, message: Mapping[str, Any]) -> dict[str, Any]:
        """A copy of the message with all its text hidden, that of tool calls included."""
        hidden = {
            key: value if key == "role" else self.escape_nested(value)
            for key, value in message.items()
            if key != "content"
        }
        content = message.get("content")
        hidden["content"] = content if content is None else self._escape_content(content)
        return hidden

    def escape_nested(self, value: object) -> object:
        """A copy of a structure of lists and mappings, with its text hidden."""
        return _map_texts(value, self._escape_field)

    def unescape(self, text: str) -> str:
        """Undo `escape`."""
        return text if text.isascii() else _SURROGATE.sub(lambda match: self._originals.get(match[0], "\ufffd"), text)

    def unescape_nested(self, value: object) -> object:
        """Undo `escape` throughout a structure of lists and mappings."""
        return _map_texts(value, self.unescape)

    def _escape_content(self, text: str) -> str:
        core = text.strip()
        if len(core) < self._longest and core in self._all_markers:
            # It could be the middle of a marker whose two ends the template writes.
            return "".join(self._stand_ins.get(character, character) for character in replace_lone_surrogates(text))
        return self.escape(text)

    def _escape_field(self, text: str) -> str:
        # Templates look up and compare bare names, such as "arguments" and "function".
        if text.isidentifier() and f"\n{text}\n" not in f"\n{self._all_markers}\n":
            return text
        return _EscapedField(self.escape(text), self.escape(repr(text)))


class _EscapedField(str):
    """Hidden text that prints, inside a list or a mapping, as the original would. `repr` escapes stand-ins."""

    _printed: str

    def __new__(cls, text: str, printed: str) -> "_EscapedField":
        field = super().__new__(cls, text)
        field._printed = printed
        return field

    def __repr__(self) -> str:
        return self._printed


def _map_texts(value: object, change: Callable[[str], str]) -> object:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Mapping):
        return {_map_texts(key, change): _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_texts(item, change) for item in value]
    return value
