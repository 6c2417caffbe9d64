"""How each family of models marks its reasoning within a reply."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from parlour_engine.text.tokenizer import Tokenizer

_STRUCTURAL = (
    *("<think>", "</think>", "[THINK]", "[/THINK]", "<|channel>", "<channel|>"),
    *("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"),
    *("<tool_call>", "</tool_call>", "<|python_tag|>", "[TOOL_CALLS]", "[ARGS]", "[CALL_ID]"),
    *("<|tool_call>", "<tool_call|>", '<|"|>'),
)
_FIRST_MARK = 0xDC00
_MARK = re.compile("([\udc00-\udfff])")


class Section(Enum):
    """The parts of a reply."""

    START = auto()
    """Nothing but white space so far, so any part may follow."""
    REASONING = auto()
    ANSWER = auto()
    HEADER = auto()
    """gpt-oss names the channel and the recipient before each part."""
    CALLS = auto()


@dataclass(frozen=True)
class Opening:
    """Where the prompt leaves the reply."""

    section: Section = Section.START
    is_past_reasoning: bool = False
    is_continued: bool = False
    """The section has text already, so white space at the start of the reply belongs to it."""


@dataclass(frozen=True)
class ReasoningSyntax:
    """The text around reasoning. The white space is what the model was trained on, and is optional when parsing."""

    opener: str
    closer: str
    has_headers: bool = False

    def opening_after(self, prompt: str) -> Opening:
        """Whether the end of the prompt has opened the reasoning, or opened and closed it."""
        end = prompt[-256:].rstrip()
        if end.endswith(self.opener.strip()):
            return Opening(Section.REASONING)
        # With headers, the user's turn ends just as reasoning does.
        return Opening(is_past_reasoning=end.endswith(self.closer.strip()) and not self.has_headers)

    def resume(self, opening: Opening, reasoning: str, answer: str) -> tuple[str, Opening]:
        """What the model would have written after a prompt with that opening, and where that leaves it."""
        text = ""
        is_reasoning = opening.section is Section.REASONING
        if reasoning and not opening.is_past_reasoning:
            text = reasoning if is_reasoning else self.opener + reasoning
            is_reasoning = True
        if not answer:
            return text, Opening(Section.REASONING, is_continued=True) if text else opening
        text += (self.closer if is_reasoning else "") + (FINAL_HEADER if self.has_headers else "")
        return text + answer, Opening(Section.ANSWER, is_past_reasoning=True, is_continued=True)


THINK_TAGS = ReasoningSyntax("<think>\n", "\n</think>\n\n")
MISTRAL_THINK = ReasoningSyntax("[THINK]", "[/THINK]")
GEMMA_CHANNEL = ReasoningSyntax("<|channel>thought\n", "<channel|>")
HARMONY = ReasoningSyntax("<|channel|>analysis<|message|>", "<|end|><|start|>assistant", has_headers=True)
FINAL_HEADER = "<|channel|>final<|message|>"


def reasoning_syntax(template_source: str) -> ReasoningSyntax:
    """The syntax that a template speaks of. Many that say nothing belong to models that write think tags."""
    for sign, syntax in (("<|channel|>", HARMONY), ("<channel|>", GEMMA_CHANNEL), ("[THINK]", MISTRAL_THINK)):
        if sign in template_source:
            return syntax
    return THINK_TAGS


class SpecialTokenSentinels:
    """Stands one lone surrogate for each structural token, so that a parser can tell it from text spelled alike.

    A marker that is no token of the vocabulary stays as its spelling.
    """

    def __init__(self, tokenizer: Tokenizer | None = None) -> None:
        markers = tokenizer.markers if tokenizer else {}
        present = [spelling for spelling in _STRUCTURAL if spelling in markers]
        self._by_spelling = {spelling: chr(_FIRST_MARK + index) for index, spelling in enumerate(present)}
        self.by_token = {markers[spelling]: mark for spelling, mark in self._by_spelling.items()}
        self._tokens = {mark: token for token, mark in self.by_token.items()}
        self._shown = {
            ord(mark): tokenizer.token_bytes(token).decode() for token, mark in self.by_token.items() if tokenizer
        }

    def mark(self, syntax: str) -> str:
        """A piece of syntax as it looks when the model writes it."""
        for spelling, mark in self._by_spelling.items():
            syntax = syntax.replace(spelling, mark)
        return syntax

    def split(self, text: str) -> list[str | int]:
        """The ids of the marks in a text, and the text between them."""
        return [self._tokens.get(part, part) for part in _MARK.split(text) if part]

    def show(self, text: str) -> str:
        """Marked text as a reader sees it: user-defined tokens spelled out, and control tokens hidden."""
        return text if text.isascii() else text.translate(self._shown)
