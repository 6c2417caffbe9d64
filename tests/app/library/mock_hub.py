"""A Hugging Face hub on loopback, with the routes that huggingface_hub uses to search, list and fetch models."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from huggingface_hub import close_session, constants

COMMIT = "c0ffee" * 6 + "c0de"
TOKEN = "hf_otter"
PAGE_ENTRIES = 4
_ROUTE = re.compile(r"(?:/api/models)?/(?P<repo>[^/]+/[^/]+)(?:/(?P<kind>tree|resolve)/\w+/?(?P<file>.*))?")


class MockHub(ThreadingHTTPServer):
    """Serves `repos`. A file stops at byte `stall_at` until `resume` is set, or is cut once at byte `drop_at`.

    `on_drop` is called at the cut, and `corrupt_payload` may change a file on its way.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos: dict[str, dict[str, bytes]] = {}
        self.architectures: dict[str, str] = {}
        self.tasks: dict[str, str] = {}
        self.gated: set[str] = set()
        self.status: int | None = None
        self.storage: MockHub | None = None
        """Where requests for files are redirected."""
        self.tokens: set[str | None] = set()
        self.requests = 0
        self.fetched: list[str] = []
        self.starts: list[int] = []
        self.honours_range = True
        self.stall_at: int | None = None
        self.drop_at: int | None = None
        self.on_drop = lambda: None
        self.corrupt_payload = lambda data: data
        self.resume = threading.Event()

    def summary(self, repo):
        return {
            "id": repo,
            "sha": COMMIT,
            "gguf": {"architecture": self.architectures[repo]} if repo in self.architectures else None,
            "gated": "manual" if repo in self.gated else False,
            "tags": ["license:apache-2.0"],
            "downloads": 1234 * len(self.repos[repo]),
            "pipeline_tag": self.tasks.get(repo, "text-generation"),
        }

    def entry(self, name, data):
        entry = {"type": "file", "path": name, "size": len(data)}
        if name.endswith((".gguf", ".safetensors")):
            large = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 134}
            return entry | {"oid": COMMIT, "lfs": large}
        return entry | {"oid": hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()}


@contextmanager
def run_mock_hub(directory, monkeypatch):
    """Point huggingface_hub at a new mock, and keep its cache and tokens in `directory`."""
    server = MockHub()
    threading.Thread(target=server.serve_forever, args=(0.005,)).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HUB_CACHE", str(directory / "hub-cache"))
    monkeypatch.setenv("HF_HOME", str(directory / "hub-home"))
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(directory / "hub-cache"),
        "HF_TOKEN_PATH": str(directory / "hub-home" / "token"),
        "HF_STORED_TOKENS_PATH": str(directory / "hub-home" / "stored_tokens"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", server.url)
    yield server
    server.resume.set()
    for thread in threading.enumerate():
        if thread.name == "parlour-download":
            thread.join()
    server.shutdown()
    server.server_close()
    close_session()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        hub = self.server
        hub.requests += 1
        address = urlsplit(self.path)
        has_token = self.headers["Authorization"] == f"Bearer {TOKEN}"
        hub.tokens.add(self.headers["Authorization"])
        if hub.status:
            return self._reply(hub.status, {})
        if address.path == "/api/whoami-v2":
            account = {"name": "acme", "auth": {"accessToken": {"role": "read", "displayName": "parlour"}}}
            return self._json(account) if has_token else self._reply(401, {})
        if address.path == "/api/models":
            words = parse_qs(address.query)["search"][0].lower().split()
            found = [repo for repo in hub.repos if all(word in repo.lower() for word in words)]
            return self._json([hub.summary(repo) for repo in found if any(".gguf" in f for f in hub.repos[repo])])
        repo, kind, file = _ROUTE.fullmatch(unquote(address.path)).groups()
        if repo not in hub.repos:
            return self._reply(401, {"X-Error-Code": "RepoNotFound"})
        if kind is None:
            return self._json(hub.summary(repo))
        if kind == "tree":
            return self._page(address, [hub.entry(name, data) for name, data in hub.repos[repo].items()])
        if repo in hub.gated and not has_token:
            return self._reply(401, {"X-Error-Code": "GatedRepo"})
        if hub.storage:
            return self._reply(302, {"Location": hub.storage.url + self.path})
        return self._send_file(file, hub.corrupt_payload(hub.repos[repo][file]))

    do_HEAD = do_GET

    def _json(self, value):
        self._reply(200, {}, json.dumps(value).encode())

    def _page(self, address, entries):
        start = int(parse_qs(address.query).get("cursor", [0])[0])
        end = start + PAGE_ENTRIES
        more = {"Link": f'<{self.server.url}{address.path}?cursor={end}>; rel="next"'} if end < len(entries) else {}
        self._reply(200, more, json.dumps(entries[start:end]).encode())

    def _send_file(self, file, data):
        hub = self.server
        requested_range = hub.honours_range and re.fullmatch(r"bytes=(\d+)-", self.headers["Range"] or "")
        start = int(requested_range[1]) if requested_range else 0
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha256(data).hexdigest()}"'}
        if requested_range and start >= len(data):
            return self._reply(416, {})
        if requested_range:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        self._begin(206 if requested_range else 200, headers, len(data) - start)
        if self.command == "HEAD":
            return None
        hub.fetched.append(file)
        hub.starts.append(start)
        if hub.drop_at is not None and len(data) > hub.drop_at:
            data, hub.drop_at = data[: hub.drop_at], None
            hub.on_drop()
        stall_at = max(start, len(data) if hub.stall_at is None else hub.stall_at)
        with suppress(ConnectionError):
            self.wfile.write(data[start:stall_at])
            if len(data) > stall_at:
                hub.resume.wait(20)
                self.wfile.write(data[stall_at:])
        return None

    def _reply(self, status, headers, body=b""):
        self._begin(status, headers, len(body))
        if self.command != "HEAD":
            self.wfile.write(body)

    def _begin(self, status, headers, length):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": str(length)}).items():
            self.send_header(key, value)
        self.end_headers()
