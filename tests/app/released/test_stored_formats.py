"""Every file that version 0.3.0 stored opens whole. The fixtures were written by that version, and never change."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from parlour.chats.records import (
    Attachment,
    AttachmentSection,
    AttachmentText,
    Chat,
    ChatOptions,
    ChatTree,
    Draft,
    GenerationMetrics,
    Message,
    Preset,
    RecoveryAction,
    RetrievalContext,
    RetrievedChunk,
    Role,
    SamplingOptions,
    Status,
)
from parlour.chats.repository import ChatRepository
from parlour.documents.collection_list import list_collection_directories
from parlour.library.candidates import DownloadCandidate
from parlour.library.download_queue import DownloadQueue, DownloadState
from parlour.library.hub.names import HubName
from parlour.library.load_options import get_load_options
from parlour.library.local.download_registry import was_downloaded
from parlour.library.local.search_paths import list_added_directories, list_opened_files
from parlour.providers.remote import servers
from parlour.providers.remote.consents import ConsentStore
from parlour.providers.remote.records import RemoteModel, RemoteModelInfo, RemoteServer
from parlour.settings import LoadOptions, Settings, load_settings

FIXTURES = Path(__file__).with_name("0.3.0")
CHAT_ID = "0123456789abcdef0123456789abcdef"
MODEL = "/models/otter.gguf"
ADDRESS = "http://attic:8080/v1"
ATTACHMENT = Attachment("k1", "/documents/gate.pdf")
CONTEXT = RetrievalContext(
    (ATTACHMENT,), (RetrievedChunk("At 06:40", ATTACHMENT.path, 2),), ("k1",), ("gate.pdf was searched.",)
)
QUESTION = Message(1, CHAT_ID, None, Role.USER, "When does the gate open?", Status.COMPLETE, 100.0, material=CONTEXT)
TRUNCATED_REPLY = Message(
    *(2, CHAT_ID, 1, Role.ASSISTANT, "At 06:40 [1]", Status.LENGTH_LIMIT, 101.0),
    model="otter",
    dropped_messages=4,
    reasoning="Look it up.",
    reasoning_seconds=1.5,
    context_used=300,
    context_length=4096,
    cost=GenerationMetrics(tokens_per_second=41.5, first_token_seconds=0.25, reused_tokens=12),
)
FAILED_REPLY = Message(
    3,
    CHAT_ID,
    1,
    Role.ASSISTANT,
    "",
    Status.FAILED,
    102.0,
    error="The context is full.",
    remedy=RecoveryAction.LOAD_OPTIONS,
)
TREE = ChatTree(
    Chat(CHAT_ID, "Gate", True, 103.0, True),
    ChatOptions("Be brief", SamplingOptions(0.5, 20, 0.9, 0.1, 1.1, 0.2, 7), 50, True, MODEL, ("/documents",)),
    [QUESTION, TRUNCATED_REPLY, FAILED_REPLY],
    [1, 3, 2],
    {"k1": AttachmentText((AttachmentSection("At 06:40", 2, "Hours"),), "Page 3 has no text.")},
)


@pytest.fixture(autouse=True)
def stored_files(parlour_home):
    shutil.copytree(FIXTURES, parlour_home, dirs_exist_ok=True)


def test_the_chat_store_opens_with_its_branches_drafts_and_presets(parlour_home):
    with closing(sqlite3.connect(parlour_home / "chats.sqlite")) as database:
        database.executescript((FIXTURES / "chats.sql").read_text())
    with closing(ChatRepository(parlour_home)) as history:
        store = history.persistent_store
        assert [store.get_tree(chat) for chat in store.list_chats()] == [TREE]
        assert store.list_drafts(CHAT_ID) == [Draft("And on Sundays?", QUESTION, (ATTACHMENT,))]
        assert store.list_presets() == [Preset("Brief", ChatOptions("Be brief"), True)]


def test_an_export_imports_and_is_exported_again_unchanged(parlour_home, tmp_path):
    with closing(ChatRepository(parlour_home)) as history:
        history.maintenance.import_file(FIXTURES / "export.json").result()
        assert [history.persistent_store.get_tree(chat) for chat in history.persistent_store.list_chats()] == [TREE]
        history.maintenance.export_all(tmp_path / "export.json").result()
    assert json.loads((tmp_path / "export.json").read_bytes()) == json.loads((FIXTURES / "export.json").read_bytes())


def test_settings_and_load_options_keep_every_value():
    expected = Settings(MODEL, False, 2, 3, 2048, "auto", True, True, 8123, "sesame", "dark", 125, False, "AAAA")
    assert load_settings() == expected
    assert get_load_options(Path(MODEL), LoadOptions()) == LoadOptions(2, 5, 512, True, "q8", "{{ messages }}")


def test_the_lists_of_paths_open():
    assert list_added_directories() == [Path("/models/café")]
    assert list_opened_files() == [Path(MODEL)]
    assert list_collection_directories() == [Path("/documents")]


def test_an_unfinished_download_is_restored_and_a_finished_one_is_recognised(parlour_home):
    with closing(DownloadQueue(lambda _: None)) as queue:
        queue.restore()
        (download,) = queue.downloads.values()
    assert download.candidate == DownloadCandidate(HubName("acme/otter", "Q8_0"), "Otter", 8, 9, "Small.", "MIT", 7)
    assert download.state is DownloadState.PAUSED

    path = parlour_home / "models/acme/otter/otter.gguf"
    path.parent.mkdir(parents=True)
    path.write_bytes(b"GGUF")
    os.utime(path, (1000, 1000))
    assert was_downloaded(path)


def test_servers_and_consents_open():
    assert servers.get_servers() == {
        ADDRESS: RemoteServer(ADDRESS, True, (RemoteModelInfo("otter", "vllm", 4096, "chat"),))
    }
    assert servers.get_default_model() == RemoteModel(ADDRESS, "otter")
    assert ConsentStore().get_approved_documents(CHAT_ID, ADDRESS) == {"key"}
