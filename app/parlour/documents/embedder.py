"""The embedding model, as indexing and searching use it."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from parlour.engine_thread import EngineThread
from parlour.engine_thread.events import ModelRole
from parlour.settings import LoadOptions
from parlour.utils.tasks import raise_if_cancelled, wait_for_result
from parlour_engine import EngineError
from parlour_engine.files.fingerprint import Fingerprint
from parlour_engine.files.gguf_file import GgufFile
from parlour_engine.loader.model_info import ModelTask
from parlour_engine.survey import survey

DEFAULT_EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

_CONTEXT_TOKENS = 512

type Vectors = NDArray[np.float32]


class Embedder(Protocol):
    """Safe to use from any thread except the engine thread."""

    fingerprint: str
    """Alphanumeric. Vectors are comparable only if their embedders have the same fingerprint."""
    max_tokens: int

    def count_tokens(self, text: str) -> int:
        """Count the tokens of `text`, without special tokens."""

    def embed(self, texts: Sequence[str], background: bool = False, cancel: threading.Event | None = None) -> Vectors:
        """Return a unit vector for each text, truncated to the model's context."""


class ModelEmbedder:
    """An `Embedder` for a model file. The model runs on the engine thread, and construction blocks until it loads."""

    def __init__(self, path: Path, engine: EngineThread) -> None:
        info = survey(path)
        if info.purpose is not ModelTask.EMBEDDING:
            raise EngineError(f"{path} is not an embedding model. Choose one such as {DEFAULT_EMBEDDING_MODEL}.")
        with closing(Fingerprint(*GgufFile.open(path).parts)) as fingerprint:
            self.fingerprint = fingerprint.digest()
        self._engine = engine
        self._lease = ExitStack()
        options = LoadOptions(context_length=min(info.trained_context, _CONTEXT_TOKENS))
        self._model = self._lease.enter_context(engine.lease_model(path, options, ModelRole.EMBEDDING))
        self.max_tokens = self._model.context_length - len(self._model.tokenizer.encode("", add_special=True))

    def count_tokens(self, text: str) -> int:
        """Count the tokens of `text`, without special tokens."""
        return len(self._model.tokenizer.encode_plain(text))

    def embed(self, texts: Sequence[str], background: bool = False, cancel: threading.Event | None = None) -> Vectors:
        """Return a unit vector for each text, truncated to the model's context."""
        raise_if_cancelled(cancel)
        return wait_for_result(self._engine.call(lambda: self._model.embed(texts, truncate=True), background), cancel)

    def close(self) -> None:
        """Release the model, without waiting."""
        self._lease.close()
