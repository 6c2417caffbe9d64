"""What loading takes from a file besides its weights: the template, the sampling settings, and warnings."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from parlour_engine.errors import EngineError
from parlour_engine.families.config import Config
from parlour_engine.files.metadata import Metadata
from parlour_engine.loader.load import LoadedBackend
from parlour_engine.options import Sampling
from parlour_engine.text.chat_template import ChatTemplate
from parlour_engine.text.tokenizer import Tokenizer


def read_template(config: Config, override: str | None) -> ChatTemplate:
    """The file's tokenizer and its template, or `override`, ready for the first prompt."""
    tokenizer = Tokenizer.from_metadata(config.metadata)
    if tokenizer.vocabulary_size != config.vocabulary:
        raise config.metadata.invalid("tokenizer.ggml.tokens", f"{config.vocabulary:,} long, like the embeddings")
    template = ChatTemplate.from_metadata(config.metadata, tokenizer, override)
    if not config.pooling:
        template.compile()
    return template


def list_load_warnings(config: Config, template: ChatTemplate, loaded: LoadedBackend) -> Iterator[str]:
    """What a person should know of how the model was loaded."""
    length = loaded.memory.context_length
    yield from loaded.notices
    if template.notice and not config.pooling:
        yield template.notice
    if not loaded.memory.repack:
        yield "The model does not fit in free memory, so it runs from its file, more slowly."
    if length > config.trained_context:
        yield f"The model was trained on {config.trained_context:,} tokens, and may answer badly past that."
    if config.context_length and config.context_length > length:
        yield f"The model has learnt only {length:,} positions, so that is its context."


def read_default_sampling(metadata: Metadata) -> Sampling:
    """The defaults, with what the file suggests. A suggestion that is out of range is passed over."""
    sampling = Sampling()
    keys = {"temperature": "temp", "top_p": "top_p", "min_p": "min_p", "repetition_penalty": "penalty_repeat"}
    for name, key in keys.items():
        with suppress(EngineError):
            setting: dict[str, Any] = {name: metadata.number(f"general.sampling.{key}")}
            sampling = replace(sampling, **setting)
    with suppress(EngineError):
        sampling = replace(sampling, top_k=metadata.integer("general.sampling.top_k"))
    return sampling
