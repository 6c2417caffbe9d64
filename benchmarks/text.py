"""Times the work around the forward pass: tokenizers, long chats, sampling, stop strings and drafting.

    python -m benchmarks.text MODEL...

A MODEL may hold only a vocabulary. Times are CPU time, but for the stalls.
"""

import argparse
import random
import string
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from benchmarks.tables import print_table
from parlour_engine import ChatRequest, JsonSchema, Message, Model, Tokenizer
from parlour_engine.files.gguf_file import GgufFile
from parlour_engine.generation.input_processor import InputProcessor
from parlour_engine.generation.speculative import NgramProposer, VerificationCostModel
from parlour_engine.text.chat_template import CHATML, ChatTemplate
from tests.random_model import Shape, write_model

PASTE_BYTES = (100_000, 1_000_000)
CHAT_MESSAGES = (200, 2000)
CONTEXTS = (4096, 262_144)
VOCABULARY = 250_000
REPLY_TOKENS = 100
DRAFTING_DEPTHS = (10_000, 100_000)

PROSE = " ".join(" ".join(topics.values()).split()) * 3
QUESTION = [{"role": "user", "content": "Why is the sky blue, and what colour is it on Mars?"}]
ALPHABETS = {
    "one word": string.ascii_lowercase,
    "white space": "   \t\n",
    "CJK": "".join(map(chr, range(0x4E00, 0x5A00))),
    "emoji": "".join(map(chr, range(0x1F600, 0x1F640))),
}
UNCUT = {"top_k": 0, "top_p": 1.0, "min_p": 0.0}
SETTINGS: dict[str, dict[str, Any]] = {
    "greedy": {"temperature": 0},
    "defaults": {},
    "nothing cut": UNCUT,
    "top_k 1,000": UNCUT | {"top_k": 1000},
    "top_k 100,000": UNCUT | {"top_k": 100_000},
    "top_p alone": UNCUT | {"top_p": 0.95},
    "min_p alone": UNCUT | {"min_p": 0.05},
    "top_p and min_p": {"top_k": 0},
    "penalties": {"repetition_penalty": 1.1, "frequency_penalty": 0.1, "penalty_window": 4096},
    "10,000 biases": {"logit_bias": dict.fromkeys(range(1000, 11_000), -1.0)},
    "20 log-probabilities": {"logprobs": 20},
    "a schema": {"constraint": JsonSchema({"type": "array", "items": {"type": "string"}, "minItems": 99})},
    "256 stop strings": {
        "stop": [f"{letter}{letter}!{number}" for number in range(16) for letter in "abcdefghijklmnop"]
    },
}


def milliseconds(work: Callable[[], object]) -> float:
    """Of CPU time."""
    began = time.process_time()
    work()
    return (time.process_time() - began) * 1000


def longest_stall(work: Callable[[], object]) -> float:
    """The most milliseconds that this thread waits for the interpreter while another does the work."""
    longest = 0.0
    with ThreadPoolExecutor(1) as pool:
        last = time.perf_counter()
        done = pool.submit(work)
        while not done.done():
            time.sleep(0.001)
            now = time.perf_counter()
            longest, last = max(longest, now - last), now
        done.result()
    return longest * 1000


