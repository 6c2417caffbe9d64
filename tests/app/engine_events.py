"""Sends requests to an `EngineThread`, and collects its events."""

import queue

from parlour_engine import ChatRequest


class EventQueue(queue.SimpleQueue):
    def wait_for(self, kind):
        while not isinstance(event := self.get(timeout=20), kind):
            pass
        return event


def build_hello_request(_model):
    return ChatRequest([{"role": "user", "content": "Hello"}], owner="chat")
