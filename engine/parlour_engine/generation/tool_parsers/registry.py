"""Chooses a template's format of calls, and reads the calls of a reply."""

import json
import secrets
from contextlib import suppress

from parlour_engine.generation.events import ToolCall
from parlour_engine.generation.tool_parsers import json_formats
from parlour_engine.generation.tool_parsers.base import ToolCallFormat
from parlour_engine.generation.tool_parsers.gemma import GemmaFormat
from parlour_engine.generation.tool_parsers.qwen_xml import QwenXmlFormat
from parlour_engine.text.chat_template import ChatTemplate
from parlour_engine.text.escaping import replace_lone_surrogates

_SIGNS: tuple[tuple[tuple[str, ...], type[ToolCallFormat]], ...] = (
    (("<|channel|>",), json_formats.HarmonyFormat),
    (("<|tool_call>",), GemmaFormat),
    (("<tool_call>", "<function="), QwenXmlFormat),
    (("<tool_call>", "arguments", "tool_calls"), json_formats.TaggedFormat),
    (("[TOOL_CALLS]", "[ARGS]"), json_formats.MistralFormat),
    (("[TOOL_CALLS]",), json_formats.MistralListFormat),
    (("<|start_header_id|>", "ipython"), json_formats.LlamaFormat),
)


def detect_call_format(template: ChatTemplate) -> type[ToolCallFormat]:
    """The format that the template writes earlier calls in, or else the general one."""
    known = (kind for signs, kind in _SIGNS if all(sign in template.source for sign in signs))
    return next(known, json_formats.GeneralFormat) if template.shows_tools else json_formats.GeneralFormat


def parse_calls(calls: ToolCallFormat, text: str) -> list[ToolCall]:
    """The calls in marked text, up to the first that is malformed, cut off or to a tool that was not offered."""
    found = []
    with suppress(ValueError, RecursionError):
        for name, arguments in calls.parse(text):
            if name not in calls.tools or not isinstance(arguments, dict):
                break
            encoded = replace_lone_surrogates(json.dumps(arguments, ensure_ascii=False, allow_nan=False))
            found.append(ToolCall(f"call_{secrets.token_hex(12)}", name, encoded))
    return found
