"""The fields of each kind of request. An unknown field is rejected, since it might change the result."""

import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from parlour.server.errors import ApiError, build_unsupported_error

MAX_CHOICES = 16

_Penalty = Annotated[float, Meta(ge=-2, le=2)]
_Count = Annotated[int, Meta(ge=-1)]
"""-1 is other local servers' spelling of no limit."""
_Fraction = Annotated[float, Meta(ge=0, le=1)]
_TopLogprobs = Annotated[int, Meta(ge=0, le=20)]
_IGNORED_FIELDS = frozenset(
    {"user", "metadata", "store", "service_tier", "safety_identifier", "prediction"}
    | {"prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"}
)


class ContentPart(Struct):
    """One part of a message's content."""

    type: str
    text: str | None = None
    refusal: str | None = None


class ChatMessage(Struct):
    """Clients send replies back unchanged, so unknown fields are ignored."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[ContentPart] | None = None
    name: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[dict[str, Any]] | None = None
    tool_call_id: str | None = None
    function_call: Any = None
    audio: Any = None


class Function(Struct):
    """A tool's declaration, or only its name."""

    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class FunctionTool(Struct):
    """A tool, or a mention of one."""

    type: Literal["function"]
    function: Function


class AllowedTools(Struct):
    """Some of the tools, and whether one of them must be called."""

    mode: Literal["auto", "required"]
    tools: list[FunctionTool]


class AllowedToolsChoice(Struct, tag="allowed_tools"):
    """The choice of some tools."""

    allowed_tools: AllowedTools


class NamedChoice(Struct, tag="function"):
    """The choice of one tool."""

    function: Function


class NamedSchema(Struct):
    """It is enforced whether or not it is marked strict."""

    schema: dict[str, Any]


class ResponseFormat(Struct, forbid_unknown_fields=True):
    """The form of the answer."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None


class StreamOptions(Struct):
    """What a stream carries besides the text."""

    include_usage: bool | None = None


class TemplateArguments(Struct, forbid_unknown_fields=True):
    """The spelling of the thinking switch that other local servers use."""

    enable_thinking: bool | None = None


class GenerationBody(Struct, kw_only=True, forbid_unknown_fields=True):
    """What chats and completions share."""

    model: str = ""
    max_tokens: _Count | None = None
    n: Annotated[int, Meta(ge=1, le=MAX_CHOICES)] = 1
    stream: bool = False
    stream_options: StreamOptions | None = None
    stop: str | list[str] = []
    seed: int | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: _Fraction | None = None
    top_k: _Count | None = None
    min_p: _Fraction | None = None
    repetition_penalty: float | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    logit_bias: dict[int, Annotated[float, Meta(ge=-100, le=100)]] = {}
    response_format: ResponseFormat | None = None


class ChatBody(GenerationBody, kw_only=True):
    """POST /v1/chat/completions."""

    messages: Annotated[list[ChatMessage], Meta(min_length=1)]
    max_completion_tokens: _Count | None = None
    logprobs: bool = False
    top_logprobs: _TopLogprobs = 0
    tools: list[FunctionTool] = []
    tool_choice: Literal["auto", "none", "required"] | NamedChoice | AllowedToolsChoice = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    chat_template_kwargs: TemplateArguments | None = None
    modalities: list[Literal["text"]] = []


class CompletionBody(GenerationBody, kw_only=True):
    """POST /v1/completions."""

    prompt: str | Annotated[list[str | int | list[int]], Meta(min_length=1)]
    logprobs: _TopLogprobs | None = None
    echo: bool = False
    best_of: int = 1
    suffix: str = ""


class EmbeddingBody(Struct, forbid_unknown_fields=True):
    """POST /v1/embeddings."""

    input: str | Annotated[list[str | int | list[int]], Meta(min_length=1, max_length=2048)]
    model: str = ""
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None


def parse_body[Body: Struct](data: bytes, body_type: type[Body]) -> Body:
    """A null counts as absent."""
    try:
        fields = msgspec.json.decode(data.decode("utf-8-sig"), type=dict[str, Any])
    except (UnicodeDecodeError, msgspec.DecodeError, RecursionError) as error:
        raise ApiError(400, f"The body must be a JSON object in UTF-8: {error}.", "invalid_json") from None
    present = {name: value for name, value in fields.items() if value is not None and name not in _IGNORED_FIELDS}
    if unknown := present.keys() - set(body_type.__struct_fields__):
        raise build_unsupported_error(min(unknown), f"The parameter {min(unknown)!r} is not supported. Leave it out.")
    try:
        return msgspec.convert(present, body_type, str_keys=True)
    except msgspec.ValidationError as error:
        location = re.search(r"`\$\.([^`]+)`$|required field `(\w+)`$", str(error))
        raise ApiError(400, f"{error}.", "invalid_value", location and (location[1] or location[2])) from None
