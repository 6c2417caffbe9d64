import json
from itertools import pairwise

import pytest

from parlour_engine import Tokenizer
from parlour_engine.generation.output_processor import OutputProcessor
from parlour_engine.generation.tool_parsers import json_formats
from parlour_engine.generation.tool_parsers.gemma import GemmaFormat
from parlour_engine.generation.tool_parsers.qwen_xml import QwenXmlFormat
from parlour_engine.text.reasoning_parser import ReasoningParser
from parlour_engine.text.reply_syntax import (
    GEMMA_CHANNEL,
    HARMONY,
    MISTRAL_THINK,
    THINK_TAGS,
    Section,
    SpecialTokenSentinels,
)
from tests.chatting import request
from tests.engine.generation.forced_decoding import CONTROL, USER_DEFINED
from tests.engine.generation.test_tools import FORMATS, TOOLS
from tests.engine.text.test_reasoning_parser import CASES, sections
from tests.engine.text.vocabularies import byte_vocabulary
from tests.fuzzing import fuzz, mutate_bytes

READERS = {
    "Qwen 3": json_formats.TaggedFormat,
    "Qwen 3.5": QwenXmlFormat,
    "Llama 3": json_formats.LlamaFormat,
    "Llama 3 with its tag": json_formats.LlamaFormat,
    "Mistral Nemo": json_formats.MistralListFormat,
    "Mistral 3": json_formats.MistralFormat,
    "Gemma 4": GemmaFormat,
    "gpt-oss": json_formats.HarmonyFormat,
    "gpt-oss, recipient first": json_formats.HarmonyFormat,
    "general": json_formats.GeneralFormat,
}
SCRAPS = [
    *CONTROL,
    *USER_DEFINED,
    *("{", "}", "[", "]", '"', ",", ":", "\\", " ", "\n", "<", "a", "é", "🦦", "\0", "to=", "analysis", "call:"),
    *("NaN", "1e999", "9" * 5000, "None", '"\\ud800"', "\\udc00", "[" * 1500, '{"name": []}', "</parameter>"),
]


@pytest.fixture(scope="module")
def tokenizers():
    """With the markers as tokens, and as plain text."""
    marked = byte_vocabulary(control=["<|im_start|>", "<|im_end|>", *CONTROL], user_defined=USER_DEFINED)
    return [Tokenizer.from_metadata(vocabulary) for vocabulary in (marked, byte_vocabulary(user_defined=[]))]


def any_text(generator, call):
    text = "".join(generator.choices([call, call, generator.choice(CASES)[2], ""], k=2))
    for _ in range(generator.randrange(5)):
        start = generator.randrange(len(text) + 1)
        source = generator.choice([text, generator.choice(list(FORMATS.values()))[1]])
        scrap = generator.choice(["", generator.choice(SCRAPS), source[generator.randrange(len(source) + 1) :][:20]])
        text = text[:start] + scrap + text[start + generator.choice([0, 0, 1, 5]) :]
    return text


def test_any_reply_gives_whole_text_and_valid_calls_however_it_is_cut(tokenizers):
    def case(generator):
        name, tokenizer = generator.choice(list(FORMATS)), generator.choice(tokenizers)
        marks = SpecialTokenSentinels(tokenizer)
        calls = READERS[name](TOOLS, marks)
        syntax = HARMONY if "oss" in name else generator.choice([THINK_TAGS, MISTRAL_THINK, GEMMA_CHANNEL])
        opening = generator.choice(CASES)[1]
        openers = generator.choice([(), *[(calls.openers, calls.leading_openers())] * 4])
        text = any_text(generator, FORMATS[name][1])

        marked = marks.mark(text)
        cuts = sorted(generator.choices(range(len(marked) + 1), k=generator.choice([1, 3, 200])))
        pieces = [marked[start:end] for start, end in pairwise([0, *cuts, len(marked)])]
        whole, cut = (sections(ReasoningParser(syntax, marks, opening, *openers), each) for each in ([marked], pieces))
        assert cut == whole

        tokens = tokenizer.encode(text, parse_special=True)
        if generator.random() < 0.2:
            place = generator.randrange(len(tokens) + 1)
            tokens[place:place] = mutate_bytes(generator, "鰯🦦".encode())
        stops = generator.choices([scrap for scrap in SCRAPS if len(scrap) < 20], k=generator.choice([0, 0, 2]))
        parser = ReasoningParser(syntax, marks, opening, *openers)
        reader = OutputProcessor(request("Hi", stop=stops), tokenizer, parser, None, calls)
        spans = [span for token in [*tokens, *tokenizer.end_of_generation] for span in reader.push(1, token)]
        spans += reader.finish()

        assert "".join(text for section, text in spans if section is Section.ANSWER) == reader.text.text
        assert not any(stop in reader.text.text for stop in stops)
        "".join([*(span.text for span in spans), *(call.arguments for call in reader.tool_calls)]).encode()
        for call in reader.tool_calls:
            assert call.name in calls.tools
            assert isinstance(json.loads(call.arguments, parse_constant=pytest.fail), dict)
        return len(reader.tool_calls)

    assert set(fuzz(case, 300)) >= {0, 1, 2}
