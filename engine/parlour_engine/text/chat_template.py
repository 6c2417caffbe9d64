"""Turns a chat's messages into the model's prompt, by the template in its file."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from parlour_engine.errors import EngineError, TemplateError, TemplateRefusal
from parlour_engine.files.metadata import Metadata
from parlour_engine.text.escaping import SpecialTokenEscaper
from parlour_engine.text.reply_syntax import Opening, Section, reasoning_syntax
from parlour_engine.text.tokenizer import MAX_TEXT_CHARACTERS, Tokenizer
from parlour_engine.text.tools import Tool

if TYPE_CHECKING:
    from parlour_engine.text.template_sandbox import SandboxedTemplate

MAX_MESSAGES = 50_000
MAX_JSON_INDENT = 64
RENDER_SECONDS = 2.0
RENDER_SECONDS_PER_MESSAGE = 0.005
CACHED_CHARACTERS = 2**22

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content or '' }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

_ROLE = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
_SYSTEM_PROBE = "probe0system0text"
_TOOL_PROBE = Tool("probe0tool0name")

Messages = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class TemplateOptions:
    """What a template is told besides the messages."""

    thinking: bool | None = None
    reasoning_effort: str | None = None
    tools: Sequence[Mapping[str, Any]] = ()


DEFAULTS = TemplateOptions()


class ChatTemplate:
    """For one thread at a time. It compiles on first use, so a broken template does not stop a model from loading."""

    def __init__(self, source: str, tokenizer: Tokenizer, notice: str | None = None) -> None:
        self.notice = notice
        """Something to tell the user about the template in use."""
        self.reasoning_syntax = reasoning_syntax(source)
        self.source = source
        self.tokenizer = tokenizer
        self._shield = SpecialTokenEscaper(tokenizer.markers)
        self._token_cache: dict[tuple[str, bool], list[int]] = {}
        self._cached_characters = 0

    @classmethod
    def from_metadata(cls, metadata: Metadata, tokenizer: Tokenizer, override: str | None = None) -> "ChatTemplate":
        """`override` unless it is blank, else the file's template, else ChatML with a notice."""
        if not isinstance(override, str | None):
            raise EngineError(f"chat_template must be the text of a Jinja template, not {type(override).__name__}.")
        source = override if override and override.strip() else metadata.text("tokenizer.chat_template", "")
        if source.strip():
            return cls(source, tokenizer)
        return cls(CHATML, tokenizer, "This model has no chat template, so ChatML is used. Replies may be poor.")

    def compile(self) -> None:
        """Spare the first use that work. A fault is left for it to report."""
        with suppress(Exception):
            _ = self._template

    @cached_property
    def has_thinking_switch(self) -> bool:
        """Whether a request's `thinking` changes the prompt."""
        return self._sample(TemplateOptions(thinking=True)) != self._sample(TemplateOptions(thinking=False))

    @cached_property
    def thinks_by_default(self) -> bool:
        """Whether the prompt asks for reasoning when `thinking` is None."""
        sample = self._sample(DEFAULTS)
        if self.has_thinking_switch:
            return sample != self._sample(TemplateOptions(thinking=False))
        syntax = self.reasoning_syntax
        return syntax.has_headers or syntax.opening_after(sample).section is Section.REASONING

    @cached_property
    def shows_tools(self) -> bool:
        """Whether the template writes the tools that it is given into the prompt."""
        return _TOOL_PROBE.name in self._sample(TemplateOptions(tools=[_TOOL_PROBE.declaration()]))

    def may_reason(self, opening: Opening) -> bool:
        """Whether the model is known to reason, or to be able to, after a prompt with this opening."""
        is_known = self.reasoning_syntax.opener.strip() in self.source
        return opening.section is Section.REASONING or (is_known and not opening.is_past_reasoning)

    def render(
        self, messages: Messages, options: TemplateOptions = DEFAULTS, *, add_generation_prompt: bool = True
    ) -> str:
        """The prompt as text, for reading. Only `tokens` can tell a typed marker from the template's own."""
        return self._shield.unescape(self._hidden_prompt(messages, options, add_generation_prompt))

    def tokens(
        self, messages: Messages, options: TemplateOptions = DEFAULTS, *, add_generation_prompt: bool = True
    ) -> list[int]:
        """The prompt's tokens. Markers come from the template alone, and there is one BOS if it or the file asks."""
        return self._tokens_of(self._hidden_prompt(messages, options, add_generation_prompt))

    def open_reply(
        self, messages: Messages, options: TemplateOptions, unfinished: Mapping[str, Any] | None = None
    ) -> tuple[list[int], Opening]:
        """The tokens up to where the model writes, which is after the text of an `unfinished` reply to `messages`."""
        prompt = self._hidden_prompt(messages, options, add_generation_prompt=True)
        opening = self.reasoning_syntax.opening_after(prompt)
        if unfinished is not None:
            reasoning = _name_reasoning(unfinished).get("reasoning_content") or ""
            if not isinstance(reasoning, str):
                raise EngineError(f"The reasoning of the last message must be text, not {type(reasoning).__name__}.")
            escape = self._shield.escape
            written, opening = self.reasoning_syntax.resume(opening, escape(reasoning), escape(unfinished["content"]))
            prompt += written
        return self._tokens_of(prompt), opening

    def _sample(self, options: TemplateOptions) -> str:
        try:
            return self._hidden_prompt([{"role": "user", "content": "Hello"}], options, True)
        except EngineError:
            return ""  # The first reply reports it.

    def _tokens_of(self, hidden: str) -> list[int]:
        if self._cached_characters > CACHED_CHARACTERS:
            self._token_cache.clear()
            self._cached_characters = 0
        ids: list[int] = []
        for part in self.tokenizer.split_special(hidden):
            ids += [part] if isinstance(part, int) else self._plain_tokens(part, is_first=not ids)
        return self.tokenizer.begin(ids)

    def _plain_tokens(self, hidden: str, is_first: bool) -> list[int]:
        # Each turn renders the whole chat again, and nearly all of it is the same as last time.
        if (hidden, is_first) not in self._token_cache:
            self._token_cache[hidden, is_first] = self.tokenizer.encode_plain(self._shield.unescape(hidden), is_first)
            self._cached_characters += len(hidden)
        return self._token_cache[hidden, is_first]

    def _hidden_prompt(self, messages: Messages, options: TemplateOptions, add_generation_prompt: bool) -> str:
        check_messages(messages)
        try:
            hidden = [self._shield.escape_message(_name_reasoning(message)) for message in messages]
            tools = self._shield.escape_nested(options.tools) or None
        except (RecursionError, TypeError):
            raise EngineError("A message's fields must be plain data, as in JSON, and not deeply nested.") from None
        settings: dict[str, object] = {"add_generation_prompt": add_generation_prompt, "tools": tools}
        if options.reasoning_effort is not None:
            settings["reasoning_effort"] = options.reasoning_effort
        if options.thinking is not None:
            settings["enable_thinking"] = options.thinking
        try:
            if all(message["role"] != "system" for message in hidden):
                return self._run(hidden, settings)
            if self._shows_system_text:
                try:
                    return self._run(hidden, settings)
                except TemplateRefusal:
                    pass  # Some accept a system message only at the start.
            return self._run(_fold_system(hidden), settings)
        except TemplateRefusal as refusal:
            reason = self._shield.unescape(str(refusal))
            raise TemplateError(f"The model's chat template does not accept this conversation: {reason}") from None

    @cached_property
    def _shows_system_text(self) -> bool:
        """False for templates that refuse the system role, and for those that drop it in silence."""
        probe = [{"role": "system", "content": _SYSTEM_PROBE}, {"role": "user", "content": "Hello"}]
        try:
            return _SYSTEM_PROBE in self._run(probe, {"add_generation_prompt": True}).lower()
        except TemplateRefusal:
            return False

    @cached_property
    def _template(self) -> "SandboxedTemplate":
        from parlour_engine.text.template_sandbox import SandboxedTemplate  # Jinja is slow to import

        return SandboxedTemplate(self.source, self._to_json)

    def _run(self, messages: Messages, settings: Mapping[str, object]) -> str:
        tokenizer = self.tokenizer
        variables = {
            "messages": messages,
            "tools": None,
            "documents": None,
            "bos_token": "" if tokenizer.bos_id is None else tokenizer.spelling(tokenizer.bos_id),
            "eos_token": "" if tokenizer.eos_id is None else tokenizer.spelling(tokenizer.eos_id),
            **settings,
        }
        try:
            return self._template.render(variables, RENDER_SECONDS + RENDER_SECONDS_PER_MESSAGE * len(messages))
        except TemplateRefusal:
            raise
        except Exception as error:  # A template is a program, and can fail in any way.
            cause = self._shield.unescape(str(error)).rstrip(".") or type(error).__name__
            raise TemplateError(
                f"The model's chat template is broken ({cause}). Override it in the model's load options, "
                "or with --chat-template on the command line."
            ) from error

    def _to_json(
        self,
        value: object,
        ensure_ascii: bool = False,
        indent: int | str | None = None,
        separators: tuple[str, str] | None = None,
        sort_keys: bool = False,
    ) -> str:
        """transformers' `tojson`. Escaping and sorting have to see the real characters."""
        if (len(indent) if isinstance(indent, str) else indent or 0) > MAX_JSON_INDENT:
            raise ValueError(f"it indents JSON by more than {MAX_JSON_INDENT}")
        revealed = self._shield.unescape_nested(value)
        text = json.dumps(
            revealed, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
        )
        return self._shield.escape(text)


