"""Turns the body of a request into the engine's requests, one for each choice."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

from parlour.engine_thread.running_requests import RequestFactory
from parlour.providers.local import read_capabilities
from parlour.server.errors import ApiError, build_unsupported_error
from parlour.server.openai.protocol import (
    ChatBody,
    ChatMessage,
    CompletionBody,
    FunctionTool,
    GenerationBody,
    NamedChoice,
)
from parlour_engine import ChatRequest, CompletionRequest, JsonSchema, Message, Model, Sampling, Tool
from parlour_engine.options import MAX_COUNT

DEFAULT_COMPLETION_TOKENS = 16
"""OpenAI's default for /v1/completions."""

_SAMPLING_FIELDS = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "repetition_penalty",
    "presence_penalty",
    "frequency_penalty",
)
_REASONING_LEVELS: dict[str, Literal["low", "medium", "high"]] = {
    "minimal": "low",
    "low": "low",
    "medium": "medium",
    "high": "high",
    "xhigh": "high",
    "max": "high",
}
"""The nearest of the three that templates know."""


def build_chat_requests(body: ChatBody, draft: bool) -> list[RequestFactory]:
    """The requests for a chat's choices."""
    if body.top_logprobs and not body.logprobs:
        raise ApiError(400, "top_logprobs needs logprobs to be true.", param="top_logprobs")
    if len({body.max_tokens, body.max_completion_tokens} - {None}) > 1:
        raise ApiError(400, "max_tokens and max_completion_tokens disagree. Give one of them.", param="max_tokens")
    tools, choice = _parse_tools(body)
    request = ChatRequest(
        [_convert_message(message, f"messages[{index}]") for index, message in enumerate(body.messages)],
        max_tokens=_parse_max_tokens(
            body.max_tokens if body.max_completion_tokens is None else body.max_completion_tokens
        ),
        logprobs=body.top_logprobs if body.logprobs else None,
        drop_old_turns=False,  # The API has no way to show the cut.
        tools=tools,
        tool_choice=choice,
        parallel_calls=body.parallel_tool_calls,
        **_build_shared_options(body, draft),
    )
    return [partial(_build_chat_choice_request, request, body, index) for index in range(body.n)]


def parse_completion_prompts(body: CompletionBody) -> list[str | list[int]]:
    """The field holds a text, a list of token ids, or a list of either."""
    given = [body.prompt] if isinstance(body.prompt, str) else body.prompt
    tokens = [item for item in given if isinstance(item, int)]
    if tokens and len(tokens) < len(given):
        raise ApiError(400, "prompt mixes token ids with whole prompts.", param="prompt")
    return [tokens] if tokens else [item for item in given if not isinstance(item, int)]


def build_completion_requests(
    body: CompletionBody, prompts: list[str | list[int]], draft: bool
) -> list[RequestFactory]:
    """The requests for each prompt's choices, in order."""
    if body.suffix:
        raise build_unsupported_error(
            "suffix", "suffix is not supported. Write the model's own fill-in markers into the prompt."
        )
    if body.best_of not in (1, body.n):
        raise build_unsupported_error(
            "best_of", "best_of is not supported. Ask for n choices with logprobs, and pick one."
        )
    if body.echo and (body.logprobs is not None or not all(isinstance(prompt, str) for prompt in prompts)):
        raise build_unsupported_error("echo", "echo is supported only for prompts that are text, and without logprobs.")
    options = _build_shared_options(body, draft)
    options["max_tokens"] = _parse_max_tokens(DEFAULT_COMPLETION_TOKENS if body.max_tokens is None else body.max_tokens)
    requests = [CompletionRequest(prompt, logprobs=body.logprobs, **options) for prompt in prompts]
    return [partial(_build_choice_request, request, body, index) for request in requests for index in range(body.n)]


def _parse_max_tokens(tokens: int | None) -> int | None:
    if tokens == 0:
        raise ApiError(400, "max_tokens must be at least 1, or -1 for no limit.", "invalid_value", "max_tokens")
    return None if tokens == -1 else tokens


