"""Saves and validates each model's load options."""

import re
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from parlour.settings import LoadOptions
from parlour.utils.json_store import JsonFile, encode_path
from parlour.utils.paths import get_data_directory
from parlour_engine import EngineError
from parlour_engine.errors import check_range
lazy from parlour_engine import Tokenizer
lazy from parlour_engine.families.config import MAX_DIMENSION
lazy from parlour_engine.model import MAX_THREADS
lazy from parlour_engine.text.chat_template import ChatTemplate

_COUNT = re.compile(r"(\d{1,12}|\d{1,3}(?:[,.\s]\d{3}){1,3}(?!\s?k))\s?(k)?", re.IGNORECASE)


def get_load_options(path: Path, defaults: LoadOptions) -> LoadOptions:
    """Return the options saved for the model at `path`, over `defaults`."""
    saved = _get_store().read().get(_get_key(path), {})
    with suppress(msgspec.ValidationError):
        return msgspec.convert(asdict(defaults) | saved, LoadOptions)
    return defaults


def save_load_options(path: Path, options: LoadOptions, defaults: LoadOptions) -> None:
    """Save the options that differ from `defaults`, so that the others keep following them."""
    key = _get_key(path)
    changed = {name: value for name, value in asdict(options).items() if value != getattr(defaults, name)}
    _get_store().update(lambda models: {name: kept for name, kept in (models | {key: changed}).items() if kept})


def parse_count(text: str, subject: str) -> int | None:
    """Read "8192", "8,192" or "8K". Blank text is `None`, for automatic."""
    if not text.strip():
        return None
    match = _COUNT.fullmatch(text.strip())
    if match is None:
        raise EngineError(f"{subject} must be a whole number, or empty for automatic.")
    return int(re.sub(r"\D", "", match[1])) * (1024 if match[2] else 1)


def validate_load_options(path: Path, options: LoadOptions) -> None:
    """Raise `EngineError` for a number that loading would reject, or a template that cannot render a prompt."""
    if options.context_length is not None:
        check_range("The context length", options.context_length, 2, MAX_DIMENSION)
    if options.threads is not None:
        check_range("The number of threads", options.threads, 1, MAX_THREADS)
    if options.chat_template:
        tokenizer = Tokenizer.from_gguf(path)
        if not ChatTemplate(options.chat_template, tokenizer).tokens([{"role": "user", "content": "Hello"}]):
            raise EngineError("The chat template writes an empty prompt.")


def _get_key(path: Path) -> str:
    return encode_path(path.absolute())


def _get_store() -> JsonFile[dict[str, dict[str, Any]]]:
    return JsonFile(get_data_directory() / "load-options.json", dict[str, dict[str, Any]])
