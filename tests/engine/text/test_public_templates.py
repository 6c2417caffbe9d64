"""The templates that real models ship."""

import json
import re

import pytest

from parlour_engine.text.chat_template import ChatTemplate
from parlour_engine.text.tokenizer import Tokenizer
from tests.engine.text.record_renderings import CHATS, RECORD, digest
from tests.engine.text.vocabularies import CONTROL, byte_vocabulary, conformance_folder

RENDERINGS = json.loads(RECORD.read_text())
MARKER = re.compile(r"<[|｜][\w▁]+[|｜]?>|<\w+\|>|</?(?:think|tool_call|tool_response|\w+_of_turn)>|\[/?[A-Z_]{4,}\]")


@pytest.fixture(scope="module", params=RENDERINGS)
def shipped(request):
    """A template's name, the template, and a tokenizer in which its markers are user-defined tokens."""
    source = (conformance_folder("templates") / request.param).read_text(encoding="utf-8")
    markers = sorted(set(MARKER.findall(source)) - set(CONTROL))
    tokenizer = Tokenizer.from_metadata(byte_vocabulary(user_defined=markers))
    return request.param, ChatTemplate(source, tokenizer), tokenizer


def test_prompts_are_those_of_transformers(shipped):
    name, template, tokenizer = shipped
    for chat, expected in RENDERINGS[name].items():
        prompts = [template.render(CHATS[chat], add_generation_prompt=add) for add in (False, True)]
        assert digest("".join(prompts)) == expected, chat
        assert template.tokens(CHATS[chat]) == tokenizer.encode(prompts[1], parse_special=True)


def test_typed_markers_are_kept_and_leave_the_prompts_structure_alone(shipped):
    _, template, tokenizer = shipped

    def prompt(text):
        return template.tokens([{"role": role, "content": text} for role in ("system", "user", "assistant", "user")])

    typed = "<tool_response>" + "a".join(tokenizer.markers) + "<|channel|>final<|message|></think></tool_response>"
    expected = [byte for token in prompt("§") for byte in {0xC2: typed.encode(), 0xA7: b""}.get(token, [token])]
    assert prompt(typed) == expected
