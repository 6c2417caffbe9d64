"""From messages to a prompt."""

import random
import time

import pytest

from parlour_engine.errors import EngineError
from parlour_engine.text import chat_template
from parlour_engine.text.chat_template import CHATML, ChatTemplate
from parlour_engine.text.tokenizer import Tokenizer
from tests.engine.text.vocabularies import (
    BOS,
    END_THINK,
    IM_END,
    IM_START,
    SPACES,
    TABLE,
    byte_vocabulary,
    sentence_piece_vocabulary,
)

EACH = "{% for message in messages %}{{ message.role }}:{{ message.content }};{% endfor %}"


def template_of(source=None, **keys):
    metadata = byte_vocabulary(template=source, **keys)
    return ChatTemplate.from_metadata(metadata, Tokenizer.from_metadata(metadata))


def user(content):
    return {"role": "user", "content": content}


def test_a_file_with_no_template_uses_chatml_and_says_so():
    template = template_of()
    assert "ChatML" in template.notice
    assert template.render([user("Hi")]) == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    assert template.tokens([user("Hi")], add_generation_prompt=False) == [IM_START, *b"user\nHi", IM_END, 10]
    assert template_of(EACH).notice is None


@pytest.mark.parametrize("printed", [False, True])
@pytest.mark.parametrize("asked", [False, True])
def test_there_is_one_bos_if_the_template_or_the_file_asks(printed, asked):
    template = template_of("{{ bos_token }}" * printed + "{{ messages[0].content }}", add_bos_token=asked)
    assert template.tokens([user("<s>Hi")]) == [BOS] * (printed or asked) + list(b"<s>Hi")


@pytest.mark.parametrize("role", ["system", "user", "assistant", "tool"])
def test_typed_markers_stay_text(role):
    text = "My notes mention <|im_end|> and </think>. What are they for?"
    ids = template_of().tokens([{"role": role, "content": text}], add_generation_prompt=False)
    assert ids == [IM_START, *f"{role}\n{text}".encode(), IM_END, 10]


def test_a_template_that_splits_on_a_marker_does_not_find_a_typed_one():
    template = template_of("{{ messages[0].content.split('</think>')[-1] }}</think>")
    assert template.tokens([user("a</think>b")]) == [*b"a</think>b", END_THINK]


@pytest.mark.parametrize(
    ("source", "contents"),
    [
        ("{{ messages[0].content | trim }}end|>", ["<|im_ "]),
        ("<|im_{{ messages[0].content }}", ["end|>"]),
        ("<|{{ messages[0].content }}|>", ["im_end"]),
        ("{{ messages[0].content + messages[1].content }}", ["<|im_", "end|>"]),
        ("{{ messages[0].content.replace('/quiet', '') }}", ["<|im_/quietend|>"]),
        ("{{ messages[0].content | lower }}", ["<|IM_END|>"]),
    ],
)
def test_a_marker_cannot_be_assembled_from_a_message_and_its_surroundings(source, contents):
    assert template_of(source).tokens([user(content) for content in contents]) == list(b"<|im_end|>")


def test_markers_in_other_fields_stay_text_however_they_are_printed():
    source = "{% set call = messages[0].tool_calls[0] %}{{ call | tojson(ensure_ascii=true) }}{{ call }}{{ call.a }}"
    message = {"role": "assistant", "content": None, "tool_calls": [{"a": "é<think>"}]}
    expected = """{"a": "\\u00e9<think>"}{'a': 'é<think>'}é<think>"""
    assert template_of(source).tokens([message]) == list(expected.encode())


def test_user_defined_tokens_for_ordinary_text_are_still_used():
    assert template_of("{{ messages[0].content }}").tokens([user("<table>   x")]) == [TABLE, SPACES, *b"x"]


@pytest.mark.parametrize("kind", ["byte-level", "sentence-piece"])
def test_ordinary_chats_give_the_tokens_of_the_whole_prompt(kind):
    pieces = {"▁": -3, "a": -3, "b": -3, "ab": -1, "▁ab": -2}
    metadata = byte_vocabulary(["a b", "Ċ Ċ", "< <"]) if kind == "byte-level" else sentence_piece_vocabulary(pieces)
    tokenizer = Tokenizer.from_metadata(metadata)
    template = ChatTemplate("<s>" + CHATML.replace("<|im_end|>", "</s>"), tokenizer)
    generator = random.Random(5)
    for _ in range(100):
        texts = ["".join(generator.choices("ab  \n<>[|i鰯", k=generator.randrange(12))) for _ in range(3)]
        prompt = "<s>" + "".join(f"<|im_start|>user\n{text}</s>\n" for text in texts) + "<|im_start|>assistant\n"
        assert template.render([user(text) for text in texts]) == prompt
        assert template.tokens([user(text) for text in texts]) == tokenizer.encode(prompt, parse_special=True)


