"""The templates that stand in for Ollama's write the prompts that the publishers' own do."""

import pytest

from parlour_engine.files import ollama_templates
from parlour_engine.text.chat_template import ChatTemplate, TemplateOptions
from parlour_engine.text.tokenizer import Tokenizer
from tests.engine.text.vocabularies import byte_vocabulary, conformance_folder

ROLES = ("system", "user", "assistant", "user")
CHAT = [{"role": role, "content": f"Text {number}"} for number, role in enumerate(ROLES)]


def prompt(source, messages, thinking=None):
    template = ChatTemplate(source, Tokenizer.from_metadata(byte_vocabulary()))
    return template.render(messages, options=TemplateOptions(thinking=thinking))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("GEMMA3", "google-gemma-2-2b-it"),
        ("GEMMA4", "google-gemma-4-31B-it"),
        ("GPT_OSS", "openai-gpt-oss-120b"),
    ],
)
@pytest.mark.parametrize("thinking", [None, True])
@pytest.mark.parametrize("messages", [CHAT, CHAT[1:]], ids=["system", "none"])
def test_prompts_equal_the_publishers(ours, theirs, thinking, messages):
    published = (conformance_folder("templates") / f"{theirs}.jinja").read_text(encoding="utf-8")
    assert prompt(getattr(ollama_templates, ours), messages, thinking) == prompt(published, messages, thinking)


@pytest.mark.parametrize(
    ("ours", "ending"),
    [
        ("LLAMA3", "user<|end_header_id|>\n\nText 1<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n"),
        ("MISTRAL3", "[SYSTEM_PROMPT]Text 0[/SYSTEM_PROMPT][INST]Text 1[/INST]"),
        ("GEMMA3", "<start_of_turn>user\nText 0\n\nText 1<end_of_turn>\n<start_of_turn>model\n"),
    ],
)
def test_a_prompt_ends_where_the_reply_starts(ours, ending):
    assert prompt(getattr(ollama_templates, ours), CHAT[:2]).endswith(ending)
