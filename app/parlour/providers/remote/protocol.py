"""The JSON of OpenAI's protocol, with the spellings in which servers differ."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from parlour.providers.base import SamplingOverrides
from parlour.providers.remote.records import RemoteModelInfo
from parlour_engine.generation.request import ChatRequest

_SERVERS_WITH_TEMPLATE_KWARGS = ("parlour", "vllm", "sglang", "llamacpp")
_Count = Annotated[int, Meta(ge=0, lt=2**31)]


def encode_request(
    model: RemoteModelInfo, request: ChatRequest, sampling: SamplingOverrides, max_tokens_field: str
) -> bytes:
    """Return the body of POST /chat/completions. Earlier reasoning is omitted, since some servers reject it."""
    fields: dict[str, Any] = {
        "model": model.id,
        "messages": [{"role": message["role"], "content": message["content"]} for message in request.messages],
        "stream": True,
        "stream_options": {"include_usage": True},
        **sampling,
    }
    if request.max_tokens is not None:
        fields[max_tokens_field] = request.max_tokens
    if model.owned_by == "llamacpp" and "repetition_penalty" in fields:
        fields["repeat_penalty"] = fields.pop("repetition_penalty")
    if request.thinking is not None and model.owned_by in _SERVERS_WITH_TEMPLATE_KWARGS:
        fields["chat_template_kwargs"] = {"enable_thinking": request.thinking}
    elif request.thinking is not None:
        fields["reasoning_effort"] = "medium" if request.thinking else "none"
    return msgspec.json.encode(fields)


class ModelList(Struct):
    """The answer to GET /models. Ollama's `data` is null while it has none."""

    data: list[RemoteModelInfo] | None


class ErrorResponse(Struct):
    """An error, which servers put at the top of a body or under `error`, as an object or as text."""

    error: ErrorResponse | str | None = None
    message: str | None = None
    detail: Any = None
    code: str | int | None = None
    type: str | None = None

    def get_message_and_code(self) -> tuple[str, str]:
        """Return the message, and the code and type as one string."""
        if isinstance(self.error, ErrorResponse):
            return self.error.get_message_and_code()
        return self.error or self.message or str(self.detail or ""), f"{self.code} {self.type}"


class Delta(Struct):
    """An increment of a reply. Reasoning has two field names, and some servers send both."""

    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    refusal: str | None = None


class Choice(Struct):
    """The one reply that was asked for."""

    delta: Delta | None = None
    finish_reason: str | None = None


class PromptDetails(Struct):
    """The part of the prompt that was cached."""

    cached_tokens: _Count | None = None


class Usage(Struct):
    """A reply's token counts."""

    prompt_tokens: _Count | None = None
    completion_tokens: _Count | None = None
    prompt_tokens_details: PromptDetails | None = None


class StreamChunk(ErrorResponse):
    """One event of the stream."""

    choices: list[Choice] | None = None
    usage: Usage | None = None
