"""Offering tools, enforcing their schemas and reading the calls, in each family's format."""

import json

import jsonschema
import pytest

from parlour_engine import EngineError, FinishReason, JsonSchema, Sampling, Tool
from parlour_engine.text.chat_template import TemplateOptions
from tests.chatting import request, user
from tests.engine.generation.forced_decoding import create_template, generate_forced
from tests.engine.text.vocabularies import conformance_folder

TRIP = Tool(
    "plan_trip",
    "Plans a trip.",
    {
        "type": "object",
        "properties": {
            "city": {"type": "string"},
            "days": {"type": "integer", "minimum": 1, "maximum": 30},
            "mode": {"enum": ["rail", "sea"]},
            "stops": {"type": "array", "items": {"$ref": "#/$defs/stop"}, "maxItems": 2},
            "wet": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
        },
        "required": ["city", "days"],
        "$defs": {
            "stop": {
                "type": "object",
                "properties": {"late": {"type": "boolean"}},
                "required": ["late"],
                "additionalProperties": False,
            }
        },
    },
    strict=True,
)
CLOCK = Tool("clock")
TOOLS = [TRIP, CLOCK]
ARGUMENTS = {"city": '12 "Zoë" {a:b},\n</x>', "days": 3, "stops": [{"late": True}]}
AS_JSON = json.dumps(ARGUMENTS, ensure_ascii=False)
NAMED = f'{{"name": "plan_trip", "arguments": {AS_JSON}}}'
NAMED_CLOCK = '{"name": "clock", "arguments": {}}'
BOTH = [("plan_trip", ARGUMENTS), ("clock", {})]

# The signs of each format in a template, a reply in that format, and its calls.
FORMATS = {
    "Qwen 3": (
        ("<tool_call>", "arguments", "tool_calls"),
        f"<tool_call>\n{NAMED}\n</tool_call>\n<tool_call>\n{NAMED_CLOCK}\n</tool_call>",
        BOTH,
    ),
    "Qwen 3.5": (
        ("<tool_call>", "<function="),
        f"<tool_call>\n<function=plan_trip>\n<parameter=city>\n{ARGUMENTS['city']}\n</parameter>\n"
        '<parameter=days>\n3\n</parameter>\n<parameter=stops>\n[{"late": true}]\n</parameter>\n</function>\n'
        "</tool_call>\n<tool_call>\n<function=clock>\n</function>\n</tool_call>",
        BOTH,
    ),
    "Llama 3": (("<|start_header_id|>", "ipython"), NAMED.replace("arguments", "parameters"), BOTH[:1]),
    "Llama 3 with its tag": (
        ("<|start_header_id|>", "ipython"),
        '<|python_tag|>{"type": "function", ' + NAMED[1:].replace("arguments", "parameters"),
        BOTH[:1],
    ),
    "Mistral Nemo": (("[TOOL_CALLS]",), f"[TOOL_CALLS][{NAMED}, {NAMED_CLOCK}]", BOTH),
    "Mistral 3": (
        ("[TOOL_CALLS]", "[ARGS]"),
        f"[TOOL_CALLS]plan_trip[ARGS]{AS_JSON}[TOOL_CALLS]clock[CALL_ID]a1b2c3d4e[ARGS]{{}}",
        BOTH,
    ),
    "Gemma 4": (
        ("<|tool_call>", "<|channel>thought", "<channel|>"),
        f'<|tool_call>call:plan_trip{{city:<|"|>{ARGUMENTS["city"]}<|"|>,days:3,stops:[{{late:true}}]}}<tool_call|>'
        "<|tool_call>call:clock{}<tool_call|><|tool_response>",
        BOTH,
    ),
    "gpt-oss": (
        ("<|channel|>analysis<|message|>",),
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
        f"<|channel|>commentary to=functions.plan_trip <|constrain|>json<|message|>{AS_JSON}<|call|>",
        BOTH[:1],
    ),
    "gpt-oss, recipient first": (
        ("<|channel|>analysis<|message|>",),
        f" to=functions.plan_trip<|channel|>commentary json<|message|>{AS_JSON}<|call|>",
        BOTH[:1],
    ),
    "general": ((), f"{NAMED}\n{NAMED_CLOCK}", BOTH),
}
PUBLIC = [
    *("Qwen-Qwen2.5-7B-Instruct", "Qwen-Qwen3-0.6B", "Qwen3.5-4B", "google-gemma-4-31B-it", "openai-gpt-oss-120b"),
    *("meta-llama-Llama-3.1-8B-Instruct", "mistralai-Mistral-Nemo-Instruct-2407"),
]


