"""Divides a reply into reasoning, answer and tool calls as it streams. How it is cut into pieces changes nothing."""

from collections.abc import Sequence
from typing import NamedTuple

from parlour_engine.text.delimiters import split_at_first
from parlour_engine.text.reply_syntax import Opening, ReasoningSyntax, Section, SpecialTokenSentinels


class Span(NamedTuple):
    """More text of one section."""

    section: Section
    text: str


class ReasoningParser:
    """Reads text in which `SpecialTokenSentinels` stand for structural tokens.

    Reasoning opens only at the start of a reply, so a tag in the middle of an answer is text. Reasoning loses the
    white space around it. Calls run from their opener, which they keep, to the end of the reply.
    """

    def __init__(
        self,
        syntax: ReasoningSyntax,
        marks: SpecialTokenSentinels,
        opening: Opening,
        call_openers: Sequence[str] = (),
        leading_call_openers: Sequence[str] = (),
    ) -> None:
        """`leading_call_openers` count only before any answer."""
        self.section = opening.section
        calls = {marks.mark(opener): Section.CALLS for opener in call_openers}
        self._leading = {marks.mark(opener): Section.CALLS for opener in leading_call_openers}
        self._exits: dict[Section, dict[str, Section]] = {Section.ANSWER: calls, Section.CALLS: {}}
        self._speaker = marks.mark("<|start|>assistant")
        if syntax.has_headers:
            to_header = {marks.mark(text): Section.HEADER for text in ("<|end|>", "<|start|>", "<|channel|>")}
            self._leading |= to_header | {"to=": Section.HEADER}
            self._exits |= {Section.REASONING: to_header, Section.ANSWER: to_header}
            self._exits[Section.HEADER] = {marks.mark("<|message|>"): Section.ANSWER}
        else:
            self._leading[marks.mark(syntax.opener.strip())] = Section.REASONING
            self._exits[Section.REASONING] = {marks.mark(syntax.closer.strip()): Section.START}
        self._takes_calls = bool(call_openers or leading_call_openers)
        self._trims_answer = opening.is_past_reasoning
        self._is_fresh = not opening.is_continued
        self._has_text: set[Section] = set()
        self._unread = ""
        self._header: list[str] = []
        self._spaces: list[str] = []  # shown only if more of the same section follows
        self._spans: list[Span] = []

    def feed(self, text: str) -> list[Span]:
        """Add text, and return what is now settled."""
        self._unread += text
        while self._unread and (self._read_start() if self.section is Section.START else self._read_section()):
            pass
        return self._take_spans()

    def finish(self) -> list[Span]:
        """End the reply, and return what was held back."""
        if self.section is Section.START:
            self.section = Section.ANSWER
        self._emit(self._unread)
        self._unread = ""
        if self.section is Section.ANSWER and any(self._spaces):
            self._spans.append(Span(Section.ANSWER, "".join(self._spaces)))
        self._spaces.clear()
        return self._take_spans()

    def _read_start(self) -> bool:
        text = self._unread.lstrip()
        if not self._trims_answer:
            self._spaces.append(self._unread[: len(self._unread) - len(text)])
        self._unread = text
        for opener, section in self._leading.items():
            if text.startswith(opener):
                self._unread = text[len(opener) :]
                self._enter(section, opener)
                return True
        if any(opener.startswith(text) for opener in self._leading):
            return False
        self.section = Section.ANSWER
        return True

    def _read_section(self) -> bool:
        exits = self._exits[self.section]
        text, delimiter, self._unread = split_at_first(self._unread, exits)
        self._emit(text)
        if delimiter is None:
            return False
        if self.section is not Section.HEADER:
            self._enter(exits[delimiter], delimiter)
            return True
        header = "".join(self._header).rpartition(self._speaker)[2]
        if "to=" in header:
            # A call that nobody offered, such as to the model's built-in browser, is part of its deliberation.
            self._enter(Section.CALLS if self._takes_calls else Section.REASONING, header + delimiter)
        else:
            self._enter(Section.REASONING if "analysis" in header else Section.ANSWER, delimiter)
        return True

    def _enter(self, section: Section, opener: str) -> None:
        self.section = section
        self._trims_answer = self._is_fresh = True
        self._spaces = ["\n\n"] if section in self._has_text else []
        self._header = [opener]
        if section is Section.CALLS:
            self._emit(opener)

    def _emit(self, text: str) -> None:
        section = self.section
        if section is Section.HEADER:
            self._header.append(text)
            return
        if self._is_fresh and (section is Section.REASONING or (section is Section.ANSWER and self._trims_answer)):
            text = text.lstrip()
        holds_spaces = section is Section.REASONING or (section is Section.ANSWER and self._takes_calls)
        shown = text.rstrip() if holds_spaces else text
        if shown:
            self._spans.append(Span(section, "".join(self._spaces) + shown))
            self._spaces.clear()
            self._has_text.add(section)
            self._is_fresh = False
        if len(shown) < len(text):
            self._spaces.append(text[len(shown) :])

    def _take_spans(self) -> list[Span]:
        spans, self._spans = self._spans, []
        return spans
