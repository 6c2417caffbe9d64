"""Finds the tokens that are cut out of a text whole, before any merging."""

from collections.abc import Mapping

BLANK = "\ud800"
"""A lone surrogate, which no token holds."""

_PREFIX_CHARACTERS = 4


class SpecialTokens:
    """A set of tokens to look for. Where two overlap the longer wins, as in llama.cpp."""

    def __init__(self, ids: Mapping[str, int]) -> None:
        self.ids = ids
        # Thousands of reserved tokens share a few prefixes, so one search rules out most of them.
        self._by_prefix: dict[str, list[str]] = {}
        for spelling in ids:
            self._by_prefix.setdefault(spelling[:_PREFIX_CHARACTERS], []).append(spelling)

    def split(self, text: str) -> list[str | int]:
        """The ids of the tokens found and the text between them, in order. No text is empty."""
        parts: list[str | int] = []
        position = 0
        for start, spelling in sorted(self._find(text)):
            if start > position:
                parts.append(text[position:start])
            parts.append(self.ids[spelling])
            position = start + len(spelling)
        if position < len(text):
            parts.append(text[position:])
        return parts

    def _find(self, text: str) -> list[tuple[int, str]]:
        candidates = [spelling for prefix, group in self._by_prefix.items() if prefix in text for spelling in group]
        found = []
        for spelling in sorted(candidates, key=lambda spelling: len(spelling.encode()), reverse=True):
            start = text.find(spelling)
            if start < 0:
                continue
            while start >= 0:
                found.append((start, spelling))
                start = text.find(spelling, start + len(spelling))
            text = text.replace(spelling, BLANK * len(spelling))
        return found
