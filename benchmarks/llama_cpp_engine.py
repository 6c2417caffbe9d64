"""llama.cpp through the low-level API of llama-cpp-python, so that its Python layer costs nothing.

As a program, `MODEL THREADS REPACK TOKENS` loads a model and reads a prompt of that length.
"""

import ctypes
import random
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import llama_cpp as api
import numpy as np
from numpy.typing import NDArray

BATCH_TOKENS = 2048

_silence = api.llama_log_callback(lambda *_: None)
api.llama_log_set(_silence, ctypes.c_void_p())
api.llama_backend_init()


class LlamaCpp:
    """One model with one sequence."""

    def __init__(self, path: Path, positions: int, threads: int, repack: bool = True, flash: bool = True) -> None:
        model_options = api.llama_model_default_params()
        model_options.use_extra_bufts = repack
        self._model = api.llama_model_load_from_file(bytes(path), model_options)
        if not self._model:
            raise SystemExit(f"llama.cpp cannot load {path}.")
        options = api.llama_context_default_params()
        options.n_ctx = positions
        options.n_batch = BATCH_TOKENS
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = int(flash)
        self._context = api.llama_init_from_model(self._model, options)
        self._vocabulary = api.llama_vocab_n_tokens(api.llama_model_get_vocab(self._model))

    def close(self) -> None:
        """Give back the memory."""
        api.llama_free(self._context)
        api.llama_model_free(self._model)

    def read(self, tokens: Sequence[int], start: int, outputs: int = 1) -> NDArray[np.float32]:
        """Drop what the cache holds from `start` on, read tokens, and return the logits of the last few."""
        api.llama_memory_seq_rm(api.llama_get_memory(self._context), 0, start, -1)
        for first in range(0, len(tokens), BATCH_TOKENS):
            part = tokens[first : first + BATCH_TOKENS]
            ids = (api.llama_token * len(part))(*part)  # the batch only points at it
            batch = api.llama_batch_get_one(ids, len(part))
            wanted = (ctypes.c_int8 * len(part))(
                *(first + index >= len(tokens) - outputs for index in range(len(part)))
            )
            batch.logits = wanted
            if api.llama_decode(self._context, batch) != 0:
                raise SystemExit("llama.cpp failed to decode.")
        return np.ctypeslib.as_array(api.llama_get_logits(self._context), (outputs, self._vocabulary))

    def rate(self, depth: int, count: int, chunk: int | None = None) -> float:
        """Tokens a second for `count` random tokens after `depth`."""
        tokens = random.choices(range(self._vocabulary), k=count)
        chunk = chunk or count
        began = time.perf_counter()
        for first in range(0, count, chunk):
            self.read(tokens[first : first + chunk], depth + first)
        return count / (time.perf_counter() - began)


if __name__ == "__main__":
    path, threads, repack, tokens = sys.argv[1:]
    LlamaCpp(Path(path), 512, int(threads), repack == "1").rate(0, int(tokens))
    print("done", flush=True)
