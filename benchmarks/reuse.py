"""What the KV cache, batching and drafting save in a chat. Prints a table of docs/performance.md."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
from llama_cpp.llama_speculative import LlamaPromptLookupDecoding

from benchmarks import texts
from benchmarks.llama_cpp_engine import LlamaCpp
from benchmarks.tables import print_table, rate
from parlour_engine import ChatRequest, DiskCache, Finished, Message, Model, Sampling, Summary
from parlour_engine.cache.prefix_tree import get_common_prefix_length

GREEDY = Sampling(temperature=0)
REPLY_TOKENS = 160
SCRIPT_REPLY_TOKENS = 64
CONVERSATION = (
    "Tell me a story about a lighthouse keeper.",
    "Why is the sky blue, and why are sunsets red?",
    "How should I plan a week of walking in the mountains?",
    "Explain how vaccines work to a curious teenager.",
)
Row = tuple[str, str, str, str]


def user(text: str) -> Message:
    """A user's message."""
    return {"role": "user", "content": text}


def answer(
    model: Model, messages: Sequence[Message], most: int, sampling: Sampling = GREEDY, draft: bool = True
) -> Summary:
    """Run one request to its end."""
    *_, last = model.stream(ChatRequest(messages, sampling, most, draft=draft))
    assert isinstance(last, Finished)
    return last.summary


def reopening(path: Path, model: Model) -> Iterator[Row]:
    """Two `parlour ask` processes with the same 4,000 tokens."""
    command = [sys.executable, "-m", "parlour", "ask", "-m", str(path), "--json", "--max-tokens", "1"]
    text = texts.prose(model.tokenizer, 3960).encode()
    with tempfile.TemporaryDirectory() as home:
        cold, warm = (
            json.loads(
                subprocess.run(
                    [*command, "--threads", str(model.threads), question],
                    input=text,
                    capture_output=True,
                    check=True,
                    env={**os.environ, "PARLOUR_HOME": home},
                ).stdout
            )
            for question in ("What is this about?", "Name one type that it describes.")
        )
    first, second = cold["first_token_seconds"], warm["first_token_seconds"]
    work = f"first token on reopening {warm['prompt_tokens']:,} tokens in a new process"
    yield work, f"{second:.2f} s", f"{first:.1f} s to read them again", f"{first / second:.0f}x"


def changing(model: Model) -> Iterator[Row]:
    """Regenerate, then edit the end of the last message."""
    history = [user(texts.prose(model.tokenizer, 300, "import")), {"role": "assistant", "content": "Noted."}]
    answer(model, [*history, user("Summarise that in one line.")], 16)
    for work, question in (("regenerating", "one line"), ("editing two words", "three points")):
        again = answer(model, [*history, user(f"Summarise that in {question}.")], 16)
        read = f"{again.prompt_tokens - again.reused_tokens} of {again.prompt_tokens} tokens read"
        yield f"first token after {work}", f"{again.first_token_seconds:.2f} s", read, ""


def stopping(model: Model) -> Iterator[Row]:
    """Cancel from another thread, at several moments in a long prompt."""
    waits = []
    for number, delay in enumerate((0.05, 0.3, 0.55, 0.8, 1.05)):
        reply = model.submit(ChatRequest([user(f"{number} {texts.prose(model.tokenizer, 3000)}")]))
        timer = threading.Timer(delay, reply.cancel)
        began = time.perf_counter()
        timer.start()
        while model.busy:
            model.step()
        waits.append(time.perf_counter() - began - delay)
        timer.join()
    yield "Stop in the middle of a prompt, worst of five", f"{max(waits) * 1000:.0f} ms", "", ""


def lookup_rate(engine: LlamaCpp, model: Model, prompt: list[int], most_drafted: int) -> float:
    """Greedy decoding with llama-cpp-python's prompt lookup, or without it for 0."""
    lookup = LlamaPromptLookupDecoding(num_pred_tokens=most_drafted)
    tokens = [*prompt, int(engine.read(prompt[-1:], len(prompt) - 1).argmax())]
    began = time.perf_counter()
    while len(tokens) - len(prompt) < REPLY_TOKENS and tokens[-1] not in model.tokenizer.end_of_generation:
        draft = lookup(np.array(tokens, np.intc)).tolist() if most_drafted else []
        chosen = engine.read([tokens[-1], *draft], len(tokens) - 1, 1 + len(draft)).argmax(axis=1).tolist()
        tokens += chosen[: get_common_prefix_length(draft, chosen) + 1]
    return (len(tokens) - len(prompt) - 1) / (time.perf_counter() - began)


