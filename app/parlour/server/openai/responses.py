"""Encodes the responses of chats and completions, whole and as stream chunks."""

import secrets
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from parlour.server.openai.protocol import ChatBody, CompletionBody, GenerationBody
from parlour.server.streaming import Output
from parlour_engine import Finished, Piece, Reasoning, Scored, Summary, TokenScore, ToolCall

type Json = dict[str, Any]


class ResponseEncoder(ABC):
    """Encodes one response."""

    _id_prefix: str
    _object_types: tuple[str, str]
    """The `object` of a whole response, and of a chunk."""

    def __init__(self, body: GenerationBody, model: str, includes_logprobs: bool) -> None:
        self._header = {"id": f"{self._id_prefix}-{secrets.token_hex(12)}", "created": int(time.time()), "model": model}
        self._choices_per_prompt = body.n
        self._includes_usage = bool(body.stream_options and body.stream_options.include_usage)
        self._includes_logprobs = includes_logprobs
        self._summaries: dict[int, Summary] = {}
        self._scores: dict[int, list[Scored]] = defaultdict(list)
        """Those not yet sent."""

    def encode_response(self, outputs: Sequence[tuple[int, Output]]) -> Json:
        """The response that is not streamed."""
        for index, output in outputs:
            self._record_output(index, output)
        choices = [
            self._build_choice(index, self._build_response_fields(index, summary), summary)
            for index, summary in sorted(self._summaries.items())
        ]
        return {**self._header, "object": self._object_types[0], "choices": choices, "usage": self._build_usage()}

    def encode_first_chunks(self, count: int) -> list[Json]:
        """Return the chunks that open a stream of `count` choices."""
        return [
            self._build_chunk(index, fields) for index in range(count) if (fields := self._build_opening_fields(index))
        ]

    def encode_chunks(self, outputs: Sequence[tuple[int, Output]]) -> list[Json]:
        """The chunks for more output. Scores go with the text that they complete."""
        chunks = []
        for index, output in outputs:
            self._record_output(index, output)
            if isinstance(output, Piece | Reasoning):
                chunks.append(self._build_chunk(index, self._build_text_fields(output)))
            elif isinstance(output, Finished):
                *calls, last = self._build_closing_fields(output.summary)
                chunks += [
                    *(self._build_chunk(index, fields) for fields in calls),
                    self._build_chunk(index, last, output.summary),
                ]
        return chunks

    def encode_last_chunks(self) -> list[Json]:
        """The usage, if it was asked for."""
        chunk = {**self._header, "object": self._object_types[1], "choices": [], "usage": self._build_usage()}
        return [chunk] if self._includes_usage else []

    @abstractmethod
    def _build_response_fields(self, index: int, summary: Summary) -> Json: ...

    @abstractmethod
    def _build_opening_fields(self, index: int) -> Json: ...

    @abstractmethod
    def _build_text_fields(self, output: Piece | Reasoning) -> Json: ...

    @abstractmethod
    def _build_closing_fields(self, summary: Summary) -> list[Json]: ...

    @abstractmethod
    def _build_logprobs(self, index: int, scores: list[Scored]) -> Json: ...

    def _record_output(self, index: int, output: Output) -> None:
        if isinstance(output, Scored):
            self._scores[index].append(output)
        elif isinstance(output, Finished):
            self._summaries[index] = output.summary

    def _build_choice(self, index: int, fields: Json, summary: Summary | None) -> Json:
        logprobs = self._build_logprobs(index, self._scores.pop(index, [])) if self._includes_logprobs else None
        return {"index": index, **fields, "logprobs": logprobs, "finish_reason": summary and summary.reason.value}

    def _build_chunk(self, index: int, fields: Json, summary: Summary | None = None) -> Json:
        chunk = {
            **self._header,
            "object": self._object_types[1],
            "choices": [self._build_choice(index, fields, summary)],
        }
        return chunk | {"usage": None} if self._includes_usage else chunk

    def _build_usage(self) -> Json:
        summaries = self._summaries.values()
        prompts = [summary for index, summary in self._summaries.items() if index % self._choices_per_prompt == 0]
        prompt_tokens = sum(summary.prompt_tokens for summary in prompts)
        completion_tokens = sum(summary.generated_tokens for summary in summaries)
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
            "prompt_tokens_details": {"cached_tokens": sum(summary.reused_tokens for summary in prompts)},
            "completion_tokens_details": {"reasoning_tokens": sum(summary.reasoning_tokens for summary in summaries)},
        }


