"""Access control, the models that the server offers, and the requests that it rejects."""

import json
from contextlib import closing

import openai
import pytest

from parlour.server import ServerError, ServerOptions
from parlour.server.exchange import MAX_BODY_BYTES
from tests.app.server.client import CHAT, HI

SHORT = {"messages": HI, "max_tokens": 1}
PAGE = "https://page.invalid"


def schema_format(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}


def test_only_loopback_names_and_no_web_page_are_answered(serve):
    served = serve()
    for host in ("localhost", f"LocalHost:{served.port}", f"[::1]:{served.port}"):
        assert served.fetch(CHAT, SHORT, {"Host": host, "Authorization": "Bearer whatever"})[0] == 200
    for headers in (
        {"Host": f"page.invalid:{served.port}"},
        {"Host": "localhost.page.invalid"},
        {"Host": ""},
        {"Origin": PAGE},
        {"Origin": "null"},
        {"Origin": "http://localhost:3000"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        assert served.error(CHAT, SHORT, headers)[0] == served.error("/v1/models", None, headers)[0] == 403


def test_an_allowed_origin_passes_the_browsers_check_and_no_other(serve):
    served = serve(origins=(PAGE,), api_key="secret")
    for origin, status in ((PAGE, 200), ("https://other.invalid", 400)):
        with closing(
            served.send("/v1/models", None, {"Origin": origin, "Authorization": "Bearer secret"})
        ) as connection:
            response = connection.getresponse()
            response.read()
            assert response.getheader("Access-Control-Allow-Origin") == (PAGE if origin == PAGE else None)
            connection.request("OPTIONS", CHAT, headers={"Origin": origin, "Access-Control-Request-Method": "POST"})
            assert connection.getresponse().status == status


def test_a_key_is_checked_if_there_is_one(serve):
    served = serve(api_key="secret")
    with pytest.raises(openai.AuthenticationError):
        served.client.models.list()
    assert served.error(CHAT, SHORT)[0] == served.error(CHAT, SHORT, {"Authorization": "Bearer sécret"})[0] == 401
    assert served.client.with_options(api_key="secret").models.list().data


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"host": "0.0.0.0"}, "needs an API key"),
        ({"host": "::"}, "needs an API key"),
        ({"host": ""}, "IP address"),
        ({"port": 70_000}, "port"),
        ({"api_key": " "}, "API key"),
        ({"origins": ("*",)}, "not an origin"),
    ],
)
def test_unsafe_options_cannot_be_made(options, cause):
    with pytest.raises(ServerError, match=cause):
        ServerOptions(**options)


def test_a_request_can_name_the_given_model_or_the_librarys_but_no_path_or_hub_name(
    serve, copy_to_library, tiny_model_path
):
    path = copy_to_library(tiny_model_path, "a модель")
    copy_to_library(tiny_model_path, "marked")
    assert [model.id for model in serve(keeps_model=True).client.models.list()] == ["marked"]
    served = serve()
    assert [model.id for model in served.client.models.list()] == ["marked", "a модель", "marked (2)"]
    assert served.client.models.retrieve("a модель").owned_by == "parlour"
    for name in ("a модель", "marked"):
        assert served.chat(model=name, max_tokens=1).model == served.engine.model.name == name
    for name in (str(path), str(tiny_model_path), "../marked", "owner/name"):
        with pytest.raises(openai.NotFoundError) as refusal:
            served.chat(model=name)
        assert refusal.value.code == "model_not_found"


def test_a_model_that_no_longer_loads_is_the_servers_fault_and_the_next_request_works(
    serve, copy_to_library, tiny_model_path
):
    path = copy_to_library(tiny_model_path, "other")
    served = serve()
    served.client.models.list()
    path.write_bytes(b"damaged")
    assert served.error(CHAT, SHORT | {"model": "other"})[0] == 500
    assert served.fetch(CHAT, SHORT)[0] == 200


def test_bad_and_unsupported_fields_are_refused_by_name(serve):
    served = serve()
    picture = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
    for path, fields, named in (
        (CHAT, {"messages": None}, "messages"),
        (CHAT, {"messages": [{"role": "robot", "content": "a"}]}, "messages[0].role"),
        (CHAT, {"messages": [{"role": "user"}]}, "messages[0].content"),
        (CHAT, {"messages": picture}, "image_url"),
        (CHAT, {"temperature": "hot"}, "temperature"),
        (CHAT, {"n": 0}, "n"),
        (CHAT, {"max_completion_tokens": 2}, "disagree"),
        (CHAT, {"max_tokens": 0}, "max_tokens"),
        (CHAT, {"max_tokens": 2**70}, "max_tokens"),
        (CHAT, {"functions": []}, "functions"),
        (CHAT, {"modalities": ["audio"]}, "modalities"),
        (CHAT, {"top_logprobs": 2}, "top_logprobs"),
        (CHAT, {"logit_bias": {"99999": 1}}, "token id"),
        (CHAT, {"stop": ["a"] * 300}, "stop"),
        (CHAT, {"tool_choice": {"type": "function", "function": {"name": "absent"}}}, "absent"),
        (CHAT, schema_format({"type": "array", "uniqueItems": True}), "uniqueItems"),
        (CHAT, schema_format({"description": "a" * 2**18}), "characters"),
        ("/v1/completions", {"messages": None, "prompt": "a", "suffix": "b"}, "suffix"),
        ("/v1/completions", {"messages": None, "prompt": "a", "best_of": 3}, "best_of"),
        ("/v1/completions", {"messages": None, "prompt": ["a"] * 65}, "64"),
        ("/v1/completions", {"messages": None, "prompt": [-1]}, "token id"),
        ("/v1/embeddings", {"messages": None, "max_tokens": None, "input": [[1, 2]]}, "must be text"),
        ("/v1/embeddings", {"messages": None, "max_tokens": None, "input": ["a", ""]}, "empty"),
        ("/v1/embeddings", {"messages": None, "max_tokens": None, "input": "a", "dimensions": 3}, "64 dimensions"),
    ):
        status, error = served.error(path, SHORT | fields)
        assert (status, error["type"]) == (400, "invalid_request_error")
        assert named in f"{error['param']} {error['message']}"
    assert served.fetch(CHAT, SHORT | {"user": "me", "store": False, "functions": None})[0] == 200


def test_bodies_that_are_not_json_or_are_too_large_and_unknown_paths_get_plain_errors(serve):
    served = serve()
    deep = b'{"messages": ' + b"[" * 100_000
    for body in (b"", b"[]", b"{", deep, json.dumps(SHORT).encode("utf-16"), b'{"messages": "\\ud83d"}'):
        assert served.error(CHAT, body)[0] == 400
    assert served.fetch(CHAT, json.dumps(SHORT).encode("utf-8-sig"))[0] == 200
    assert served.error(CHAT, b"", {"Content-Length": str(MAX_BODY_BYTES + 1)})[0] == 413
    assert served.error(CHAT, iter([b" " * 2**20] * 9))[0] == 413
    assert (served.error("/v1/images")[0], served.error(CHAT)[0]) == (404, 405)
