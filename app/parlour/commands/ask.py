"""`parlour ask`: streams one reply."""

import json
import logging
import os
import sys
from argparse import Namespace
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from parlour.chats.records import ChatOptions, SamplingOptions
from parlour.commands.loading import resolve_load_options
from parlour.commands.progress_line import ProgressLine
from parlour.engine_thread.events import EngineErrorEvent, EngineEvent, RequestRejected
from parlour.library.resolve import resolve_model
from parlour.services.approval import ApprovalRequest
from parlour.services.container import ServiceContainer
from parlour.services.generation import GenerationRequest, ReplyEvent
from parlour.settings import load_settings
from parlour.utils.errors import CommandError
from parlour.utils.progress import Progress
from parlour.utils.tasks import wait_for_result
from parlour_engine import Failed, Finished, FinishReason, Piece, PromptProgress, Reasoning, Summary
from parlour_engine.text.tokenizer import MAX_TEXT_CHARACTERS

_log = logging.getLogger(__name__)
_MAX_PIPED_BYTES = 4 * MAX_TEXT_CHARACTERS
_JSON_FIELDS = (
    "text",
    "prompt_tokens",
    "reused_tokens",
    "generated_tokens",
    "first_token_seconds",
    "tokens_per_second",
)


def run(options: Namespace) -> None:
    """Print the answer as it comes, with any reasoning on standard error, or one JSON object at its end."""
    messages = _build_messages(options)
    settings = load_settings()
    name = options.model
    if name is None and Path(settings.last_model).is_file():
        name = settings.last_model
    settings = replace(settings, disk_cache=settings.disk_cache and not options.no_disk_cache)
    with ExitStack() as stack:
        line = stack.enter_context(ProgressLine())
        path = resolve_model(name, line)
        line.clear()
        load_options = resolve_load_options(options, path, settings.load_defaults)
        # Events are printed on the engine thread. Waking this one for each token would take a core from the model.
        services = ServiceContainer(
            settings, lambda call: call(), _log_engine_error, _deny, options.load_model, lambda *_: load_options
        )
        stack.enter_context(closing(services))
        if options.thinking is not None:
            info = wait_for_result(services.local_provider.get_model_info(path))
            if not info.capabilities.supports_thinking(options.thinking):
                raise CommandError("This model's reasoning cannot be switched. Leave out --thinking and --no-thinking.")
        sampling = SamplingOptions(temperature=options.temperature, seed=options.seed)
        chat_options = ChatOptions(sampling=sampling, max_tokens=options.max_tokens, thinking=options.thinking)
        request = GenerationRequest(path, messages, chat_options, draft=not options.no_draft)
        printer = _ReplyPrinter(line, echo=not options.json)
        services.generation.submit(request, printer.handle_event)
        summary = printer.wait_for_summary()
        if options.json:
            fields = [*_JSON_FIELDS, "reasoning"] if summary.reasoning else _JSON_FIELDS
            print(json.dumps({field: getattr(summary, field) for field in fields}), flush=True)
        elif not summary.text.endswith("\n"):
            print(flush=True)
        if summary.reason is FinishReason.LENGTH and summary.generated_tokens != options.max_tokens:
            _log.warning("The reply was cut short because the context is full. Use a larger --context.")
        elif summary.reason is FinishReason.LENGTH and summary.reasoning and not summary.text:
            _log.warning("The reply was cut short while the model was still reasoning. Use a larger --max-tokens.")


def _build_messages(options: Namespace) -> list[dict[str, str]]:
    piped = b"" if sys.stdin is None or sys.stdin.isatty() else sys.stdin.buffer.read(_MAX_PIPED_BYTES + 1)
    if len(piped) > _MAX_PIPED_BYTES:
        raise CommandError(f"The piped input has more than {MAX_TEXT_CHARACTERS:,} characters. Shorten it.")
    parts = (
        _decode_text(piped, "The piped input").rstrip("\r\n"),
        _decode_text(os.fsencode(options.prompt), "The prompt"),
    )
    question = "\n\n".join(part for part in parts if part.strip())
    if not question:
        raise CommandError('There is nothing to ask. Give a prompt, as in `parlour ask "Hello"`, or pipe text in.')
    messages = [{"role": "user", "content": question}]
    if options.system is not None:
        messages.insert(
            0, {"role": "system", "content": _decode_text(os.fsencode(options.system), "The system prompt")}
        )
    return messages


def _decode_text(data: bytes, subject: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise CommandError(f"{subject} is not UTF-8 text. Convert it first, for example with iconv.") from error


def _log_engine_error(event: EngineEvent) -> None:
    if isinstance(event, EngineErrorEvent):
        _log.warning("%s", event.reason)


def _deny(_: ApprovalRequest) -> Future[bool]:
    """Standard input may be a pipe, so the command asks no questions."""
    answer: Future[bool] = Future()
    answer.set_result(False)
    return answer


class _ReplyPrinter:
    """Prints the answer on standard output, and the reasoning and the progress on standard error."""

    def __init__(self, line: ProgressLine, *, echo: bool) -> None:
        self._line = line
        self._echo = echo
        self._is_reasoning = False
        self._summary: Future[Summary] = Future()
        self._summary.set_running_or_notify_cancel()  # so that an interrupted wait cannot cancel it

    def wait_for_summary(self) -> Summary:
        """Block until the reply has ended. A failure of the request, or of printing, is raised."""
        return wait_for_result(self._summary)

    def handle_event(self, event: ReplyEvent) -> None:
        """Print `event`, unless the reply has ended or failed."""
        if not self._summary.done():
            try:
                self._print_event(event)
            except Exception as error:
                self._summary.set_exception(error)

    def _print_event(self, event: ReplyEvent) -> None:
        if isinstance(event, RequestRejected | Failed):
            raise event.error
        if isinstance(event, PromptProgress) and self._line.is_terminal:
            self._line(Progress("Reading the prompt", event.done / event.total))
        if not isinstance(event, Reasoning | Piece | Finished):
            return
        self._line.clear()
        if self._is_reasoning and not isinstance(event, Reasoning):
            print("\n", file=sys.stderr, flush=True)
        self._is_reasoning = isinstance(event, Reasoning) and self._echo
        if isinstance(event, Finished):
            self._summary.set_result(event.summary)
        elif self._echo:
            print(event.text, end="", file=sys.stderr if self._is_reasoning else sys.stdout, flush=True)
