"""Many requests at once, clients that go away, and stopping."""

import gc
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from unittest.mock import patch

import openai
import pytest

from parlour.server import Server, ServerError, ServerOptions
from parlour_engine import Reply
from parlour_engine.backend.cpu import Backend
from tests.app.server.client import CHAT, HI, wait_until
from tests.chatting import letters

ENDLESS = {"messages": HI, "logit_bias": {"97": 100}}


@contextmanager
def block_engine(served):
    release = threading.Event()
    served.engine.call(release.wait)
    try:
        yield
    finally:
        release.set()


@pytest.fixture
def steps(monkeypatch):
    """The runs of each step, as token counts. Clearing `may_go` holds the next step until it is set."""
    sample = Backend.sample

    class Steps(list):
        may_go = threading.Event()

    def counted(backend, pool, runs):
        taken.append([len(run.tokens) for run in runs])
        taken.may_go.wait()
        return sample(backend, pool, runs)

    taken = Steps()
    taken.may_go.set()
    monkeypatch.setattr(Backend, "sample", counted)
    yield taken
    taken.may_go.set()


def test_concurrent_requests_share_steps_and_a_full_queue_answers_429(serve, steps):
    served = serve(most_replies=4)
    fields = {"temperature": 0, "max_tokens": 20, "logit_bias": {str(token): 50 for token in range(97, 123)}}
    with ThreadPoolExecutor(4) as pool, patch.object(served.engine, "submit", wraps=served.engine.submit) as submit:
        with block_engine(served):
            futures = [pool.submit(served.chat, [{"role": "user", "content": text}], **fields) for text in "abcd"]
            wait_until(lambda: submit.call_count == 4)
            with pytest.raises(openai.RateLimitError) as refusal:
                served.chat()
        together = [future.result().choices[0].message.content for future in futures]
    assert refusal.value.response.headers["Retry-After"] == "1"
    assert max(map(len, steps)) == 4
    assert together[2] == served.chat([{"role": "user", "content": "c"}], **fields).choices[0].message.content


@pytest.mark.parametrize("stream", [False, True])
def test_closing_the_connection_stops_a_long_prompt_within_its_step(serve, steps, stream):
    served = serve()
    steps.may_go.clear()
    connection = served.send(CHAT, {"messages": [{"role": "user", "content": letters(3000)}], "stream": stream})
    wait_until(lambda: steps)
    connection.close()
    wait_until(lambda: served.server.active_replies == 0)
    steps.may_go.set()
    wait_until(served.is_idle)
    assert len(steps) == 1
    assert served.chat(max_tokens=2).usage.completion_tokens == 2


def test_mixed_requests_with_random_disconnects_leave_nothing_behind(serve, caplog):
    served = serve(context=512)
    kinds = [
        (CHAT, ENDLESS),
        (CHAT, {"messages": HI, "response_format": {"type": "json_object"}, "n": 2}),
        (CHAT, {"messages": [{"role": "user", "content": letters(600)}]}),
        ("/v1/completions", {"prompt": ["a", "b"], "logprobs": 1}),
    ]

    def one(seed):
        generator = random.Random(seed)
        path, body = generator.choice(kinds)
        with closing(served.send(path, body | {"stream": generator.random() < 0.5, "max_tokens": 30})) as connection:
            if generator.random() < 0.3:
                return None
            with connection.getresponse() as response:
                response.read(generator.choice([None, 1, 500]))
                return response.status

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(one, range(200))) == {None, 200, 400}
    wait_until(served.is_idle)
    gc.collect()
    assert not [item for item in gc.get_objects() if type(item) is Reply and item.request.max_tokens == 30]
    assert not caplog.records


@pytest.mark.parametrize("end", [lambda served: served.server.stop(), lambda served: served.engine.unload()])
def test_a_reply_that_is_interrupted_ends_with_an_error_and_not_as_if_whole(serve, steps, end):
    served = serve()
    steps.may_go.clear()
    stream = served.chat(stream=True, **ENDLESS)
    end(served)
    steps.may_go.set()
    with pytest.raises(openai.APIError, match="interrupted"):
        list(stream)


def test_the_server_is_off_until_started_and_frees_its_port_when_stopped(serve):
    served = serve()
    second = Server(served.engine)
    assert second.url is None
    with pytest.raises(ServerError, match=f"port {served.port}"):
        second.start(ServerOptions(port=served.port))
    served.server.stop()
    assert served.server.url is None
    second.start(ServerOptions(port=served.port))
    try:
        assert json.loads(served.fetch("/v1/models")[1]) == {"object": "list", "data": []}
    finally:
        second.stop()
