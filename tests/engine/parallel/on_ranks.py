"""Runs under mpiexec. Rank 0 puts a shared model through its paces, and pickles what came of each."""

import pickle
import sys
from pathlib import Path

import numpy as np

from parlour_engine import ChatRequest, EngineError, Finished, Sampling
from parlour_engine.backend.batch import SequenceInput
from parlour_engine.backend.kv_layout import BlockCounts
from parlour_engine.parallel import Job

TOKENS = np.random.default_rng(0).integers(0, 256, (2, 150))
QUESTION = "Tell me of the otters that live along the river, and of what they eat. " * 2


def logits(model):
    context = model.context(sequences=2)
    return np.concatenate([context.forward(TOKENS[:, :-1]), context.forward(TOKENS[:, -1:])], axis=1)


def request(question):
    return ChatRequest([{"role": "user", "content": question}], Sampling(temperature=0), max_tokens=12)


def reply(model, question):
    *_, last = model.stream(request(question))
    return last.summary.text, last.summary.reused_tokens


def refusal(work):
    try:
        work()
    except EngineError as error:
        return str(error)
    return None


def cancelled(job, model, question):
    """Cancel between two all-reduces. Return how many the step made, and how the reply ended."""
    submitted, real_sum, before = model.submit(request(question)), job.link.sum, job.link.sums
    job.link.sum = lambda floats: (real_sum(floats), submitted.cancel())
    (ending,) = (event for event in model.step() if isinstance(event, Finished))
    job.link.sum = real_sum
    return job.link.sums - before, ending.summary.reason


def lead(job, folder):
    seen = {}
    with job.load(folder / "dense.gguf", threads=1) as model:
        seen["logits"] = logits(model)
        seen["chosen"] = model.context(2).forward(TOKENS, last_only=True, vocabulary=[258, 3])
        before = job.link.sums
        model.context().forward([[1]])
        seen["sums"] = job.link.sums - before
        seen["cancelled"] = cancelled(job, model, QUESTION)
        seen["replies"] = [reply(model, QUESTION + ending) for ending in ("", "Why?")]
        seen["bad_step"] = refusal(
            lambda: model.backend.forward(model.backend.new_pool(BlockCounts(1)), [SequenceInput([999], 0, [0], 1)])
        )
        context = model.context()
        context.forward([[1, 2]])
        seen["saving"] = refusal(lambda: context.save(folder / "state"))
        seen["embedding"] = refusal(lambda: model.embed(["otter"]))
        seen["logits_after"] = logits(model)
    with job.load(folder / "dense.gguf", threads=1) as model:
        seen["cold_reply"] = reply(model, QUESTION + "Why?")
    for name in ("other", "missing"):
        seen[name] = refusal(lambda name=name: job.load(folder / f"{name}.gguf"))
    with job.load(folder / "copied.gguf", threads=1) as model:
        (folder / "last" / "copied.gguf").write_bytes(b"")
        seen["changed"] = refusal(lambda: logits(model))
    (folder / "seen.pickle").write_bytes(pickle.dumps(seen))


def last_ranks_copy(path):
    return path if path.stem == "dense" else path.parent / "last" / path.name


if __name__ == "__main__":
    with Job() as job:
        if job.rank == 0:
            lead(job, Path(sys.argv[1]))
        else:
            job.follow(last_ranks_copy if job.rank == job.link.size - 1 else Path)
