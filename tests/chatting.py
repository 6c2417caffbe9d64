"""Short ways to talk to a model in tests. The tiny model has a token per byte and never ends its turn."""

import random
import string

from parlour_engine import ChatRequest, Finished, Sampling

GREEDY = Sampling(temperature=0)


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def letters(count, seed=0):
    return "".join(random.Random(seed).choices(string.ascii_lowercase, k=count))


def request(messages, max_tokens=8, sampling=GREEDY, **options):
    return ChatRequest([user(messages)] if isinstance(messages, str) else messages, sampling, max_tokens, **options)


def drain(model):
    events = []
    while model.busy:
        events += model.step()
    return events


def finish(model, *arguments, **options):
    """Submit a request and return its ended reply."""
    reply = model.submit(request(*arguments, **options))
    assert isinstance(drain(model)[-1], Finished)
    return reply


def get_generated_tokens(reply):
    return reply.tokens[reply.prompt_length :]


def generate_cold_greedy(model, reply):
    """What a context with no cache, batch or draft writes after the same prompt."""
    context = model.context()
    tokens = reply.tokens[: reply.prompt_length]
    while len(tokens) < len(reply.tokens):
        tokens.append(int(context.forward([tokens[context.length :]], last_only=True).argmax()))
    return tokens[reply.prompt_length :]
