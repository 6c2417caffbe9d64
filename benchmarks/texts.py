"""Real prose and code for benchmarks, from Python's own documentation and library."""

import inspect
import textwrap
from pydoc_data.topics import topics

from parlour_engine import Tokenizer


def prose(tokenizer: Tokenizer, tokens: int, topic: str = "types") -> str:
    """The start of a chapter of the language reference, that many tokens long."""
    return tokenizer.decode(tokenizer.encode(" ".join(topics[topic].split()))[:tokens])


def code() -> str:
    """One function of about 300 tokens."""
    return inspect.getsource(textwrap.indent)
