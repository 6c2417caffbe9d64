"""Fits a chat into the context by leaving out its oldest turns."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from parlour_engine.cache.prefix_tree import get_common_prefix_length
from parlour_engine.errors import ContextOverflow, EngineError
from parlour_engine.generation.request import ChatRequest, Message
from parlour_engine.text.chat_template import ChatTemplate, TemplateOptions
from parlour_engine.text.reply_syntax import Opening

MAX_RESERVED_REPLY_TOKENS = 1024
CACHED_MESSAGE_COUNT = 200_000


@dataclass(frozen=True)
class Prompt:
    """The tokens to read, and how many messages after the system prompt were left out."""

    tokens: list[int]
    dropped_messages: int
    turn_start: int
    """How many tokens come before the generation prompt, and so also begin the next turn's prompt."""
    opening: Opening


class PromptTruncator:
    """Each cut means reading the rest again, so a cut frees half the window.

    Where the cuts fall depends only on the messages before them. They stay put as the chat grows and after a
    restart, which keeps the cached prefix valid.
    """

    def __init__(self, template: ChatTemplate, context_length: int) -> None:
        self._template = template
        self._context_length = context_length
        self._sizes: dict[int, int] = {}  # by the hash of a message's text, which is not kept

    def fit(self, messages: Sequence[Message], options: TemplateOptions, request: ChatRequest) -> Prompt:
        """The messages have been checked. Raises ContextOverflow if what must stay leaves no room for a reply."""
        unfinished = messages[-1] if request.continue_last else None
        if unfinished is not None:
            if len(messages) < 2 or unfinished["role"] != "assistant" or unfinished.get("tool_calls"):
                raise EngineError("To be continued, the last message must be the assistant's text, after a question.")
            messages = messages[:-1]
        reserved_reply_tokens = min(
            self._context_length // 4, request.max_tokens or MAX_RESERVED_REPLY_TOKENS, MAX_RESERVED_REPLY_TOKENS
        )
        pinned = next((index for index, message in enumerate(messages) if message["role"] != "system"), 0)
        starts = [pinned, *(index for index in range(pinned + 1, len(messages)) if messages[index]["role"] == "user")]
        last_turn = [*messages[:pinned], *messages[starts[-1] :]]
        starts = starts if request.drop_old_turns else [pinned]
        budget = self._context_length - reserved_reply_tokens
        while True:
            turn = self._first_turn(messages, starts, budget) if len(starts) > 1 else 0
            kept = [*messages[:pinned], *messages[starts[turn] :]]
            tokens, opening = self._template.open_reply(kept, options, unfinished)
            is_last = turn == len(starts) - 1
            if len(tokens) < self._context_length - (0 if is_last else reserved_reply_tokens // 2):
                passing = self._passing_tokens(last_turn, options, unfinished)
                return Prompt(tokens, starts[turn] - pinned, max(len(tokens) - passing, 0), opening)
            if is_last:
                raise ContextOverflow(len(tokens) + 1, self._context_length)
            budget //= 2  # the template adds more than was estimated

    def _passing_tokens(self, last_turn: list[Message], options: TemplateOptions, unfinished: Message | None) -> int:
        """How many tokens at the prompt's end may be gone from the next one. Earlier turns have no say in that."""
        template = self._template
        tokens, _ = template.open_reply(last_turn, options, unfinished)
        shared = get_common_prefix_length(tokens, template.tokens(last_turn, options, add_generation_prompt=False))
        if last_turn[-1]["role"] == "user":
            following = [*last_turn, {"role": "assistant", "content": "a"}, {"role": "user", "content": "a"}]
            with suppress(EngineError):
                shared = min(shared, get_common_prefix_length(tokens, template.tokens(following, options)))
        return len(tokens) - shared

    def _first_turn(self, messages: Sequence[Message], starts: list[int], budget: int) -> int:
        """Replay the chat's growth on estimated sizes."""
        per_prompt, per_message = self._overheads
        before = list(accumulate((self._size_of(message) + per_message for message in messages), initial=0))
        room = budget - per_prompt - before[starts[0]]
        first = 0
        for turn, start in enumerate(starts):
            end = before[start + 1] if turn < len(starts) - 1 else before[-1]
            if end - before[starts[first]] > room:
                while first < turn and end - before[starts[first]] > room // 2:
                    first += 1
        return first

    @cached_property
    def _overheads(self) -> tuple[int, int]:
        """The tokens that the template adds to a prompt, and to each message."""
        sample = [{"role": role, "content": "a"} for role in ("user", "assistant", "user")]
        one, three = (len(self._template.tokens(sample[:count])) - count for count in (1, 3))
        per_message = max(-((one - three) // 2), 1)
        return max(one - per_message, 0), per_message

    def _size_of(self, message: Message) -> int:
        text = message.get("content") or ""
        if hash(text) not in self._sizes:
            if len(self._sizes) >= CACHED_MESSAGE_COUNT:
                self._sizes.clear()
            self._sizes[hash(text)] = len(self._template.tokenizer.encode_plain(text))
        return self._sizes[hash(text)]