class ChatResponseEncoder(ResponseEncoder):
    """For /v1/chat/completions."""

    _id_prefix = "chatcmpl"
    _object_types = ("chat.completion", "chat.completion.chunk")

    def __init__(self, body: ChatBody, model: str) -> None:
        super().__init__(body, model, body.logprobs)

    def _build_response_fields(self, index: int, summary: Summary) -> Json:
        message: Json = {"role": "assistant", "content": summary.text, "refusal": None}
        if summary.reasoning:
            message["reasoning_content"] = summary.reasoning
        if summary.tool_calls:
            message |= {"content": summary.text or None, "tool_calls": list(map(_encode_tool_call, summary.tool_calls))}
        return {"message": message}

    def _build_opening_fields(self, index: int) -> Json:
        return {"delta": {"role": "assistant", "content": ""}}

    def _build_text_fields(self, output: Piece | Reasoning) -> Json:
        return {"delta": {"content" if isinstance(output, Piece) else "reasoning_content": output.text}}

    def _build_closing_fields(self, summary: Summary) -> list[Json]:
        calls = [
            {"tool_calls": [{"index": index, **_encode_tool_call(call)}]}
            for index, call in enumerate(summary.tool_calls)
        ]
        return [{"delta": delta} for delta in (*calls, {})]

    def _build_logprobs(self, index: int, scores: list[Scored]) -> Json:
        content = [
            _encode_score(each.chosen) | {"top_logprobs": list(map(_encode_score, each.likeliest))} for each in scores
        ]
        return {"content": content, "refusal": None}


class CompletionResponseEncoder(ResponseEncoder):
    """For /v1/completions."""

    _id_prefix = "cmpl"
    _object_types = ("text_completion", "text_completion")

    def __init__(self, body: CompletionBody, model: str, prompts: Sequence[str | list[int]]) -> None:
        super().__init__(body, model, body.logprobs is not None)
        texts = [prompt if isinstance(prompt, str) else "" for prompt in prompts for _ in range(body.n)]
        self._echoes = [text if body.echo else "" for text in texts]
        self._offsets = list(map(len, texts))

    def _build_response_fields(self, index: int, summary: Summary) -> Json:
        return {"text": self._echoes[index] + summary.text}

    def _build_opening_fields(self, index: int) -> Json:
        return {"text": self._echoes[index]} if self._echoes[index] else {}

    def _build_text_fields(self, output: Piece | Reasoning) -> Json:
        return {"text": output.text}

    def _build_closing_fields(self, summary: Summary) -> list[Json]:
        return [{"text": ""}]

    def _build_logprobs(self, index: int, scores: list[Scored]) -> Json:
        offsets = []
        for each in scores:
            offsets.append(self._offsets[index])
            # Count the bytes that begin a character.
            self._offsets[index] += sum(byte & 0xC0 != 0x80 for byte in each.chosen.data)
        return {
            "tokens": [_decode_token(each.chosen) for each in scores],
            "token_logprobs": [each.chosen.logprob for each in scores],
            "top_logprobs": [
                {_decode_token(one): one.logprob for one in (*each.likeliest, each.chosen)} for each in scores
            ],
            "text_offset": offsets,
        }


def _encode_tool_call(call: ToolCall) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def _encode_score(score: TokenScore) -> Json:
    return {"token": _decode_token(score), "logprob": score.logprob, "bytes": list(score.data)}


def _decode_token(score: TokenScore) -> str:
    return score.data.decode(errors="backslashreplace")