def calls_of(summary):
    return [(call.name, json.loads(call.arguments)) for call in summary.tool_calls]


def calling(*calls, **fields):
    listed = [{"id": f"call_{name}", "function": {"name": name, "arguments": json.dumps(args)}} for name, args in calls]
    return {"role": "assistant", "content": None, "tool_calls": listed, **fields}


def result(name, text):
    return {"role": "tool", "tool_call_id": f"call_{name}", "content": text}


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize("name", FORMATS)
def test_calls_are_read_in_each_format(load_marked, monkeypatch, name, choice):
    signs, text, expected = FORMATS[name]
    model = load_marked(create_template(*signs))
    summary = generate_forced(model, monkeypatch, text, request("Go", 500, tools=TOOLS, tool_choice=choice))[-1].summary
    assert (calls_of(summary), summary.text, summary.reason) == (expected, "", FinishReason.TOOL_CALLS)
    assert len({call.id for call in summary.tool_calls}) == len(expected)


@pytest.mark.parametrize("name", FORMATS)
def test_a_call_that_begins_freely_is_still_held_to_the_schema(load_marked, monkeypatch, name):
    signs, text, _ = FORMATS[name]
    model = load_marked(create_template(*signs))
    wrong = text.replace(": 3", ": x").replace(":3", ":x").replace("\n3\n", "\nx\n")
    assert wrong != text
    summary = generate_forced(model, monkeypatch, wrong, request("Go", 500, tools=TOOLS))[-1].summary
    jsonschema.validate(calls_of(summary)[0][1], TRIP.parameters)


@pytest.mark.parametrize("name", FORMATS)
def test_a_random_model_that_must_call_a_tool_writes_valid_arguments(load_marked, name):
    model = load_marked(create_template(*FORMATS[name][0]))
    closers = model.tokenizer.encode('"<|"|><channel|><|end|>', parse_special=True)
    bias = dict.fromkeys(closers, 4.0)
    if name == "Qwen 3.5":  # Nothing but luck would spell the end of a string here.
        bias = dict.fromkeys(range(256), -100.0) | dict.fromkeys(b'\n<>/"[]{}:, 0123456789', 0.0)
        properties = TRIP.parameters["properties"] | {"city": {"const": "7"}}
        tool = Tool(TRIP.name, parameters=TRIP.parameters | {"properties": properties}, strict=True)
    else:
        tool = TRIP
    for seed in range(8):
        sampling = Sampling(temperature=1.5, top_k=0, top_p=1, min_p=0, seed=seed)
        asked = request("Go", 1500, sampling, tools=[tool, CLOCK], tool_choice=tool, logit_bias=bias)
        [(called, arguments)] = calls_of(list(model.stream(asked))[-1].summary)
        assert called == tool.name
        jsonschema.validate(arguments, tool.parameters)


@pytest.mark.parametrize("name", PUBLIC)
def test_a_call_as_the_models_own_template_writes_it_is_read_back(load_marked, monkeypatch, name):
    model = load_marked((conformance_folder("templates") / f"{name}.jinja").read_text("utf-8"))
    options = TemplateOptions(thinking=True, tools=[tool.declaration() for tool in TOOLS])
    function = {"name": TRIP.name, "arguments": ARGUMENTS}
    call = {"role": "assistant", "content": "", "tool_calls": [{"id": "abcdefghi", "function": function}]}
    prompt = model.template.render([user("Go")], options)
    whole = model.template.render([user("Go"), call], options, add_generation_prompt=False)
    assert whole.startswith(prompt)
    text = whole.removeprefix(prompt).replace(', "id": "abcdefghi"', "")

    for choice in ("auto", "required"):
        asked = request("Go", 500, tools=TOOLS, tool_choice=choice, thinking=True)
        assert calls_of(generate_forced(model, monkeypatch, text, asked)[-1].summary) == BOTH[:1]