def check_messages(messages: Messages) -> None:
    """Raise an EngineError unless these are chat messages within the limits."""
    if isinstance(messages, str) or not isinstance(messages, Sequence) or not messages:
        raise EngineError("A chat needs a list of one or more messages, each with a role and content.")
    if len(messages) > MAX_MESSAGES:
        raise EngineError(
            f"The chat has {len(messages):,} messages, and the limit is {MAX_MESSAGES:,}. Start a new one."
        )
    characters = 0
    for number, message in enumerate(messages, start=1):
        role = message.get("role") if isinstance(message, Mapping) else None
        if not isinstance(role, str) or not _ROLE.fullmatch(role):
            raise EngineError(f"Message {number} needs a role, such as system, user or assistant.")
        content = message.get("content")
        if isinstance(content, str):
            characters += len(content)
        elif content is not None or not message.get("tool_calls"):
            raise EngineError(f"The content of message {number} must be text, not {type(content).__name__}.")
    if characters > MAX_TEXT_CHARACTERS:
        raise EngineError(
            f"The chat has {characters:,} characters, and the limit is {MAX_TEXT_CHARACTERS:,}. Shorten it."
        )


def _name_reasoning(message: Mapping[str, Any]) -> Mapping[str, Any]:
    """The message with its reasoning under both of the names that templates read, as transformers passes it."""
    for name in ("reasoning_content", "thinking", "reasoning"):
        if message.get(name) is not None:
            return {"thinking": message[name]} | dict(message) | {"reasoning_content": message[name]}
    return message


def _fold_system(messages: Messages) -> Messages:
    """The chat with its system text moved to the top of the first user turn."""
    texts = [message["content"] for message in messages if message["role"] == "system" and message["content"]]
    others = [message for message in messages if message["role"] != "system"]
    for index, message in enumerate(others):
        if message["role"] == "user":
            others[index] = {**message, "content": "\n\n".join([*texts, message["content"] or ""])}
            return others
    return [{"role": "user", "content": "\n\n".join(texts)}, *others]
