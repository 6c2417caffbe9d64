"""What the engine reports while it writes a reply. `reply_id` is the `id` of the `Reply` concerned."""

from dataclasses import dataclass
from enum import StrEnum

from parlour_engine.errors import EngineError


class FinishReason(StrEnum):
    """Why a reply ended."""

    STOP = "stop"
    LENGTH = "length"
    CANCELLED = "cancelled"
    TOOL_CALLS = "tool_calls"


@dataclass(frozen=True)
class ToolCall:
    """The model asks for a tool to be run. `arguments` is a JSON object, as text."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class TokenScore:
    """A token, its bytes, and the natural logarithm of its probability."""

    token: int
    data: bytes
    logprob: float


@dataclass(frozen=True)
class Summary:
    """A finished reply and what it cost."""

    text: str
    """The answer, without reasoning. Of a continued message, only what is new."""
    reason: FinishReason
    prompt_tokens: int
    reused_tokens: int
    generated_tokens: int
    first_token_seconds: float
    """From the request to the first token, cache reads included."""
    tokens_per_second: float
    """Leaves out the prompt."""
    reasoning: str = ""
    reasoning_seconds: float = 0.0
    reasoning_tokens: int = 0
    """How many of `generated_tokens` the reasoning took."""
    tool_calls: tuple[ToolCall, ...] = ()


@dataclass(frozen=True)
class PromptProgress:
    """`done` of the prompt's `total` tokens are read, reused ones included."""

    reply_id: int
    done: int
    total: int


@dataclass(frozen=True)
class Piece:
    """More of the answer, always whole characters."""

    reply_id: int
    text: str


@dataclass(frozen=True)
class Reasoning:
    """More of the model's reasoning, always whole characters."""

    reply_id: int
    text: str


@dataclass(frozen=True)
class Scored:
    """One token of the answer and the most probable in its place, for a request with `logprobs`."""

    reply_id: int
    chosen: TokenScore
    likeliest: tuple[TokenScore, ...]


@dataclass(frozen=True)
class Finished:
    """The last event of a reply that ended or was cancelled."""

    reply_id: int
    summary: Summary


@dataclass(frozen=True)
class Failed:
    """The last event of a reply that could not be written."""

    reply_id: int
    error: EngineError


Event = PromptProgress | Piece | Reasoning | Scored | Finished | Failed