def paste(kind: str, size_bytes: int) -> str:
    """Prose, or random characters of one of the alphabets."""
    if kind == "prose":
        return PROSE[:size_bytes]
    alphabet = ALPHABETS[kind]
    return "".join(random.Random(0).choices(alphabet, k=size_bytes // len(alphabet[0].encode())))


def tokenizer_row(path: Path) -> list[str]:
    """From the open file to a first question's tokens, and then the pastes."""
    metadata = GgufFile.open(path).metadata

    def start() -> None:
        Tokenizer.from_metadata(metadata).encode(QUESTION[0]["content"])

    tokenizer = Tokenizer.from_metadata(metadata)
    row = [path.stem, f"{tokenizer.vocabulary_size:,}", f"{milliseconds(start):.0f}", f"{longest_stall(start):.0f}"]
    row.append(f"{longest_stall(partial(tokenizer.encode, PROSE[: PASTE_BYTES[-1] // 2])):.0f}")
    template = ChatTemplate(CHATML, tokenizer)
    for kind in ("prose", *ALPHABETS):
        chats = ([{"role": "user", "content": paste(kind, size)}] for size in PASTE_BYTES)
        row.append(", ".join(f"{milliseconds(partial(template.tokens, chat)):,.0f}" for chat in chats))
    return row


def chat(messages: int) -> list[Message]:
    """An odd number of turns of 400 characters."""
    texts = (PROSE[number * 400 :][:400] for number in range(messages | 1))
    return [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]


def chat_row(path: Path) -> list[str]:
    """From a request to its tokens by the model's own template, for a chat that is new to it and for the next turn."""
    metadata = GgufFile.open(path).metadata
    tokenizer = Tokenizer.from_metadata(metadata)
    tokenizer.encode(PROSE[: PASTE_BYTES[-1] // 2])  # so that no column pays for building the whole vocabulary
    row = [path.stem]
    for context in CONTEXTS:
        for count in CHAT_MESSAGES:
            maker = InputProcessor(ChatTemplate.from_metadata(metadata, tokenizer), context)
            maker.make(ChatRequest(QUESTION))
            turns = (ChatRequest(chat(count)), ChatRequest(chat(count + 2)))
            row.append(", ".join(f"{milliseconds(partial(maker.make, turn)):,.0f}" for turn in turns))
    return row


def sampling_rows() -> Iterator[list[str]]:
    """Whole steps of a model that is almost nothing but its vocabulary. Its logits are flat, the hardest case."""
    with tempfile.TemporaryDirectory() as folder:
        path = write_model(Path(folder, "wide.gguf"), Shape(width=32, layers=1, vocabulary=VOCABULARY))
        with Model.load(path, threads=1) as model:

            def reply(tokens: int, options: dict[str, Any]) -> None:
                list(model.chat(QUESTION, max_tokens=tokens, seed=0, draft=False, **options))

            for name, options in SETTINGS.items():
                first = milliseconds(partial(reply, 1, options))
                each = milliseconds(partial(reply, REPLY_TOKENS, options)) / REPLY_TOKENS
                yield [name, f"{first:.0f}", f"{each:.2f}"]


def drafting_row(tokenizer: Tokenizer, depth: int) -> list[str]:
    """New prose after a chat of that many tokens."""
    tokens = tokenizer.encode(PROSE[: depth * 8])
    prompt, reply = tokens[:depth], tokens[depth : depth + 1000]
    drafter, costs = NgramProposer(prompt), VerificationCostModel()

    def follow() -> None:
        for token in reply:
            drafter.push(token)
            drafter.draft(costs, len(reply))

    return [
        f"{depth:,}",
        f"{milliseconds(partial(NgramProposer, prompt)):.1f}",
        f"{milliseconds(follow) / len(reply):.3f}",
    ]


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", metavar="MODEL", type=Path, nargs="+")
    options = parser.parse_args()
    headings = ("vocabulary", "tokens", "start", "stall at start", "stall in a first paste", "prose", *ALPHABETS)
    print_table("Tokenizers, ms. Pastes are of 0.1 MB and 1 MB", headings, map(tokenizer_row, options.models))

    sizes = [f"{count:,} messages, context {context:,}" for context in CONTEXTS for count in CHAT_MESSAGES]
    print_table("Long chats, ms for the first turn and the next", ("model", *sizes), map(chat_row, options.models))
    print_table(f"Sampling from {VOCABULARY:,} tokens, ms", ("setting", "first token", "each token"), sampling_rows())
    tokenizer = Tokenizer.from_gguf(options.models[0])
    drafting = (drafting_row(tokenizer, depth) for depth in DRAFTING_DEPTHS)
    print_table("Drafting, ms", ("tokens in the chat", "start", "each token"), drafting)


if __name__ == "__main__":
    main()
