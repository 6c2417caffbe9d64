"""Reshapes a chat's earlier calls and results for the template that will read them."""

import json
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from parlour_engine.errors import EngineError
from parlour_engine.generation.request import Message

_RESULT = "The tool {name} returned:\n{content}\n\nWhat does that mean for my request?"
"""Without the question, small models repeat their call."""


def has_calls(messages: Sequence[Message]) -> bool:
    """Whether any message is a call or a result."""
    return any(message["role"] == "tool" or message.get("tool_calls") for message in messages)


def normalised(messages: Sequence[Message]) -> list[Message]:
    """Each call with an id and its arguments as an object, and each result with its call's id and name."""
    result: list[Message] = []
    unanswered: dict[str, str] = {}
    for number, given in enumerate(messages, start=1):
        message = {key: value for key, value in given.items() if value is not None and key != "tool_calls"}
        message.setdefault("content", "")
        if calls := given.get("tool_calls"):
            if not isinstance(calls, list | tuple):
                raise EngineError(f"The tool_calls of message {number} must be a list.")
            message["tool_calls"] = [_call(call, number, index) for index, call in enumerate(calls)]
            unanswered = {call["id"]: call["function"]["name"] for call in message["tool_calls"]}
        elif message["role"] == "tool":
            call_id = str(message.get("tool_call_id", next(iter(unanswered), "")))
            if call_id not in unanswered:
                raise EngineError(f"Message {number} is a tool's result, but answers no open call of the turn before.")
            message |= {"tool_call_id": call_id, "name": unanswered.pop(call_id)}
        result.append(message)
    return result


def one_call_a_turn(messages: list[Message]) -> list[Message]:
    """Several calls and then their results become each call with its result."""
    places: dict[str, list[Message]] = {}
    turns: list[list[Message]] = []
    for message in messages:
        if message["role"] == "tool":
            places[message["tool_call_id"]].append(message)
        elif "tool_calls" in message:
            for index, call in enumerate(message["tool_calls"]):
                turn = {"role": "assistant", "content": ""} if index else message
                places[call["id"]] = [{**turn, "tool_calls": [call]}]
                turns.append(places[call["id"]])
        else:
            turns.append([message])
    return [message for turn_messages in turns for message in turn_messages]


def with_short_ids(messages: list[Message]) -> list[Message]:
    """Mistral's templates insist on ids of nine letters or digits."""
    ids: dict[str, str] = {}

    def short(call_id: str) -> str:
        return ids.setdefault(call_id, f"call{len(ids):05}")

    return [
        {**message, "tool_calls": [{**call, "id": short(call["id"])} for call in message["tool_calls"]]}
        if "tool_calls" in message
        else {**message, "tool_call_id": short(message["tool_call_id"])}
        if message["role"] == "tool"
        else message
        for message in messages
    ]


def as_plain_text(messages: list[Message]) -> list[Message]:
    """Calls as the assistant's text and results as the user's, in roles that still alternate."""
    result: list[Message] = []
    for is_user, group in groupby(messages, lambda message: message["role"] in ("user", "tool")):
        if is_user:
            result.append({"role": "user", "content": "\n\n".join(map(_result_text, group))})
            continue
        for message in group:
            calls = [json.dumps(call["function"], ensure_ascii=False) for call in message.get("tool_calls", ())]
            text = "\n".join(filter(None, [message["content"], *calls]))
            result.append({key: value for key, value in message.items() if key != "tool_calls"} | {"content": text})
    return result


def _result_text(message: Message) -> str:
    content: str = message["content"]
    return _RESULT.format(name=message["name"], content=content) if message["role"] == "tool" else content


def _call(call: Any, number: int, index: int) -> dict[str, Any]:
    function = call.get("function", call) if isinstance(call, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise EngineError(f"Each tool call in message {number} needs a function with a name.")
    arguments = function.get("arguments") or {}
    try:
        arguments = json.loads(arguments if isinstance(arguments, str) else json.dumps(arguments))
    except (TypeError, ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        raise EngineError(f"The arguments of each tool call in message {number} must be a JSON object.")
    call_id = str(call.get("id") or f"call_{number}_{index}")
    return {"id": call_id, "type": "function", "function": {"name": function["name"], "arguments": arguments}}
