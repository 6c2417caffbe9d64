"""Turns a reply's tokens into text as they arrive: in whole characters, by section, and up to a stop string."""

import codecs
from collections.abc import Sequence

from parlour_engine.errors import EngineError
from parlour_engine.text.delimiters import split_at_first
from parlour_engine.text.reasoning_parser import ReasoningParser, Span
from parlour_engine.text.reply_syntax import Section, SpecialTokenSentinels
from parlour_engine.text.tokenizer import Tokenizer

MAX_STOP_STRINGS = 256
MAX_STOP_CHARACTERS = 4096


class IncrementalDetokenizer:
    """One reply. The text is the same however it was divided into tokens; bytes that are not UTF-8 are dropped."""

    def __init__(self, tokenizer: Tokenizer, stop: Sequence[str] = (), parser: ReasoningParser | None = None) -> None:
        """Stop strings apply to the answer. With no parser, the whole reply is the answer."""
        stops = [stop] if isinstance(stop, str) else list(stop)
        if len(stops) > MAX_STOP_STRINGS or not all(
            isinstance(text, str) and len(text) <= MAX_STOP_CHARACTERS for text in stops
        ):
            raise EngineError(
                f"stop must be at most {MAX_STOP_STRINGS} texts of up to {MAX_STOP_CHARACTERS:,} characters."
            )
        self.stopped = False
        """Whether a stop string has appeared."""
        self._marks = SpecialTokenSentinels(tokenizer)
        self._tokenizer = tokenizer
        self._parser = parser
        self._stops = [text for text in stops if text]
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
        self._held = ""
        self._texts: dict[Section, list[str]] = {Section.REASONING: [], Section.ANSWER: [], Section.CALLS: []}

    @property
    def section(self) -> Section:
        """Where the reply is now."""
        return self._parser.section if self._parser else Section.ANSWER

    @property
    def text(self) -> str:
        """The answer so far."""
        return self.text_of(Section.ANSWER)

    def text_of(self, section: Section) -> str:
        """The reasoning or the answer so far, or the calls with their marks."""
        return "".join(self._texts[section])

    def push(self, token_id: int) -> list[Span]:
        """Add a token, and return the reasoning and answer that are now certain."""
        if self.stopped:
            return []
        text = self._marks.by_token.get(token_id)
        if text:
            self._decoder.reset()
        else:
            text = self._decoder.decode(self._tokenizer.token_bytes(token_id))
        return self._release(self._parser.feed(text) if self._parser else [Span(Section.ANSWER, text)])

    def finish(self) -> list[Span]:
        """End the reply: return the text that was held back, and drop an incomplete character."""
        return self._release_all(self._parser.finish() if self._parser else [])

    def calls_as_answer(self) -> list[Span]:
        """After `finish`: what looked like calls is none, so it is more of the answer."""
        return self._release_all([Span(Section.ANSWER, self.text_of(Section.CALLS))])

    def _release_all(self, spans: list[Span]) -> list[Span]:
        released = self._release(spans)
        held, self._held = self._held, ""
        if held and not self.stopped:
            self._texts[Section.ANSWER].append(held)
            released.append(Span(Section.ANSWER, held))
        return released

    def _release(self, spans: list[Span]) -> list[Span]:
        released = []
        for section, marked in spans:
            if self.stopped:
                break
            text = marked if section is Section.CALLS else self._marks.show(marked)
            if section is Section.ANSWER:
                text, stop, self._held = split_at_first(self._held + text, self._stops)
                self.stopped = stop is not None
            self._texts[section].append(text)
            if text and section is not Section.CALLS:
                released.append(Span(section, text))
        return released
