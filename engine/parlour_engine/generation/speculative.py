"""Prompt-lookup speculative decoding: proposes draft tokens from the context, and chooses how many to verify."""

from bisect import bisect_right
from collections.abc import Sequence

MAX_DRAFT_TOKENS = 15
MATCH_LENGTHS = (1, 2, 3, 4, 6, 9, 14, 24)
INITIAL_PROBABILITIES = (0.12, 0.28, 0.45, 0.6, 0.72, 0.82, 0.9, 0.95)
"""For each match length, how often the token after the match is right, before anything is known of this reply."""
PROBABILITY_RATE = 0.08
COST_RATE = 0.15
DECAY_RATE = 0.004
INITIAL_COSTS = tuple(1 + 0.2 * drafted for drafted in range(MAX_DRAFT_TOKENS + 1))
MIN_GAIN = 1.05


class VerificationCostModel:
    """How long a step of each width takes on this machine, relative to a step of one token."""

    def __init__(self) -> None:
        self._ratios = list(INITIAL_COSTS)
        self._single_seconds = 0.0

    def ratio(self, drafted: int) -> float:
        """The cost of a step that also checks `drafted` tokens."""
        return self._ratios[drafted]

    def record(self, drafted: int, seconds: float) -> None:
        """Learn from a step that decoded one reply and did nothing else."""
        if not self._single_seconds:
            self._single_seconds = seconds / self._ratios[drafted]
        # One stall of the machine must not rule a width out for good.
        surprise = min(max(seconds / (self._single_seconds * self._ratios[drafted]), 0.5), 1.5) - 1
        if drafted:
            self._ratios[drafted] = max(self._ratios[drafted] * (1 + COST_RATE * surprise), 1)
            return
        self._single_seconds *= 1 + COST_RATE * surprise
        # A width that looks too costly is not tried, so only decay can correct an outlier.
        self._ratios = [
            ratio + DECAY_RATE * (first - ratio) for ratio, first in zip(self._ratios, INITIAL_COSTS, strict=True)
        ]


class NgramProposer:
    """Finds the latest earlier position where the text ended as it does now, and offers what followed there."""

    def __init__(self, prompt: Sequence[int]) -> None:
        self._text = "".join(map(chr, prompt))  # a character per token, so that searching runs at the speed of C
        self._probabilities = list(INITIAL_PROBABILITIES)
        self._source = 0  # where the draft continues from
        self._matched = 0

    def push(self, token: int) -> None:
        """Add a token of the reply. The proposal's accuracy is recorded even if it was not verified."""
        character = chr(token)
        is_right = self._matched > 0 and self._text[self._source] == character
        if self._matched:
            level = _level(self._matched)
            self._probabilities[level] += PROBABILITY_RATE * (is_right - self._probabilities[level])
        self._text += character
        self._matched = self._matched + 1 if is_right else 0
        self._source += 1
        for length in MATCH_LENGTHS:
            if length > self._matched:
                found = self._text.rfind(self._text[-length:], 0, -1)
                if found < 0:
                    break
                self._source, self._matched = found + length, length

    def draft(self, costs: VerificationCostModel, maximum: int) -> list[int]:
        """The draft tokens, cut to the length that promises the most tokens a second."""
        candidates = self._text[self._source : self._source + min(maximum, MAX_DRAFT_TOKENS)] if self._matched else ""
        best, best_rate = 0, MIN_GAIN
        probability = expected = 1.0
        for index in range(len(candidates)):
            probability *= self._probabilities[_level(self._matched + index)]
            expected += probability
            if (rate := expected / costs.ratio(index + 1)) > best_rate:
                best, best_rate = index + 1, rate
        return [ord(character) for character in candidates[:best]]


def _level(matched: int) -> int:
    return bisect_right(MATCH_LENGTHS, matched) - 1