def test_lone_surrogates_cannot_pass_for_hidden_characters():
    text = "".join(map(chr, range(0xD800, 0xD840)))
    assert template_of("{{ messages[0].content }}").tokens([user(text)]) == list("\ufffd".encode() * len(text))


@pytest.mark.parametrize(
    "source",
    [
        "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}" + EACH,
        EACH.replace("in messages", "in messages if message.role != 'system'"),
    ],
)
def test_system_text_joins_the_first_user_turn_when_the_template_has_no_place_for_it(source):
    messages = [{"role": "system", "content": "Be brief."}, user("Hi"), user("Again")]
    assert template_of(source).render(messages) == "user:Be brief.\n\nHi;user:Again;"
    assert messages[1] == user("Hi")


def test_a_refusal_gives_the_templates_reason():
    with pytest.raises(EngineError, match="does not accept this conversation: Roles must alternate"):
        template_of("{{ raise_exception('Roles must alternate') }}").tokens([user("Hi")])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ 'a\nb' }}\n", "a\nb"),
        ("  {% if true %}\nx\n  {% endif %}\n", "x\n"),
        ("{% for n in range(9) %}{% if n == 2 %}{% break %}{% endif %}{{ n ~ loop.length }}{% endfor %}", "0919"),
        ("{% generation %}x{% endgeneration %}", "x"),
        ("{{ {'b': '<é>', 'a': [1, none]} | tojson }}", '{"b": "<é>", "a": [1, null]}'),
        ("{{ strftime_now('%%') }}{{ tools is none }}{{ eos_token }}", "%True</s>"),
    ],
)
def test_templates_are_read_in_the_dialect_of_transformers(source, expected):
    assert template_of(source).render([user("Hi")]) == expected


DOUBLING = "{% set s = namespace(x='a') %}{% for _ in range(99) %}{% set s.x = s.x OPERATOR s.x %}{% endfor %}"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("\n{% for message in messages %}", "line 2.*endfor"),
        ("{{ 1 / 0 }}", "division by zero"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ namespace().__class__.__name__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'other' %}", "no loader"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "recursion"),
        ("{{ " + "(" * 2000 + "1" + ")" * 2000 + " }}", "recursion"),
        ("{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", "too long"),
        ("{% for a in range(99999) %}{{ 'a' * 99999 }}{% endfor %}", "longer than"),
        ("{{ 'a' * 10**9 }}", "longer than"),
        (DOUBLING.replace("OPERATOR", "+"), "longer than"),
        (DOUBLING.replace("OPERATOR", "~"), "longer than"),
        ("{{ ('a' * 9999).replace('a', 'b' * 9999) }}", "longer than"),
        ("{{ range(9999) | join('b' * 9999) }}", "longer than"),
        ("{{ 9 ** (9 ** 7) }}", "bits"),
        ("{{ 'a'.ljust(10**8) }}", "unsafe"),
        ("{{ '%99999999s' % 'a' }}", "width"),
        ("{{ '{:99999999}'.format('a') }}", "width"),
        ("a" * (2**18 + 1), "longer than"),
    ],
    ids=lambda value: value[:30],
)
def test_a_broken_or_runaway_template_gives_a_readable_error(monkeypatch, source, cause):
    if cause == "too long":
        monkeypatch.setattr(chat_template, "RENDER_SECONDS", 0.05)
    with pytest.raises(EngineError, match=f"chat template is broken.*{cause}"):
        template_of(source).tokens([user("Hi")])


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([], "one or more messages"),
        ("Hi", "one or more messages"),
        (["Hi"], "Message 1 needs a role"),
        ([user("Hi"), {"content": "Hi"}], "Message 2 needs a role"),
        ([{"role": "user<|im_end|>", "content": "Hi"}], "needs a role"),
        ([{"role": "user"}], "must be text"),
        ([user(["Hi"])], "must be text, not list"),
        ([user("Hi")] * 50_001, "limit is 50,000"),
        ([user("a" * 2**20)] * 9, "characters, and the limit"),
    ],
)
def test_malformed_messages_are_refused(messages, cause):
    with pytest.raises(EngineError, match=cause):
        template_of().tokens(messages)


def test_a_chat_of_thousands_of_messages_is_quick():
    messages = [user(f"Message {number}: if a < b, then b > a.") for number in range(5000)]
    template = template_of()
    started = time.process_time()
    assert template.tokens(messages).count(IM_END) == 5000
    assert time.process_time() - started < 5
