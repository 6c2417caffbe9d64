"""A model whose replies are given by the test, for cases that need exact output or exact timing."""

import codecs
import itertools
import queue
import threading
from dataclasses import dataclass, field
from types import SimpleNamespace

from parlour_engine import (
    Cancelled,
    ChatRequest,
    EngineError,
    Finished,
    FinishReason,
    Piece,
    Priority,
    PromptProgress,
    Reasoning,
    Sampling,
    Summary,
)

END = object()


@dataclass
class FakeReply:
    id: int
    request: ChatRequest
    dropped_messages: int = 0
    text: str = ""
    prompt_length: int = 1300
    cancelled: bool = False
    decoder: codecs.IncrementalDecoder = field(default_factory=codecs.getincrementaldecoder("utf-8"))

    def cancel(self):
        self.cancelled = True


class FakeModel:
    """Fakes both the `Model` class and its instance. A reply waits until the test feeds it."""

    name = "Scripted"
    sampling = Sampling()
    context_length = 4096
    gpu_layers, layers, placement = 0, 24, "CPU. GPU offload is off."
    tokenizer = SimpleNamespace(encode_plain=str.split)
    template = SimpleNamespace(has_thinking_switch=False, thinks_by_default=False)

    def __init__(self):
        self.notices = []
        self.requests = []
        self.loads = []
        self.options = []
        self.evicted = []
        self.threads = set()
        self.load_threads = set()
        self.title = ""
        self.dropped_messages = 0
        self.rejection = None
        self.is_open = False
        self.may_load = threading.Event()
        self.may_load.set()
        self.feed = queue.SimpleQueue()
        self._replies = []
        self._ids = itertools.count(500)

    def queue_reply(self, text):
        """Script a whole reply, one byte a token."""
        self.queue_bytes(text.encode())
        self.feed.put(END)

    def queue_reasoning(self, text):
        self.feed.put(Reasoning(0, text))

    def queue_bytes(self, data):
        for byte in data:
            self.feed.put(bytes([byte]))

    def load(self, path, *, disk_cache, progress, cancel, **options):
        self.load_threads.add(threading.current_thread())
        progress(0.5)
        while not self.may_load.wait(0.005):
            if cancel.is_set():
                raise Cancelled("The load was cancelled.")
        if path.stem == "broken":
            raise EngineError(f"{path} is not a GGUF file.")
        self.loads.append((path, disk_cache))
        self.options.append(options)
        self.is_open = True
        return self

    def submit(self, request):
        self.threads.add(threading.current_thread())
        if self.rejection:
            raise self.rejection
        self.requests.append(request)
        self._replies.append(FakeReply(next(self._ids), request, self.dropped_messages))
        return self._replies[-1]

    def step(self):
        self.threads.add(threading.current_thread())
        reply = self._replies[0]
        if reply.cancelled:
            return self._finish(reply, FinishReason.CANCELLED)
        if reply.request.priority is Priority.BACKGROUND:
            reply.text = self.title
            return self._finish(reply, FinishReason.STOP)
        try:
            token = self.feed.get(timeout=0.005)
        except queue.Empty:
            return []
        if token is END:
            return self._finish(reply, FinishReason.STOP)
        if isinstance(token, Exception):
            self._replies.remove(reply)
            raise token
        if isinstance(token, Reasoning):
            return [Reasoning(reply.id, token.text)]
        if isinstance(token, tuple):
            return [PromptProgress(reply.id, *token)]
        text = reply.decoder.decode(token)
        reply.text += text
        return [Piece(reply.id, text)] if text else []

    def forget(self, owner):
        self.evicted.append(owner)

    def close(self):
        self.is_open = False

    def _finish(self, reply, reason):
        self._replies.remove(reply)
        return [Finished(reply.id, Summary(reply.text, reason, 1300, 1234, 9, 0.25, 41.5, reasoning_seconds=12))]
