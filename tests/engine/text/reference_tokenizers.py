"""Seeded texts, tokenizers trained on them, and llama.cpp as a judge where it is installed."""

import ctypes
import json
import random
import re
from functools import cache

import gguf
import pytest
from tokenizers import Tokenizer

from tests.engine.text import published

ASCII = [*"abetABT12390 ", "  ", "\n", "\n\n", "\r\n", "\t", "'s", "'LL", "the", " The", *".,!?()[]`$+/_-|"]
WIDE = [*"鰯とア한。，…🦦½٣"]
ACCENTED = ["é", "É", "e\u0301", "я", "Я"]
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


def texts(count, seed, units=(*ASCII, *WIDE, *ACCENTED)):
    generator = random.Random(seed)
    return ["".join(generator.choices(units, k=generator.randrange(1, 30))) for _ in range(count)]


@cache
def _trained(kind):
    """Each merge joins two neighbours drawn from a text that nothing splits, so a wrong split shows."""
    corpus = texts(600, 0, [*ASCII, *WIDE[:4], *ACCENTED])
    if kind == "bytes":
        letters = gguf.vocab.bytes_to_unicode()
        corpus = [
            text.encode().decode("latin-1").translate(letters) for text in corpus + texts(400, 1, [*WIDE, *"a1 ."])
        ]
        tokens = sorted(letters.values())
    else:
        corpus = [line.replace(" ", "▁") for text in corpus for line in text.split("\n")] + ["\n\n\n"] * 50
        tokens = ["<pad>", "<eos>", "<bos>", "<unk>", *BYTE_TOKENS, *sorted(set("".join(corpus)))]
    ids = {text: token for token, text in enumerate(tokens)}
    merges = []
    generator = random.Random(0)
    cut = "\0".join("".join(f" {letter} " for letter in text) for text in corpus)  # a space each side of a token
    neighbours = re.compile(" ([^ \0]+)  ([^ \0]+) ")
    while len(ids) < 2500:
        pair = neighbours.search(cut, generator.randrange(len(cut)))
        if pair and (joined := pair[1] + pair[2]) not in ids:
            ids[joined] = len(ids)
            merges.append((pair[1], pair[2]))
            cut = cut.replace(pair[0], f" {joined} ")
    return ids, merges


def byte_level():
    return published.byte_level(*_trained("bytes"), special=["<|endoftext|>"])


def gemma():
    tokenizer = published.with_byte_fallback(*_trained("characters"), special=["<pad>", "<eos>", "<bos>", "<unk>"])
    tokenizer["normalizer"] = published.MARK_SPACES
    tokenizer["pre_tokenizer"] = published.split({"String": " "}, "MergedWithPrevious")
    tokenizer["post_processor"] = published.beginning_with("<bos>", 2)
    published.add_tokens(tokenizer, ["▁▁"], normalized=False)
    return tokenizer


def encoder(tokenizer):
    """The library's own way from text to ids, with a tokenizer.json."""
    compiled = Tokenizer.from_str(json.dumps(tokenizer)).compile()
    return lambda text: compiled.encode(text).ids


@cache
def _llama_cpp():
    """Its own logger fails on a line that is cut inside a character. The cache keeps the new one alive."""
    library = pytest.importorskip("llama_cpp")
    logger = library.llama_log_callback(lambda _, line, __: print(line.decode(errors="replace"), end=""))
    library.llama_log_set(logger, None)
    return library, logger


def llama_cpp_tokens(path, samples, add_special=False):
    library, _ = _llama_cpp()
    settings = library.llama_model_default_params()
    settings.vocab_only = True
    model = library.llama_model_load_from_file(bytes(path), settings)
    assert model
    vocabulary = library.llama_model_get_vocab(model)
    results = []
    for data in map(str.encode, samples):
        ids = (ctypes.c_int32 * (3 * len(data) + 8))()
        results.append(ids[: library.llama_tokenize(vocabulary, data, len(data), ids, len(ids), add_special, False)])
    library.llama_model_free(model)
    return results