def drafting(model: Model, engine: LlamaCpp) -> Iterator[Row]:
    """The same reply with and without drafting."""
    passage = texts.prose(model.tokenizer, 170, "exceptions")
    tasks = {
        "proof-reading": "Correct the spelling in this text, and give all of it:\n\n"
        + passage.replace(" the ", " teh ", 5),
        "rewriting": f"Rewrite this text, saying 'fault' wherever it says 'error':\n\n{passage}",
        "editing code": f"Rename `prefix` to `margin` in this function, and give the whole function:\n\n{texts.code()}",
    }
    for work, task in tasks.items():
        plain, drafted = (answer(model, [user(task)], REPLY_TOKENS, draft=draft) for draft in (False, True))
        assert plain.text == drafted.text
        prompt = model.template.tokens([user(task)])
        engine.read(prompt, 0)
        theirs = max(lookup_rate(engine, model, prompt, most) for most in (3, 10))
        beside = f"{rate(plain.tokens_per_second)} plain; llama.cpp's lookup {rate(theirs)}"
        ratio = drafted.tokens_per_second / plain.tokens_per_second
        yield work, f"{rate(drafted.tokens_per_second)} tokens/s", beside, f"{ratio:.2f}x"

    pairs = [
        [
            answer(model, [user(question)], REPLY_TOKENS, Sampling(seed=1), draft).tokens_per_second
            for draft in (False, True)
        ]
        for question in CONVERSATION
    ]
    without, with_drafts = (statistics.median(rates) for rates in zip(*pairs, strict=True))
    ratio = statistics.median(second / first for first, second in pairs)
    yield "free conversation, drafting on", f"{rate(with_drafts)} tokens/s", f"{rate(without)} plain", f"{ratio:.2f}x"


def batching(model: Model) -> Iterator[Row]:
    """Rates are taken while all the replies are decoding."""

    def total_rate(questions: Sequence[str]) -> float:
        replies = [model.submit(ChatRequest([user(text)], Sampling(seed=1), 64, draft=False)) for text in questions]
        while any(len(reply.tokens) == reply.prompt_length for reply in replies):
            model.step()
        began, steps = time.perf_counter(), 0
        while not any(reply.reason for reply in replies):
            model.step()
            steps += 1
        seconds = time.perf_counter() - began
        while model.busy:
            model.step()
        return steps * len(replies) / seconds

    rounds = [(total_rate(CONVERSATION[:1]), total_rate(CONVERSATION)) for _ in range(3)]
    one, four = sorted(rounds, key=lambda pair: pair[1] / pair[0])[1]
    yield "four replies at once, drafting off", f"{rate(four)} tokens/s", f"{rate(one)} for one", f"{four / one:.2f}x"


def scripted_chat(path: Path, tokenizer_of: Model) -> Iterator[Row]:
    """Paste, three questions, an edit, a regeneration, a restart, one more question.

    llama.cpp gets Parlour's prompts and is made to write Parlour's replies, so the work is the same. It keeps the
    longest common prefix, as its server does, and is also given its state across the restart for nothing.
    """
    script = [
        (0, f"Here are my notes.\n\n{texts.prose(tokenizer_of.tokenizer, 2000, 'specialnames')}"),
        (2, "What are the notes about?"),
        (4, "Which methods do they mention?"),
        (6, "When is an instance destroyed?"),
        (6, "When is an instance created?"),
        (6, "When is an instance created?"),
        (8, "Give me one thing to remember."),
    ]
    messages: list[Message] = []
    turns = []
    ours = np.zeros(2)  # seconds to the first tokens, and to the ends
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        for number, (kept, text) in enumerate(script):
            if number in (0, len(script) - 1):
                running.close()
                cache = running.enter_context(DiskCache(folder))
                model = running.enter_context(Model.load(path, threads=tokenizer_of.threads, disk_cache=cache))
            messages[kept:] = [user(text)]
            began = time.perf_counter()
            reply = model.submit(ChatRequest(messages, Sampling(seed=number), SCRIPT_REPLY_TOKENS))
            while model.busy:
                model.step()
            summary = reply.summary()
            ours += summary.first_token_seconds, time.perf_counter() - began
            turns.append((reply.tokens[: reply.prompt_length], reply.tokens[reply.prompt_length : -1]))
            messages.append({"role": "assistant", "content": summary.text})

    theirs = np.zeros(2)
    held: list[int] = []
    with closing(LlamaCpp(path, 4096, tokenizer_of.threads)) as engine:
        for prompt, written in turns:
            began = time.perf_counter()
            shared = get_common_prefix_length(held, prompt[:-1])
            engine.read(prompt[shared:], shared)
            first_token = time.perf_counter() - began
            for position, token in enumerate(written, len(prompt)):
                engine.read([token], position)
            theirs += first_token, time.perf_counter() - began
            held = prompt + written
    for work, own, other in zip(("first tokens", "whole replies"), ours, theirs, strict=True):
        yield f"scripted chat, waiting for {work}", f"{own:.1f} s", f"llama.cpp {other:.1f} s", f"{other / own:.2f}x"


def main() -> None:
    """Run every row on one model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, metavar="GGUF")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    path = options.model
    with Model.load(path, threads=options.threads) as model, closing(LlamaCpp(path, 1024, options.threads)) as engine:
        parts = (
            reopening(path, model),
            changing(model),
            stopping(model),
            drafting(model, engine),
            batching(model),
            scripted_chat(path, model),
        )
        print_table(path.stem, ("work", "Parlour", "beside", "gain"), (row for part in parts for row in part))


if __name__ == "__main__":
    main()
