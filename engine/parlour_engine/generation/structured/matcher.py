"""Holds a reply to a grammar, by saying before each token which ones may come."""

import re

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper
from llguidance.numpy import allocate_token_bitmask, fill_next_token_bitmask
from numpy.typing import NDArray

from parlour_engine.errors import EngineError
from parlour_engine.text.reply_syntax import SpecialTokenSentinels
from parlour_engine.text.tokenizer import Tokenizer

_LIMITS = LLParserLimits(max_items_in_row=10_000, verbose_errors=False)
_LEAD = "\x02"
"""Takes the space that some tokenizers put first, and merges with nothing."""
_MAX_ERROR_CHARACTERS = 300


class GrammarVocabulary:
    """A tokenizer as llguidance needs it. Its attributes are the ones that the library reads."""

    def __init__(self, tokenizer: Tokenizer, marks: SpecialTokenSentinels) -> None:
        self._tokenizer = tokenizer
        self._marks = marks
        self.size = tokenizer.vocabulary_size
        self.tokens = list(map(tokenizer.token_bytes, range(self.size)))
        ends = sorted(tokenizer.end_of_generation) or [self.size]
        self.tokens += [b""] * (ends[-1] == self.size)  # The library insists on an end token.
        unwritten = {token for token, data in enumerate(self.tokens) if not data}
        self.special_token_ids = sorted({*tokenizer.markers.values(), *ends, *unwritten})
        for token in self.special_token_ids:
            self.tokens[token] = f"<[{token}]>".encode()
        self.eos_token_id, self.bos_token_id = ends[0], None
        self._bytes = {data[0]: token for token, data in enumerate(self.tokens) if len(data) == 1}
        self.library = LLTokenizer(TokenizerWrapper(self), eos_token=ends)

    def __call__(self, data: bytes) -> list[int]:
        """Tokens that spell exactly these bytes, as the tokenizer would where it can."""
        ids = self._tokenizer.encode_plain(_LEAD + data.decode())
        first, length = len(ids), 0
        while first and length < len(data):
            first -= 1
            length += len(self.tokens[ids[first]])
        if b"".join(self.tokens[token] for token in ids[first:]) == data:
            return ids[first:]
        return [self._bytes[byte] for byte in data if byte in self._bytes]

    def encode_marked(self, text: str) -> list[int]:
        """The tokens of text in which marks stand for structural tokens."""
        parts = self._marks.split(text)
        return [token for part in parts for token in ([part] if isinstance(part, int) else self(part.encode()))]

    def check(self, grammar: str) -> None:
        """Raise an EngineError if the grammar does not compile."""
        is_error, messages = LLMatcher.validate_grammar_with_warnings(grammar, limits=_LIMITS)
        if is_error:
            raise _unenforceable(messages[0])


class GrammarMatcher:
    """One reply's place in its grammar. Until it is started, it allows anything."""

    def __init__(self, vocabulary: GrammarVocabulary, grammar: str) -> None:
        """Raises an EngineError if the grammar cannot be enforced."""
        self._vocabulary = vocabulary
        self._matcher = LLMatcher(vocabulary.library, grammar, log_level=0, limits=_LIMITS)
        self._mask = allocate_token_bitmask(1, len(vocabulary.tokens))
        self._fill_mask()
        self.was_started = False
        self.is_active = False

    @property
    def allowed(self) -> NDArray[np.int32] | None:
        """A bit for each token that may come next."""
        return self._mask[0, : -(-self._vocabulary.size // 32)] if self.is_active else None

    @property
    def is_complete(self) -> bool:
        """Whether the grammar is satisfied, and nothing more can follow."""
        return self.is_active and self._matcher.is_stopped()

    def forced_token(self) -> int | None:
        """The next token, if there is no choice."""
        words = np.flatnonzero(self._mask[0])
        if not self.is_active or len(words) != 1:
            return None
        bits = int(self._mask[0, words[0]]) & 0xFFFF_FFFF
        return int(words[0]) * 32 + bits.bit_length() - 1 if bits.bit_count() == 1 else None

    def start(self, written: str = "") -> None:
        """Take effect after this marked text, unless that has strayed from the grammar already."""
        self.was_started = True
        tokens = self._vocabulary.encode_marked(written) if written else []
        if self._matcher.try_consume_tokens(tokens) == len(tokens):
            self.is_active = True
            self._fill_mask()

    def push(self, token: int) -> None:
        """Go past a token that was allowed."""
        self._matcher.consume_token(token)
        self._fill_mask()

    def _fill_mask(self) -> None:
        fill_next_token_bitmask(self._matcher, self._mask)
        if self._matcher.is_error():
            raise _unenforceable(self._matcher.get_error())


def _unenforceable(message: str) -> EngineError:
    # The library's message goes on to quote the grammar, which the caller never saw.
    message = re.sub(r"(?s)^at \d+\(\d+\): |<(backtrace|non-verbose/)>.*", "", message)
    lines = message.replace("NoExtensionBias", "no text can satisfy it").splitlines()
    cause = " ".join(line.strip() for line in lines if not re.match(r"\s*(\d* \||\^)", line))
    return EngineError(f"The schema or pattern cannot be enforced: {cause[:_MAX_ERROR_CHARACTERS]}")
