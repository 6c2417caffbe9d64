"""Answers /v1/embeddings, in batches between the steps of replies."""

import asyncio
import base64
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from parlour.engine_thread import EngineThread
from parlour.engine_thread.events import ModelUnavailableError
from parlour.server.errors import ApiError, build_server_error, build_unsupported_error
from parlour.server.openai.protocol import EmbeddingBody
from parlour_engine import ContextOverflow, Model

_BATCH_CHARACTERS = 4000
"""Replies wait while a batch is computed."""


class EmbeddingsHandler:
    """Computes one request at a time."""

    def __init__(self, engine: EngineThread) -> None:
        self._engine = engine
        self._lock = asyncio.Lock()

    async def build_response(self, body: EmbeddingBody, name: str, path: Path) -> dict[str, Any]:
        """The whole response."""
        vectors: list[str | list[float]] = []
        tokens = 0
        batches = _split_batches(_parse_texts(body))
        async with self._lock:  # Two requests for different models could otherwise swap them at every batch.
            for batch in batches:
                work = partial(_embed_batch, body, batch, len(vectors))
                try:
                    more, count = await asyncio.wrap_future(self._engine.call_with_embedding_model(work, path))
                except ModelUnavailableError as error:
                    raise build_server_error(error) from None
                vectors += more
                tokens += count
        data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        return {
            "object": "list",
            "model": name,
            "data": data,
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }


def _embed_batch(
    body: EmbeddingBody, texts: list[str], first: int, model: Model
) -> tuple[Sequence[str | list[float]], int]:
    """`first` is the index of `texts[0]` in the request's input."""
    if body.dimensions not in (None, model.embedding_width):
        raise build_unsupported_error("dimensions", f"This model's vectors have {model.embedding_width} dimensions.")
    try:
        rows = model.embed(texts)
    except ContextOverflow as error:
        # The last is not counted again, since it may be huge. Such a text is alone in its batch.
        counts = [len(model.tokenizer.encode(text, add_special=True)) for text in texts[:-1]]
        location = f"input[{first + [*counts, error.needed].index(error.needed)}]"
        message = f"{location} has {error.needed:,} tokens, and the model reads up to {error.available:,}. Split it."
        raise ApiError(400, message, "context_length_exceeded", location) from None
    tokens = sum(len(model.tokenizer.encode(text, add_special=True)) for text in texts)
    if body.encoding_format == "float":
        return rows.tolist(), tokens
    return [base64.b64encode(row.astype("<f4").tobytes()).decode() for row in rows], tokens


def _parse_texts(body: EmbeddingBody) -> list[str]:
    given = [body.input] if isinstance(body.input, str) else body.input
    texts = [text for text in given if isinstance(text, str)]
    if len(texts) < len(given):
        raise build_unsupported_error(
            "input", "input must be text. A client's token ids are those of another model's tokenizer."
        )
    if not all(texts):
        raise ApiError(400, "input may not hold an empty text.", param="input")
    return texts


def _split_batches(texts: list[str]) -> list[list[str]]:
    batches: list[list[str]] = []
    capacity = 0
    for text in texts:
        if len(text) > capacity:
            batches.append([])
            capacity = _BATCH_CHARACTERS
        batches[-1].append(text)
        capacity -= len(text)
    return batches