def _build_shared_options(body: GenerationBody, draft: bool) -> dict[str, Any]:
    return {
        "sampling": _build_sampling(Sampling(), body, 0),
        "stop": [body.stop] if isinstance(body.stop, str) else body.stop,
        "draft": draft,
        "constraint": _build_constraint(body),
        "logit_bias": body.logit_bias,
        "penalise_prompt": not (body.presence_penalty or body.frequency_penalty),
    }


def _build_choice_request[AnyRequest: (ChatRequest, CompletionRequest)](
    request: AnyRequest, body: GenerationBody, index: int, model: Model
) -> AnyRequest:
    return replace(request, sampling=_build_sampling(model.sampling, body, index))


def _build_sampling(defaults: Sampling, body: GenerationBody, index: int) -> Sampling:
    given = {name: getattr(body, name) for name in _SAMPLING_FIELDS if getattr(body, name) is not None}
    if body.top_k == -1:
        given["top_k"] = 0
    if body.presence_penalty or body.frequency_penalty:
        given["penalty_window"] = MAX_COUNT  # OpenAI's penalties count the whole reply.
    return replace(defaults, **given, seed=None if body.seed is None else body.seed + index)


def _build_constraint(body: GenerationBody) -> JsonSchema | None:
    response_format = body.response_format
    if response_format is None or response_format.type == "text":
        return None
    if response_format.type == "json_object":
        return JsonSchema({"type": "object"})
    if response_format.json_schema is None:
        raise ApiError(400, "A response_format of the type json_schema needs a json_schema.", param="response_format")
    return JsonSchema(response_format.json_schema.schema)


def _build_chat_choice_request(request: ChatRequest, body: ChatBody, index: int, model: Model) -> ChatRequest:
    effort = body.reasoning_effort
    switch = body.chat_template_kwargs.enable_thinking if body.chat_template_kwargs else None
    param = "reasoning_effort" if switch is None else "chat_template_kwargs"
    thinking = effort != "none" if switch is None and effort else switch
    if thinking is not None and not read_capabilities(model).supports_thinking(thinking):
        raise build_unsupported_error(
            param, f"This model's reasoning cannot be switched {'on' if thinking else 'off'}."
        )
    request = _build_choice_request(request, body, index, model)
    return replace(request, thinking=thinking, reasoning_effort=_REASONING_LEVELS.get(effort or ""))


def _parse_tools(body: ChatBody) -> tuple[list[Tool], Tool | Literal["auto", "none", "required"]]:
    tools, choice = [_convert_tool(tool) for tool in body.tools], body.tool_choice
    if isinstance(choice, str):
        return tools, choice
    if isinstance(choice, NamedChoice):
        return tools, _find_tool(tools, choice.function.name)
    return [_find_tool(tools, tool.function.name) for tool in choice.allowed_tools.tools], choice.allowed_tools.mode


def _convert_tool(tool: FunctionTool) -> Tool:
    function = tool.function
    return Tool(function.name, function.description or "", function.parameters or {}, bool(function.strict))


def _find_tool(tools: list[Tool], name: str) -> Tool:
    for tool in tools:
        if tool.name == name:
            return tool
    raise ApiError(400, f"tool_choice names {name!r}, which is not among the tools.", param="tool_choice")


def _convert_message(message: ChatMessage, location: str) -> Message:
    if message.function_call or message.audio:
        raise build_unsupported_error(location, "function_call and audio are not supported in a message.")
    content = message.content
    if isinstance(content, list):
        texts = [part.text if part.type == "text" else part.refusal for part in content]
        if None in texts:
            raise build_unsupported_error(
                f"{location}.content", f"Only text is supported, not {content[texts.index(None)].type!r}."
            )
        content = "\n".join(text or "" for text in texts)
    if content is None and message.role != "assistant":
        raise ApiError(400, f"A message with the role {message.role} needs content.", param=f"{location}.content")
    optional = {
        "name": message.name,
        "reasoning_content": message.reasoning_content or message.reasoning,
        "tool_calls": message.tool_calls,
        "tool_call_id": message.tool_call_id,
    }
    role = "system" if message.role == "developer" else message.role
    return {"role": role, "content": content or ""} | {key: value for key, value in optional.items() if value}
