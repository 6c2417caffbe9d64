"""The tokens with which Whisper is told what to do, and those that it may not write."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from parlour_engine.families.config import Config
from parlour_engine.text.tokenizer import Tokenizer


class SpeechTokens:
    """The vocabulary is text, `end`, `start`, the languages, and then tasks and times."""

    def __init__(self, config: Config, tokenizer: Tokenizer) -> None:
        def find(*names: str) -> int:
            for name in names:
                if f"<|{name}|>" in tokenizer.markers:
                    return tokenizer.markers[f"<|{name}|>"]
            raise config.metadata.invalid("tokenizer.ggml.tokens", f"a list that has <|{names[0]}|>")

        self.end = find("endoftext")
        self.start = find("startoftranscript")
        self.no_speech = find("nospeech", "nocaptions")
        self._transcribe = find("transcribe")
        self._no_times = find("notimestamps")
        self._is_multilingual = config.flag("multilingual", True)
        listed = range(self.start + 1, find("translate")) if self._is_multilingual else [find("en")]
        self.languages = {tokenizer.spelling(token).strip("<|>"): token for token in listed}
        """By their codes, such as "en"."""
        if not self.languages:
            raise config.metadata.invalid("tokenizer.ggml.tokens", "a list that has the languages")

        never, not_first = (
            config.metadata.integers(config.key(key), []) for key in ("suppress_tokens", "begin_suppress_tokens")
        )
        self.allowed = self._mask(never, config.vocabulary)
        self.allowed_first = self._mask([*never, *not_first], config.vocabulary)

    def task(self, language: str) -> list[int]:
        """What follows `start` to ask for plain text in that language."""
        named = [self.languages[language], self._transcribe] if self._is_multilingual else []
        return [*named, self._no_times]

    def _mask(self, suppressed: Sequence[int], vocabulary: int) -> NDArray[np.int32]:
        """A bit for each token, set for `end` and for text that is not suppressed."""
        tokens = np.arange(vocabulary + -vocabulary % 32)
        return np.packbits((tokens <= self.end) & ~np.isin(tokens, suppressed), bitorder="little").view(np.int32)
