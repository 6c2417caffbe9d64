"""The official client against `parlour serve` and real models."""

import json
import os
import signal
import subprocess
import sys
from typing import Literal

import numpy as np
import openai
import pydantic
import pytest

from parlour.utils.paths import get_models_directory
from parlour_engine.convert import import_checkpoint
from tests.app.server.client import uses_completions, wait_until
from tests.conftest import download

FRANCE = [{"role": "user", "content": "What is the capital of France?"}]


class Capital(pydantic.BaseModel):
    city: str
    continent: Literal["Europe", "Asia"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def client(real_model_path, home):
    command = [sys.executable, "-X", "importtime", "-m", "parlour", "serve", "-m", real_model_path, "--port", "0"]
    environment = os.environ | {"PARLOUR_HOME": str(home), "PARLOUR_API_KEY": "secret"}
    with (
        (home / "errors").open("w") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True, env=environment) as process,
    ):
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            direct = openai.DefaultHttpxClient(trust_env=False)
            with openai.OpenAI(base_url=url, api_key="secret", max_retries=0, http_client=direct) as opened:
                yield opened
        finally:
            process.send_signal(signal.SIGTERM)
    lines = (home / "errors").read_text().splitlines()
    assert process.returncode == 0 or sys.platform == "win32"
    assert not [line for line in lines if "PySide6" in line or not line.startswith("import time:")]


@pytest.fixture(scope="module")
def asking(client):
    return {"model": client.models.list().data[0].id, "temperature": 0}


def test_a_chat_whole_and_streamed(client, asking, real_model_path):
    assert asking["model"] == real_model_path.stem
    [choice] = client.chat.completions.create(
        messages=FRANCE, stop=".", logprobs=True, top_logprobs=2, **asking
    ).choices
    assert (choice.message.content, choice.finish_reason) == ("The capital of France is Paris", "stop")
    assert all(score.token == score.top_logprobs[0].token for score in choice.logprobs.content)
    chunks = client.chat.completions.create(messages=FRANCE, stop=".", stream=True, **asking)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == choice.message.content


@uses_completions
def test_a_completion_whole_and_streamed(client, asking):
    fields = {"prompt": "One, two, three, four,", "max_tokens": 3, **asking}
    assert client.completions.create(**fields).choices[0].text == " five, six"
    assert "".join(chunk.choices[0].text for chunk in client.completions.create(stream=True, **fields)) == " five, six"


def test_an_answer_parses_into_the_clients_own_class(client, asking):
    answer = client.chat.completions.parse(messages=FRANCE, response_format=Capital, max_tokens=60, **asking)
    assert answer.choices[0].message.parsed == Capital(city="Paris", continent="Europe")


def test_a_model_whose_template_has_no_tools_calls_one_and_reads_its_result(client, asking):
    tools = [openai.pydantic_function_tool(Capital, name="show_on_map")]
    fields = {"tools": tools, "max_tokens": 80, "parallel_tool_calls": False, **asking}
    message = client.chat.completions.create(messages=FRANCE, tool_choice="required", **fields).choices[0].message
    [call] = message.tool_calls
    assert call.function.name == "show_on_map" and json.loads(call.function.arguments).keys() == {"city", "continent"}
    result = {"role": "tool", "tool_call_id": call.id, "content": "Paris is on the map."}
    answer = client.chat.completions.create(messages=[*FRANCE, message, result], tool_choice="none", **fields)
    assert "Paris" in answer.choices[0].message.content


def test_embeddings_as_floats_and_base64_beside_the_chat_model(client, asking, home, monkeypatch):
    monkeypatch.setenv("PARLOUR_HOME", str(home))
    import_checkpoint(
        download("sentence-transformers/all-MiniLM-L6-v2"), get_models_directory() / "MiniLM.gguf", "Q8_0"
    )
    wait_until(lambda: "MiniLM" in [model.id for model in client.models.list()])
    client.chat.completions.create(messages=FRANCE, max_tokens=1, **asking)
    texts = ["A cat sleeps.", "The kitten is napping.", "Taxes are due in April."] * 70

    packed = client.embeddings.create(model="MiniLM", input=texts)  # The client asks for base64.
    plain = client.embeddings.create(model="MiniLM", input=texts[0], encoding_format="float")
    vectors = np.array([item.embedding for item in packed.data])
    assert vectors.shape == (210, 384) and [item.index for item in packed.data] == list(range(210))
    assert plain.data[0].embedding == packed.data[207].embedding
    assert vectors[0] @ vectors[1] > 0.5 > 0.2 > vectors[0] @ vectors[2]
    assert plain.usage.prompt_tokens == len(["[CLS]", "a", "cat", "sleeps", ".", "[SEP]"])

    with pytest.raises(openai.BadRequestError, match=r"602 tokens.*512"):
        client.embeddings.create(model="MiniLM", input="word " * 600)
    with pytest.raises(openai.BadRequestError, match="for embedding, not chat"):
        client.chat.completions.create(model="MiniLM", messages=FRANCE)
    usage = client.chat.completions.create(messages=FRANCE, max_tokens=1, **asking).usage
    assert usage.prompt_tokens_details.cached_tokens == usage.prompt_tokens - 1
