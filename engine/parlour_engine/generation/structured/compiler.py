"""Turns a request's constraint and tools into the guide that enforces them."""

from collections.abc import Sequence
from dataclasses import replace

from parlour_engine.errors import EngineError
from parlour_engine.generation.request import ChatRequest
from parlour_engine.generation.structured.constraints import Choice, Constraint, JsonSchema
from parlour_engine.generation.structured.grammar import Grammar
from parlour_engine.generation.structured.matcher import GrammarMatcher, GrammarVocabulary
from parlour_engine.generation.tool_parsers.base import ToolCallFormat
from parlour_engine.text.chat_template import ChatTemplate
from parlour_engine.text.reply_syntax import FINAL_HEADER, Opening, Section, SpecialTokenSentinels
from parlour_engine.text.tools import Tool


class GrammarCompiler:
    """Serves one loaded model. Making it reads the whole vocabulary, so that waits for the first constraint."""

    def __init__(self, template: ChatTemplate, marks: SpecialTokenSentinels) -> None:
        self._template = template
        self._marks = marks
        self._vocabulary = GrammarVocabulary(template.tokenizer, marks)

    def for_text(self, constraint: Constraint) -> GrammarMatcher:
        """A started guide for a reply that is all answer."""
        grammar = Grammar(self._marks)
        return self._started(grammar, _answer(grammar, constraint))

    def for_chat(self, request: ChatRequest, opening: Opening, calls: ToolCallFormat | None) -> GrammarMatcher:
        """If the answer is free and calls are optional, the guide is for the calls alone, and starts when they do."""
        grammar = Grammar(self._marks)
        syntax = self._template.reasoning_syntax
        bodies = []
        if calls:
            tools = [request.tool_choice] if isinstance(request.tool_choice, Tool) else request.tools
            is_parallel = request.parallel_calls and not isinstance(request.tool_choice, Tool)
            try:
                bodies.append(calls.expression(grammar, self._enforceable(tools), is_parallel))
            except RecursionError:
                raise EngineError("A tool's schema has too long a chain of references. Shorten it.") from None
        if not request.must_call:
            if request.constraint is None:
                return GrammarMatcher(self._vocabulary, grammar.source(bodies[0]))
            header = grammar.syntax(FINAL_HEADER) if syntax.has_headers else ""
            bodies.append(f"{header} {_answer(grammar, request.constraint)}")
        return self._started(grammar, f"{self._reasoning(grammar, opening)} {grammar.either(bodies)}")

    def _reasoning(self, grammar: Grammar, opening: Opening) -> str:
        syntax = self._template.reasoning_syntax
        if not self._template.may_reason(opening):
            return ""
        rest = grammar.until(syntax.closer.strip()) + ("" if syntax.has_headers else " /\\n{1,2}/?")
        is_open = opening.section is Section.REASONING
        return rest if is_open else f"({grammar.syntax(syntax.opener.strip())} {rest})?"

    def _enforceable(self, tools: Sequence[Tool]) -> list[Tool]:
        """A tool that is not strict, and whose schema cannot be compiled, takes any object."""
        checked = []
        for tool in tools:
            grammar = Grammar(self._marks)
            try:
                self._vocabulary.check(grammar.source(grammar.json(tool.arguments_schema(), is_strict=tool.strict)))
            except EngineError as error:
                if tool.strict:
                    raise EngineError(f"{error} (in the tool {tool.name})") from None
                tool = replace(tool, parameters={"additionalProperties": True})
            checked.append(tool)
        return checked

    def _started(self, grammar: Grammar, start: str) -> GrammarMatcher:
        matcher = GrammarMatcher(self._vocabulary, grammar.source(start))
        matcher.start()
        return matcher


def _answer(grammar: Grammar, constraint: Constraint) -> str:
    if isinstance(constraint, JsonSchema):
        return grammar.json(constraint.schema)
    if isinstance(constraint, Choice):
        return grammar.one_of_texts(constraint.options)
    return grammar.regex(constraint.pattern)
