"""One reply while it is being written."""

import secrets
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from parlour_engine import _native
from parlour_engine.backend.batch import SequenceInput
from parlour_engine.cache.prefix_tree import SequenceBlocks
from parlour_engine.generation.events import Event, Finished, FinishReason, Piece, Reasoning, Scored, Summary
from parlour_engine.generation.output_processor import OutputProcessor
from parlour_engine.generation.request import Priority, Request
from parlour_engine.generation.speculative import MAX_DRAFT_TOKENS, NgramProposer, VerificationCostModel
from parlour_engine.generation.truncation import Prompt
from parlour_engine.text.reasoning_parser import Span
from parlour_engine.text.reply_syntax import Section

_SUPPRESSION_BIAS = -1e4


class Reply:
    """Callers use `id`, `dropped_messages` and `cancel`. The rest is the scheduler's."""

    def __init__(
        self,
        number: int,
        request: Request,
        prompt: Prompt,
        output_processor: OutputProcessor,
        context_length: int,
        submitted_at: float,
        suppressed: Iterable[int],
    ) -> None:
        self.id = number
        self.dropped_messages = prompt.dropped_messages
        """How many of the oldest messages after the system prompt the model does not see."""
        self.request = request
        self.tokens = list(prompt.tokens)
        """The prompt, then the reply so far."""
        self.prompt_length = len(prompt.tokens)
        self.turn_start = prompt.turn_start
        """How many of the prompt's tokens also begin the next turn's."""
        self.may_reach_disk = request.priority is Priority.REPLY and not request.private
        self.reused: int | None = None
        self.branch: SequenceBlocks | None = None
        self.saved_pages = 0
        self.reason: FinishReason | None = None
        self.text = output_processor.text

        seed = request.sampling.seed
        self._sampling = replace(
            request.sampling,
            seed=secrets.randbits(64) if seed is None else seed % 2**64,
            penalty_window=min(request.sampling.penalty_window, context_length),
        )
        self._proposer = NgramProposer(prompt.tokens) if request.draft else None
        self._output_processor = output_processor
        self._bias = [(token, float(bias)) for token, bias in request.logit_bias.items()]
        self._bias += [(token, _SUPPRESSION_BIAS) for token in suppressed]
        self._max_length = min(context_length, self.prompt_length + (request.max_tokens or context_length))
        self._flag = _native.CancelFlag()
        self._submitted_at = submitted_at
        self._first_token_at = self._last_token_at = submitted_at
        self._reasoning_seconds = 0.0
        self._reasoning_tokens = 0

    def cancel(self) -> None:
        """Stop the reply, also in the middle of a step. Safe from any thread."""
        self._flag.set()

    def is_cancelled(self) -> bool:
        """Whether `cancel` was called."""
        return self._flag.is_set()

    @property
    def uncomputed_token_count(self) -> int:
        """How many tokens are not in the cache yet. While it decodes, 1."""
        return len(self.tokens) - (self.branch.length if self.branch else 0)

    @property
    def tokens_left(self) -> int:
        """How many more it may write."""
        return self._max_length - len(self.tokens)

    @property
    def may_draft(self) -> bool:
        """Whether the next token may be one that was chosen in the same step as the last."""
        return self._proposer is not None and self.reason is None and not self._output_processor.needs_each_step

    def draft(self, costs: VerificationCostModel) -> list[int]:
        """The tokens worth checking after the last one."""
        if not self._proposer or not self.may_draft:
            return []
        if not self.request.penalise_prompt and len(self.tokens) == self.prompt_length:
            return []  # The run's first token is the prompt's, and the later rows would count it.
        return self._proposer.draft(costs, self.tokens_left - 1)

    def run(self, branch: SequenceBlocks, count: int, draft: Sequence[int]) -> SequenceInput:
        """Compute `count` more tokens. If that is all of them, check the draft too and choose what follows."""
        start = branch.length
        is_choosing = count == self.uncomputed_token_count
        matcher, logprobs_processor = self._output_processor.matcher, self._output_processor.logprobs_processor
        sampling = self._sampling
        first_counted = 0 if self.request.penalise_prompt else self.prompt_length
        if first_counted:
            written = len(self.tokens) - first_counted + len(draft)
            sampling = replace(sampling, penalty_window=min(written, sampling.penalty_window))
        return SequenceInput(
            tokens=[*self.tokens[start : start + count], *draft],
            start=start,
            pages=branch.page_table,
            outputs=1 + len(draft) if is_choosing else 0,
            sampling=sampling,
            history=self.tokens[max(start - sampling.penalty_window, first_counted) : start],
            cancel=self._flag,
            bias=self._bias,
            allowed=matcher.allowed if matcher and is_choosing else None,
            logits=logprobs_processor.logits if logprobs_processor and is_choosing else None,
        )

    def accept(self, token: int) -> list[Event]:
        """Add a token, and return the events that it causes. Sets `reason` if the reply is over."""
        events = self._add(token)
        matcher = (
            self._output_processor.matcher if self._proposer and not self._output_processor.logprobs_processor else None
        )
        # A token that the constraint leaves no choice of needs no step of its own: the next step reads them all.
        for _ in range(MAX_DRAFT_TOKENS):
            if not matcher or self.reason or (forced := matcher.forced_token()) is None:
                break
            events += self._add(forced)
        return events

    def finish(self) -> list[Event]:
        """The last events: the text that was held back, then `Finished`."""
        events = self._events_of(self._output_processor.finish())
        if self._output_processor.tool_calls and self.reason is FinishReason.STOP:
            self.reason = FinishReason.TOOL_CALLS
        return [*events, Finished(self.id, self.summary())]

    def summary(self) -> Summary:
        """The text and its cost. A reply that has not ended counts as cancelled."""
        generated = len(self.tokens) - self.prompt_length
        seconds = self._last_token_at - self._first_token_at
        return Summary(
            text=self.text.text,
            reason=self.reason or FinishReason.CANCELLED,
            prompt_tokens=self.prompt_length,
            reused_tokens=self.reused or 0,
            generated_tokens=generated,
            first_token_seconds=self._first_token_at - self._submitted_at,
            tokens_per_second=(generated - 1) / seconds if seconds > 0 else 0.0,
            reasoning=self.text.text_of(Section.REASONING),
            reasoning_seconds=self._reasoning_seconds,
            reasoning_tokens=self._reasoning_tokens,
            tool_calls=self._output_processor.tool_calls,
        )

    def _add(self, token: int) -> list[Event]:
        now = time.perf_counter()
        if len(self.tokens) == self.prompt_length:
            self._first_token_at = self._last_token_at = now
        if self.text.section is Section.REASONING:
            self._reasoning_seconds += now - self._last_token_at
            self._reasoning_tokens += 1
        self._last_token_at = now
        self.tokens.append(token)
        if self._proposer:
            self._proposer.push(token)
        events = self._events_of(self._output_processor.push(self.id, token))
        if self._output_processor.has_ended:
            self.reason = FinishReason.STOP
        elif self.tokens_left == 0:
            self.reason = FinishReason.LENGTH
        return events

    def _events_of(self, results: list[Span | Scored]) -> list[Event]:
        kinds: dict[Section, type[Reasoning | Piece]] = {Section.REASONING: Reasoning, Section.ANSWER: Piece}
        return [item if isinstance(item, Scored) else kinds[item.section](self.id, item.text) for item in results]
