"""A server on loopback that plays scripted answers, and a keyring in memory."""

import json
import select
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import keyring
from keyring.backend import KeyringBackend

DROP = object()
HOLD = object()
"""Sends nothing more until the client hangs up."""


def make_delta(finish_reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}


def make_reply_events(*pieces):
    return [*(make_delta(content=piece) for piece in pieces), make_delta("stop"), "[DONE]"]


class MockServer(ThreadingHTTPServer):
    """An answer is a list of events, or a status with a body and headers. Titles are answered apart."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.address = f"http://{self.host}/v1"
        self.key = None
        self.models = [{"id": "otter", "owned_by": "vllm", "max_model_len": 4096}]
        self.answers = []
        self.bodies = []
        self.titles = []
        self.headers = []
        self.hung_up = threading.Event()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        if self.admit():
            self.whole(*(self.server.answers.pop(0) if self.server.answers else (200, {"data": self.server.models})))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.admit():
            return
        is_title = "Write a title" in body["messages"][0]["content"]
        (self.server.titles if is_title else self.server.bodies).append(body)
        answer = make_reply_events("Named afar") if is_title else self.server.answers.pop(0)
        with suppress(ConnectionError):
            self.whole(*answer) if isinstance(answer, tuple) else self.stream(answer)

    def admit(self):
        self.close_connection = True
        self.server.headers.append(self.headers)
        is_known = not self.server.key or self.headers["Authorization"] == f"Bearer {self.server.key}"
        if not is_known:
            self.whole(401, {"error": {"message": f"Wrong key: {self.headers['Authorization']}"}})
        return is_known

    def whole(self, status, body, headers=()):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.begin(status, {"Content-Length": len(data), **dict(headers)})
        self.wfile.write(data)

    def stream(self, events):
        for number, event in enumerate(events):
            if event is HOLD:
                select.select([self.connection], [], [], 20)
                self.server.hung_up.set()
            if event in (HOLD, DROP):
                return
            if number == 0:
                self.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
            text = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
            data = f": still here\r\n\r\ndata: {text}\r\n\r\n".encode()
            self.wfile.write(b"".join(b"1\r\n%c\r\n" % byte for byte in data))
        self.wfile.write(b"0\r\n\r\n")

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()


@contextmanager
def run_mock_server():
    with MockServer() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


def install_memory_keyring(monkeypatch):
    """Put it in the place of the system's, and return it."""

    class Memory(KeyringBackend):
        priority = 5
        viable = False  # or the library would offer it to others

        def get_password(self, service, username):
            return self.kept.get((service, username))

        def set_password(self, service, username, password):
            self.kept[service, username] = password

        def delete_password(self, service, username):
            del self.kept[service, username]

    ring = Memory()
    ring.kept = {}
    monkeypatch.setattr(keyring, "get_keyring", lambda: ring)
    return ring
