"""The log-probabilities of a reply's tokens."""

import numpy as np

from parlour_engine.generation.events import Scored, TokenScore
from parlour_engine.text.tokenizer import Tokenizer


class LogprobsProcessor:
    """Scores by the model's own distribution, before bias, penalties, temperature and constraints."""

    def __init__(self, tokenizer: Tokenizer, alternatives: int) -> None:
        self.logits = np.empty((1, tokenizer.vocabulary_size), np.float32)
        """Each step writes here."""
        self._tokenizer = tokenizer
        self._alternatives = min(alternatives, tokenizer.vocabulary_size - 1)

    def score(self, reply_id: int, token: int) -> Scored:
        """The token that the latest step chose, and the most probable ones."""
        row = self.logits[0] - self.logits.max()
        row -= np.log(np.exp(row).sum(dtype=np.float64))
        likeliest = np.argpartition(-row, self._alternatives)[: self._alternatives] if self._alternatives else ()
        ranked = sorted(map(int, likeliest), key=lambda other: (-row[other], other))
        scores = [
            TokenScore(other, self._tokenizer.token_bytes(other), float(row[other])) for other in (token, *ranked)
        ]
        return Scored(reply_id, scores[0], tuple(scores[1:]))