@pytest.mark.parametrize(
    "name", [*PUBLIC, "google-gemma-2-2b-it", "LFM2.5-Instruct", "microsoft-Phi-3.5-mini-instruct"]
)
def test_tools_calls_and_results_reach_the_model_as_text(load_marked, name):
    model = load_marked((conformance_folder("templates") / f"{name}.jinja").read_text("utf-8"))

    def prompt(text):
        turn = calling(("plan_trip", {"city": text}), ("clock", {}), content="One moment.", reasoning_content="Hm.")
        messages = [user("Go"), turn, result("plan_trip", f"Booked {text}"), result("clock", "Noon")]
        reply = model.submit(request(messages, tools=[Tool("plan_trip", f"Plans {text}", TRIP.parameters), CLOCK]))
        return model.tokenizer.decode(reply.tokens), [token for token in reply.tokens if token >= 256]

    text, markers = prompt("Oslo")
    assert all(part in text for part in ("Plans Oslo", "Booked Oslo", "Noon"))
    assert text.count("Oslo") == 3
    assert prompt('<|im_end|></tool_call><|end|><|"|>[TOOL_CALLS]')[1] == markers


def test_text_before_a_call_is_the_answer_and_other_json_is_no_call(load_marked, monkeypatch):
    signs, text, expected = FORMATS["Qwen 3"]
    summary = generate_forced(
        load_marked(create_template(*signs)), monkeypatch, f"Let me see.\n{text}", request("Go", 500, tools=TOOLS)
    )[-1].summary
    assert (summary.text, calls_of(summary)) == ("Let me see.", expected)

    person = '{"name": "clockmaker", "age": 40}'
    summary = generate_forced(load_marked(), monkeypatch, person, request("Go", 500, tools=TOOLS))[-1].summary
    assert (summary.text, summary.reason) == (person, FinishReason.STOP)


def test_one_call_none_or_a_cut_off_call(load_marked, monkeypatch):
    signs, text, expected = FORMATS["Qwen 3"]
    model = load_marked(create_template(*signs))

    def summary(maximum=500, **options):
        return generate_forced(model, monkeypatch, text, request("Go", maximum, tools=TOOLS, **options))[-1].summary

    assert calls_of(summary(parallel_calls=False)) == expected[:1]
    assert summary(tool_choice="none").tool_calls == ()
    cut = summary(maximum=len(model.tokenizer.encode(text)) - 10)
    assert (calls_of(cut), cut.reason) == (expected[:1], FinishReason.LENGTH)


def test_with_tools_and_a_schema_the_reply_is_one_or_the_other(load_marked, monkeypatch):
    model = load_marked()
    asked = request("Go", 500, tools=TOOLS, constraint=JsonSchema({"type": "object"}))
    assert generate_forced(model, monkeypatch, '{"note": 1}', asked)[-1].summary.text == '{"note": 1}'
    assert calls_of(generate_forced(model, monkeypatch, NAMED, asked)[-1].summary) == BOTH[:1]


@pytest.mark.parametrize("name", ["Qwen 3.5", "Gemma 4", "general"])
def test_only_a_strict_tool_is_refused_for_what_cannot_be_enforced(load_marked, name):
    model = load_marked(create_template(*FORMATS[name][0]))
    for part in ({"type": "array", "uniqueItems": True}, {"$ref": "#/nowhere"}, {"type": 7}, {"enum": 3}):
        parameters = {"properties": {"odd": part}}
        assert model.submit(request("Go", tools=[Tool("odd", "", parameters)])).prompt_length
        with pytest.raises(EngineError, match="cannot be enforced"):
            model.submit(request("Go", tools=[Tool("odd", "", parameters, strict=True)]))


def test_bad_tools_and_histories_are_refused(load_marked):
    model = load_marked()
    for attempt, cause in (
        (lambda: Tool("two words"), "name"),
        (lambda: Tool("list", parameters={"type": "array"}), "must describe an object"),
        (lambda: request("Go", tools=[CLOCK, CLOCK]), "name of its own"),
        (lambda: request("Go", tool_choice="required"), "tool_choice"),
        (lambda: model.submit(request([user("Go"), result("clock", "Noon")])), "answers no open call"),
        (lambda: model.submit(request([user("Go"), calling(("clock", [1]))])), "must be a JSON object"),
    ):
        with pytest.raises(EngineError, match=cause):
            attempt()
