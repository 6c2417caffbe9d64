"""Checks a request of any kind, and makes the reply that the scheduler then writes."""

import itertools
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from parlour_engine.errors import ContextOverflow, EngineError, check_range
from parlour_engine.generation.output_processor import OutputProcessor
from parlour_engine.generation.reply import Reply
from parlour_engine.generation.request import ChatRequest, CompletionRequest, Request
from parlour_engine.generation.tool_parsers import history
from parlour_engine.generation.tool_parsers.registry import detect_call_format
from parlour_engine.generation.truncation import Prompt, PromptTruncator
from parlour_engine.text.chat_template import ChatTemplate, TemplateOptions, check_messages
from parlour_engine.text.reasoning_parser import ReasoningParser
from parlour_engine.text.reply_syntax import Opening, Section, SpecialTokenSentinels

if TYPE_CHECKING:
    from parlour_engine.generation.structured.compiler import GrammarCompiler


class InputProcessor:
    """Serves one loaded model."""

    def __init__(self, template: ChatTemplate, context_length: int) -> None:
        self._template = template
        self._tokenizer = template.tokenizer
        self._context_length = context_length
        self._window = PromptTruncator(template, context_length)
        self._marks = SpecialTokenSentinels(template.tokenizer)
        self._ids = itertools.count(1)

    def make(self, request: Request) -> Reply:
        """Raises an EngineError for a request that cannot be met."""
        submitted_at = time.perf_counter()
        if isinstance(request, ChatRequest):
            prompt, output_processor = self._prepare_chat(request)
        elif isinstance(request, CompletionRequest):
            prompt = self._raw_prompt(request.prompt)
            matcher = self._guides.for_text(request.constraint) if request.constraint else None
            output_processor = OutputProcessor(request, self._tokenizer, None, matcher, None)
        else:
            raise EngineError(f"A request must be a ChatRequest or a CompletionRequest, not {type(request).__name__}.")
        if not prompt.tokens:
            raise EngineError("The request makes an empty prompt, so the model has nothing to go on from.")
        self._check_tokens(request.logit_bias)
        return Reply(
            next(self._ids),
            request,
            prompt,
            output_processor,
            self._context_length,
            submitted_at,
            self._tokenizer.suppressed,
        )

    @cached_property
    def _guides(self) -> "GrammarCompiler":
        from parlour_engine.generation.structured.compiler import GrammarCompiler  # llguidance is slow to import

        return GrammarCompiler(self._template, self._marks)

    def _prepare_chat(self, request: ChatRequest) -> tuple[Prompt, OutputProcessor]:
        messages = request.messages
        check_messages(messages)
        tools = () if request.tool_choice == "none" else request.tools
        options = TemplateOptions(request.thinking, request.reasoning_effort)
        calls = None
        if tools or history.has_calls(messages):
            calls = detect_call_format(self._template)(tools, self._marks)
            messages = calls.adapt(history.normalised(messages))
            options = replace(options, tools=calls.declarations())
        prompt = self._window.fit(messages, options, request)
        calls = calls if tools else None
        openers = (calls.openers, calls.leading_openers()) if calls else ((), ())
        parser = ReasoningParser(self._template.reasoning_syntax, self._marks, prompt.opening, *openers)
        matcher = self._guides.for_chat(request, prompt.opening, calls) if calls or request.constraint else None
        # What a constraint allows is the answer, even if it looks like the start of reasoning.
        is_all_answer = request.constraint and not calls and not self._template.may_reason(prompt.opening)
        return prompt, OutputProcessor(request, self._tokenizer, None if is_all_answer else parser, matcher, calls)

    def _check_tokens(self, tokens: Iterable[object]) -> None:
        for token in tokens:
            check_range("A token id", token, 0, self._tokenizer.vocabulary_size - 1)

    def _raw_prompt(self, prompt: str | Sequence[int]) -> Prompt:
        tokenizer = self._tokenizer
        tokens: list[Any]
        if isinstance(prompt, str):
            tokens = tokenizer.begin(tokenizer.encode(prompt, parse_special=True))
        elif isinstance(prompt, Sequence):
            tokens = list(prompt)
        else:
            raise EngineError(f"A prompt must be text or a list of token ids, not {type(prompt).__name__}.")
        if len(tokens) >= self._context_length:
            raise ContextOverflow(len(tokens) + 1, self._context_length)
        self._check_tokens(tokens)
        return Prompt(tokens, 0, max(len(tokens) - 1, 0), Opening(Section.ANSWER))
