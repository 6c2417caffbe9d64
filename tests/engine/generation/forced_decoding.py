"""A tiny model that has every family's markers, and a logit bias that forces its output."""

from parlour_engine import Finished, Reply
from tests.random_model import CHATML, Shape, write_model

CONTROL = [
    *("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|return|>", "<|call|>"),
    *("<|python_tag|>", "<|eot_id|>", "[TOOL_CALLS]", "[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]", "</s>"),
    *("<turn|>", "<|tool_response>"),
]
USER_DEFINED = [
    *("<think>", "</think>", "<tool_call>", "</tool_call>"),
    *("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>'),
]


def write_marked_model(path):
    def add_markers(writer, _):
        keys = writer.kv_data[0]
        keys["tokenizer.ggml.tokens"].value[259:] = CONTROL + USER_DEFINED
        keys["tokenizer.ggml.token_type"].value[259:] = [3] * len(CONTROL) + [4] * len(USER_DEFINED)

    return write_model(path, Shape(vocabulary=259 + len(CONTROL) + len(USER_DEFINED), context=8192), edit=add_markers)


def create_template(*signs, opening=""):
    """ChatML that shows its tools and mentions a family's syntax, which is how a family is recognised."""
    return f"{{# {' '.join(signs)} #}}{{{{ tools | tojson if tools }}}}{CHATML}{opening}"


def force_tokens(monkeypatch, tokens):
    """Biases every reply to generate these tokens and then end. A constraint still takes precedence."""
    run = Reply.run

    def steered(reply, *arguments):
        result = run(reply, *arguments)
        wanted = [*tokens, 257][min(len(reply.tokens) - reply.prompt_length, len(tokens))]
        result.bias = [(wanted, 1e4)]
        return result

    monkeypatch.setattr(Reply, "run", steered)
    monkeypatch.setattr(Reply, "draft", lambda *_: [])


def generate_forced(model, monkeypatch, text, request):
    """The events of a reply that is forced to generate the text."""
    with monkeypatch.context() as patch:
        force_tokens(patch, model.tokenizer.encode(text, parse_special=True))
        events = list(model.stream(request))
    assert isinstance(events[-1], Finished)
    return events
