"""llama.cpp reads the files that we write as we do, which is the evidence that we read other people's as it does.

These need the `judges` extra.
"""

import numpy as np
import pytest

from parlour_engine import Model
from parlour_engine.families.registry import build_program
from parlour_engine.files.gguf_file import GgufFile
from tests.engine.families.variants import DECODERS, ENCODERS, import_variant, prompt_for
from tests.interpreter import Interpreter, relative_error

llama_cpp = pytest.importorskip("llama_cpp")

DIFFERENT_THERE = {
    "falcon-rw": "has no ALiBi form of Falcon",
    "gemma3-scale": "derives the query scale from the size",
    "gpt-oss": "rounds YaRN's ramp",
    "gptj": "lacks the family",
    "mistral": "ignores the window",
    "phi3-short": "rounds the context up past the original one",
    "phi3-window": "ignores the window",
    "qwen3moe-unnormalised": "always normalises the shares, and has no dense layers",
}


@pytest.mark.parametrize("name", [name for name in DECODERS if name not in DIFFERENT_THERE])
def test_logits_agree(tmp_path, name):
    path = import_variant(tmp_path, name)
    tokens, context_length = prompt_for(name)
    peer = llama_cpp.Llama(str(path), n_ctx=context_length, logits_all=True, type_k=0, type_v=0, verbose=False)
    peer.eval(tokens.tolist())

    exact = Interpreter(build_program(GgufFile.open(path), context_length)[1], path)(tokens)

    assert relative_error(peer.scores[: len(tokens)], exact) < 5e-3


@pytest.mark.parametrize("name", ENCODERS)
def test_embeddings_agree(tmp_path, name):
    path, text = import_variant(tmp_path, name), "the hen crossed the sea " * 4
    peer = llama_cpp.Llama(str(path), embedding=True, verbose=False)

    with Model.load(path) as model:
        assert relative_error(model.embed([text]), np.array([peer.embed(text, normalize=True)])) < 5e-3
