"""Inserts numbered sources in a message, and parses the citations in its reply."""

import re
from collections.abc import Iterator, Sequence, Sized

from parlour.documents.records import Chunk

INSTRUCTION = "Answer from the sources above, and cite each one that you use by its number, like [1]."

CITATION = re.compile(r"(?<![A-Za-z_])\[(\d{1,4}(?: ?, ?\d{1,4})*)\]")
_SOURCE_HEADING = re.compile(r"^\[\d+\] (.+?)(?:, page \d+)?\n(`{3,})\n", re.MULTILINE)


def insert_sources(question: str, sources: Sequence[Chunk]) -> str:
    """Return the content of the user's message for the prompt. Source number N is `sources[N - 1]`.

    The sources go in the message that they were retrieved for, so the preceding prompt stays in the KV cache. Send the
    same text in later requests, or the prefill starts again from there.
    """
    if not sources:
        return question
    blocks = [format_source(number, source) for number, source in enumerate(sources, 1)]
    return "\n\n".join([*blocks, INSTRUCTION, question]).rstrip()


def format_source(number: int, source: Chunk) -> str:
    """The text goes between fences that are longer than any in it, so it cannot pose as another source."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", source.text))])
    return f"[{number}] {source.label}\n{fence}\n{source.text}\n{fence}"


def parse_sources(content: str) -> Iterator[tuple[str, str]]:
    """The file name and the text of each source that `insert_sources` put in a message."""
    end = 0 if INSTRUCTION in content else len(content)
    while heading := _SOURCE_HEADING.search(content, end):
        closing = content.find(f"\n{heading[2]}", heading.end())
        end = closing if closing >= 0 else len(content)
        yield heading[1], content[heading.end() : end]


def parse_citations(reply: str, sources: Sized) -> list[int]:
    """The sources that a reply cites, in the order that it first does. Numbers that no source has are left out."""
    numbers = (int(number) for citation in CITATION.findall(reply) for number in citation.split(","))
    return [number for number in dict.fromkeys(numbers) if 1 <= number <= len(sources)]
