"""What a caller asks of the engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from typing import Any, Literal

from parlour_engine.errors import EngineError, check_range
from parlour_engine.generation.structured.constraints import Constraint
from parlour_engine.options import MAX_COUNT, Sampling
from parlour_engine.text.tools import Tool, check_schema_sizes

Message = Mapping[str, Any]
"""A chat message as templates expect it: at least `role` and `content`."""


MAX_TOP_LOGPROBS = 20
MAX_TOOLS = 512
TOOL_ALLOWANCE = 4
"""All the tools of a request may be this many times as large as one schema."""
MAX_BIAS = 100.0


class Priority(IntEnum):
    """Background work runs only while no reply is being written."""

    REPLY = 0
    BACKGROUND = 1


@dataclass(frozen=True)
class Request:
    """What every kind of request has."""

    sampling: Sampling = field(default_factory=Sampling)
    max_tokens: int | None = None
    """None writes until the model ends its turn or the context is full."""
    stop: Sequence[str] = ()
    draft: bool = True
    """Check draft tokens several at a time. The reply is the same either way."""
    priority: Priority = Priority.REPLY
    owner: str | None = None
    """The chat whose deletion removes the cached pages. Pages with no owner expire after seven days."""
    private: bool = False
    """Its pages never reach the disk cache."""
    cache_scope: str = ""
    """Only requests of one scope share pages. Reuse shows in the time taken, which would let one guess at another."""
    constraint: Constraint | None = None
    """The form of the answer. It holds in full only if the reply ends of itself."""
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    """What to add to the logits of these tokens."""
    logprobs: int | None = None
    """Asks for a `Scored` event for each token of the answer, with this many of the most probable tokens."""
    penalise_prompt: bool = True
    """Whether the penalties also count tokens of the prompt."""

    def __post_init__(self) -> None:
        if self.max_tokens is not None:
            check_range("max_tokens", self.max_tokens, 1, MAX_COUNT)
        if not isinstance(self.stop, Sequence):
            raise EngineError(f"stop must be a list of texts, not {self.stop!r}.")
        if not isinstance(self.constraint, Constraint | None):
            raise EngineError("constraint must be a JsonSchema, a Regex or a Choice.")
        if self.logprobs is not None:
            check_range("logprobs", self.logprobs, 0, MAX_TOP_LOGPROBS)
        if not isinstance(self.logit_bias, Mapping):
            raise EngineError("logit_bias must map token ids to numbers.")
        for bias in self.logit_bias.values():
            check_range("A logit bias", bias, -MAX_BIAS, MAX_BIAS)


@dataclass(frozen=True)
class _Chat:
    messages: Sequence[Message]


@dataclass(frozen=True)
class _Text:
    prompt: str | Sequence[int]


@dataclass(frozen=True)
class ChatRequest(Request, _Chat):
    """The assistant's next message. The fields are `messages`, those of `Request`, and these."""

    thinking: bool | None = None
    """Sets the template's switch for reasoning, if it has one. None leaves it at its default."""
    continue_last: bool = False
    """The last message is the assistant's and unfinished, and the reply goes on from its end."""
    reasoning_effort: Literal["low", "medium", "high"] | None = None
    """For a template that has levels of reasoning."""
    drop_old_turns: bool = True
    """If not, a chat that does not fit the context whole raises ContextOverflow."""
    tools: Sequence[Tool] = ()
    tool_choice: Literal["auto", "none", "required"] | Tool = "auto"
    """Whether the model may call tools, may not, has to, or has to call this one once."""
    parallel_calls: bool = True
    """Whether one reply may make several calls."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reasoning_effort not in ("low", "medium", "high", None):
            raise EngineError(f"reasoning_effort must be low, medium or high, not {self.reasoning_effort!r}.")
        if not isinstance(self.tools, Sequence) or not all(isinstance(tool, Tool) for tool in self.tools):
            raise EngineError("tools must be a list of Tool.")
        if not len({tool.name for tool in self.tools}) == len(self.tools) <= MAX_TOOLS:
            raise EngineError(f"There may be up to {MAX_TOOLS} tools, each with a name of its own.")
        check_schema_sizes([tool.parameters for tool in self.tools], "The list of tools", TOOL_ALLOWANCE)
        if self.tool_choice not in ("auto", "none", *(("required", *self.tools) if self.tools else ())):
            raise EngineError("tool_choice must be auto or none or, if there are tools, required or one of them.")
        if self.continue_last and (self.constraint or self.must_call):
            raise EngineError("A continued message cannot be held to a constraint, or be made to call a tool.")

    @property
    def must_call(self) -> bool:
        """Whether the reply has to be a call."""
        return self.tool_choice not in ("auto", "none")


@dataclass(frozen=True)
class CompletionRequest(Request, _Text):
    """What follows `prompt`, a text or token ids, with no template. The other fields are those of `Request`."""


def make_request[AnyRequest: (ChatRequest, CompletionRequest)](
    kind: type[AnyRequest], subject: Any, defaults: Sampling, options: Mapping[str, Any]
) -> AnyRequest:
    """A request for these messages or this prompt. Each option is a field of the request or of `Sampling`."""
    sampling_names: list[str] = [entry.name for entry in fields(Sampling)]
    request_names: list[str] = [entry.name for entry in fields(kind)[1:] if entry.name != "sampling"]
    unknown = options.keys() - {*sampling_names, *request_names}
    if unknown:
        known = ", ".join(sampling_names + request_names)
        raise EngineError(f"There is no setting {min(unknown)!r}. The settings are {known}.")
    sampling = replace(defaults, **{name: options[name] for name in sampling_names if name in options})
    return kind(subject, sampling, **{name: options[name] for name in request_names if name in options})
