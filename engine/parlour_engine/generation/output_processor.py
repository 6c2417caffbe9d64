"""Makes sense of a reply's tokens as they come: its text, its calls, and what may follow."""

from typing import TYPE_CHECKING

from parlour_engine.generation.events import Scored, ToolCall
from parlour_engine.generation.logprobs import LogprobsProcessor
from parlour_engine.generation.request import ChatRequest, Request
from parlour_engine.generation.tool_parsers.base import ToolCallFormat
from parlour_engine.generation.tool_parsers.registry import parse_calls
from parlour_engine.text.detokenizer import IncrementalDetokenizer
from parlour_engine.text.reasoning_parser import ReasoningParser, Span
from parlour_engine.text.reply_syntax import Section
from parlour_engine.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from parlour_engine.generation.structured.matcher import GrammarMatcher


class OutputProcessor:
    """One reply."""

    def __init__(
        self,
        request: Request,
        tokenizer: Tokenizer,
        parser: ReasoningParser | None,
        matcher: "GrammarMatcher | None",
        calls: ToolCallFormat | None,
    ) -> None:
        self.text = IncrementalDetokenizer(tokenizer, request.stop, parser)
        self.matcher = matcher
        self.logprobs_processor = None if request.logprobs is None else LogprobsProcessor(tokenizer, request.logprobs)
        self.has_ended = False
        """Whether the model, a stop string or the constraint has ended the reply."""
        self.tool_calls: tuple[ToolCall, ...] = ()
        self._calls = calls
        self._max_calls = 1 if isinstance(request, ChatRequest) and not request.parallel_calls else None
        self._end_tokens = tokenizer.end_of_generation
        self._unplaced: list[Scored] = []  # of tokens that may yet turn out to open the reasoning or a call
        self._has_reasoned = False

    @property
    def needs_each_step(self) -> bool:
        """Whether a step can choose only one token, because it needs a mask or its logits are wanted."""
        return self.logprobs_processor is not None or (self.matcher is not None and self.matcher.is_active)

    def push(self, reply_id: int, token: int) -> list[Span | Scored]:
        """Add a token, and return what is now certain."""
        if token in self._end_tokens:
            self.has_ended = True
            return []
        before = self.text.section
        spans = self.text.push(token)
        matcher = self.matcher
        if matcher and matcher.is_active:
            matcher.push(token)
        elif matcher and not matcher.was_started and self.text.section is Section.CALLS:
            matcher.start(self.text.text_of(Section.CALLS))
        self.has_ended = self.text.stopped or (matcher is not None and matcher.is_complete)
        return [*self._scores(reply_id, token, before), *spans]

    def finish(self) -> list[Span | Scored]:
        """Return what was held back, and read the calls."""
        spans = self.text.finish()
        if self._calls and (written := self.text.text_of(Section.CALLS)):
            self.tool_calls = tuple(parse_calls(self._calls, written)[: self._max_calls])
            if self.has_ended and not self.tool_calls:
                spans += self.text.calls_as_answer()
        return [*self._unplaced, *spans]

    def _scores(self, reply_id: int, token: int, before: Section) -> list[Scored]:
        if not self.logprobs_processor:
            return []
        section = self.text.section
        if not {before, section} <= {Section.START, Section.ANSWER}:
            self._has_reasoned = True
            self._unplaced.clear()
            return []
        score = self.logprobs_processor.score(reply_id, token)
        if not (self._has_reasoned and section is Section.START and score.chosen.data.isspace()):
            self._unplaced.append(score)
        if section is Section.START:
            return []
        scores, self._unplaced = self._unplaced, []
        return scores
