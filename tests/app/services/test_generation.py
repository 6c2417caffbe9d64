"""A request's path through retrieval, approval and a provider, without Qt."""

import queue
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from parlour.chats.records import (
    Attachment,
    AttachmentSection,
    AttachmentText,
    ChatOptions,
    RetrievedChunk,
    SamplingOptions,
)
from parlour.engine_thread.events import ModelUnavailableError, RequestRejected, RequestStarted
from parlour.providers.remote.records import RemoteModel
from parlour.providers.remote.servers import add_server
from parlour.services.approval import ApprovalDeniedError
from parlour.services.container import ServiceContainer
from parlour.services.generation import GenerationRequest, RetrievalFinished, RetrievalProgress
from parlour.services.retrieval import RetrievalInputs
from parlour.settings import Settings
from parlour_engine import Failed, Finished, Piece, Sampling
from tests.app.providers.mock_server import install_memory_keyring, make_reply_events, run_mock_server

MESSAGES = [{"role": "user", "content": "When?"}]
ATTACHMENTS = {Attachment("key", "/notes/gate.txt"): AttachmentText((AttachmentSection("At 06:40"),))}
RETRIEVAL = RetrievalInputs("chat", "When?", ATTACHMENTS, {}, [])


class Client:
    """Runs the dispatched calls on the test's thread. With `answer` None, approvals stay pending."""

    def __init__(self):
        self.calls = queue.SimpleQueue()
        self.answer = True
        self.approvals = []
        self.services = ServiceContainer(Settings(), self.calls.put, lambda _: None, self.request_approval)

    def request_approval(self, request):
        self.approvals.append((request, future := Future()))
        future.set_running_or_notify_cancel()
        if self.answer is not None:
            future.set_result(self.answer)
        return future

    def run_until(self, condition):
        while not condition():
            self.calls.get(timeout=20)()

    def generate(self, request):
        events = []
        self.services.generation.submit(request, events.append)
        self.run_until(lambda: events and isinstance(events[-1], Finished | Failed | RequestRejected))
        return events


@pytest.fixture
def client(model):
    client = Client()
    with closing(client.services):
        yield client


@pytest.fixture
def server(monkeypatch):
    install_memory_keyring(monkeypatch)
    with run_mock_server() as running:
        add_server(running.host)
        yield running


@pytest.fixture
def remote_request(server):
    return GenerationRequest(RemoteModel(server.address, "otter"), MESSAGES, ChatOptions(), "chat")


def test_both_providers_emit_the_same_events_and_apply_only_the_users_sampling(client, model, server, remote_request):
    model.sampling = Sampling(top_k=20)
    model.queue_reply("A")
    server.answers.append(make_reply_events("A"))
    request = replace(remote_request, options=ChatOptions(sampling=SamplingOptions(temperature=0)), retrieval=RETRIEVAL)

    for events in (client.generate(request), client.generate(replace(request, model=Path("otter.gguf")))):
        assert list(map(type, events)) == [RetrievalProgress, RetrievalFinished, RequestStarted, Piece, Finished]
        assert events[1].context.sources == (RetrievedChunk("At 06:40", "/notes/gate.txt"),)

    (body,), (local_request,) = server.bodies, model.requests
    assert body["messages"] == local_request.messages and "At 06:40" in body["messages"][0]["content"]
    assert body["temperature"] == 0 and "top_k" not in body
    assert local_request.sampling == Sampling(temperature=0, top_k=20)


@pytest.mark.parametrize("retrieval", [None, RETRIEVAL])
def test_a_model_that_cannot_load_rejects_the_request(client, retrieval):
    (event,) = client.generate(GenerationRequest(Path("broken.gguf"), MESSAGES, ChatOptions(), retrieval=retrieval))
    assert isinstance(event.error, ModelUnavailableError) and "not a GGUF file" in str(event.error)


def test_a_denied_request_sends_nothing(client, server, remote_request):
    client.answer = False
    (event,) = client.generate(remote_request)
    assert isinstance(event.error, ApprovalDeniedError) and not server.bodies


def test_a_request_cancelled_while_it_awaits_approval_sends_nothing_and_grants_nothing(client, server, remote_request):
    client.answer, events = None, []
    client.services.generation.submit(remote_request, events.append).cancel()
    client.approvals[0][1].set_result(True)
    client.run_until(client.calls.empty)

    assert events == [] and not server.bodies
    assert client.services.approvals.consents.get_approved_documents("chat", server.address) is None


def test_a_retrieved_file_is_approved_once_by_its_path(client, server, remote_request):
    for path, text in (("/a/README.md", "One"), ("/a/README.md", "Two"), ("/b/README.md", "One")):
        server.answers.append(make_reply_events("Noted"))
        client.generate(replace(remote_request, chunks={0: [RetrievedChunk(text, path)]}))

    assert len(server.bodies) == 3
    documents = [list(request.documents.values()) for request, _ in client.approvals]
    assert documents == [["/a/README.md"], ["/b/README.md"]]
