"""Turns a server's chunks into the engine's events."""

import time

from parlour.providers.remote.errors import RemoteErrorFactory
from parlour.providers.remote.protocol import Delta, StreamChunk, Usage
from parlour_engine.errors import EngineError
from parlour_engine.generation.events import FinishReason, Piece, Reasoning, Summary
from parlour_engine.text.reasoning_parser import ReasoningParser, Span
from parlour_engine.text.reply_syntax import THINK_TAGS, Opening, Section, SpecialTokenSentinels

REPLY_ID = 0
"""Each remote reply has a callback of its own, so its events need no distinct id."""
MAX_CHARACTERS = 4_000_000
_ERROR_FINISH_REASONS = ("abort", "cancelled", "content_filter", "error")


class StreamParser:
    """Parses one reply. It also extracts reasoning from think tags that a server leaves in the text."""

    def __init__(self) -> None:
        self.reason: FinishReason | None = None
        self._parser = ReasoningParser(THINK_TAGS, SpecialTokenSentinels(), Opening())
        self._texts: dict[Section, list[str]] = {Section.ANSWER: [], Section.REASONING: []}
        self._usage = Usage()
        self._character_count = 0
        self._start_time = self._first_token_time = self._last_token_time = self._last_reasoning_time = time.monotonic()

    def parse_chunk(self, chunk: StreamChunk, error_factory: RemoteErrorFactory) -> list[Piece | Reasoning]:
        """Return the events for `chunk`. A chunk that reports an error raises it."""
        if chunk.error or (chunk.message and not chunk.choices):
            raise error_factory.from_stream_error(chunk.get_message_and_code()[0])
        self._usage = chunk.usage or self._usage
        if not chunk.choices:
            return []
        finish_reason, delta = chunk.choices[0].finish_reason, chunk.choices[0].delta or Delta()
        if finish_reason in _ERROR_FINISH_REASONS:
            raise error_factory.from_stream_error(finish_reason)
        if finish_reason:
            self.reason = FinishReason.LENGTH if finish_reason == "length" else FinishReason.STOP
        reasoning, content = delta.reasoning_content or delta.reasoning or "", delta.content or delta.refusal or ""
        if reasoning or content:
            self._last_token_time = time.monotonic()
            self._first_token_time = self._first_token_time if self._character_count else self._last_token_time
            self._character_count += len(reasoning) + len(content)
        if self._character_count > MAX_CHARACTERS:
            raise EngineError(f"The reply from {error_factory.host} was stopped at {MAX_CHARACTERS:,} characters.")
        return self._build_events([Span(Section.REASONING, reasoning), *self._parser.feed(content)])

    def finish(self) -> list[Piece | Reasoning]:
        """Return the text that was buffered because it might have begun a tag."""
        return self._build_events(self._parser.finish())

    def build_summary(self, reason: FinishReason) -> Summary:
        """Times are measured by the client. Token counts are the server's, or 0 if it sent none."""
        usage, seconds = self._usage, self._last_token_time - self._first_token_time
        tokens = usage.completion_tokens or 0
        return Summary(
            text="".join(self._texts[Section.ANSWER]),
            reason=reason,
            prompt_tokens=usage.prompt_tokens or 0,
            reused_tokens=(usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens) or 0,
            generated_tokens=tokens,
            first_token_seconds=self._first_token_time - self._start_time,
            tokens_per_second=max(tokens - 1, 0) / seconds if seconds > 0 else 0.0,
            reasoning="".join(self._texts[Section.REASONING]),
            reasoning_seconds=max(self._last_reasoning_time - self._first_token_time, 0.0),
        )

    def _build_events(self, spans: list[Span]) -> list[Piece | Reasoning]:
        events: list[Piece | Reasoning] = []
        for section, text in spans:
            if not self._texts[section] and self._texts[Section.REASONING]:
                text = text.lstrip()  # the line breaks after the reasoning
            if text:
                self._texts[section].append(text)
                events.append((Reasoning if section is Section.REASONING else Piece)(REPLY_ID, text))
                self._last_reasoning_time = (
                    self._last_token_time if section is Section.REASONING else self._last_reasoning_time
                )
        return events
