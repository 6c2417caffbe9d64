"""A running server, with the official client and with plain HTTP."""

import http.client
import json
import time
from contextlib import closing
from urllib.parse import urlsplit

import openai
import pytest

HI = [{"role": "user", "content": "Hi"}]
CHAT = "/v1/chat/completions"
uses_completions = pytest.mark.filterwarnings("ignore:deprecated$:DeprecationWarning")
"""The client marks this whole endpoint as deprecated."""


class ServerClient:
    def __init__(self, server, engine, name):
        self.server, self.engine, self.name = server, engine, name
        self.port = urlsplit(server.url).port
        direct = openai.DefaultHttpxClient(trust_env=False)
        self.client = openai.OpenAI(base_url=server.url, api_key="anything", max_retries=0, http_client=direct)

    def close(self):
        self.client.close()

    def chat(self, messages=HI, **fields):
        return self.client.chat.completions.create(messages=messages, **{"model": self.name} | fields)

    def send(self, path, body=None, headers=None):
        """The open connection, whose response has yet to be read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, data, headers or {})
        return connection

    def fetch(self, path, body=None, headers=None):
        with closing(self.send(path, body, headers)) as connection:
            response = connection.getresponse()
            return response.status, response.read().decode()

    def error(self, path, body=None, headers=None):
        status, text = self.fetch(path, body, headers)
        error = json.loads(text)["error"]
        assert set(error) == {"message", "type", "param", "code"}
        return status, error

    def is_idle(self):
        return self.server.active_replies == 0 and not self.engine.call(lambda: self.engine.model.busy).result()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
