"""Exported chats are imported unchanged, and ChatGPT's exports are imported."""

import json
from contextlib import closing

import pytest
from msgspec.structs import replace

from parlour.chats import exporters
from parlour.chats.database import StoreError
from parlour.chats.records import ChatOptions, GenerationMetrics, Role, SamplingOptions, Status
from parlour.chats.repository import ChatRepository
from parlour.chats.store import ChatStore
from tests.app.chats.sample_chats import add_chat, find_files_containing
from tests.app.chats.sample_exports import make_chatgpt_export, make_node, make_parlour_export


@pytest.fixture
def import_data(history, tmp_path):
    def import_bytes(content):
        path = tmp_path / "conversations.json"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return history.maintenance.import_file(path).result()

    return import_bytes


def test_json_keeps_every_branch_option_and_figure(history, store, tmp_path):
    chat_id = add_chat(store, ["Name a tree\r\n\0", "Oak 🦦"], "Trees")
    question, oak = (turn.message for turn in store.get_turns(chat_id))
    store.update_message(
        replace(oak, reasoning="Hmm", reasoning_seconds=0.1, model="M", cost=GenerationMetrics(1 / 3, 0.5, 3))
    )
    store.add_message(chat_id, question.id, Role.ASSISTANT, "Elm", Status.STOPPED)
    store.select_message(chat_id, oak.id)
    store.set_options(chat_id, ChatOptions("Be brief", SamplingOptions(temperature=0.0, seed=4), 9, False, "m.gguf"))
    store.set_pinned(chat_id, True)
    history.maintenance.export_all(tmp_path / "all.json").result()
    with closing(ChatRepository(tmp_path / "elsewhere")) as other:
        other.maintenance.import_file(tmp_path / "all.json").result()
        assert [other.persistent_store.get_tree(chat) for chat in other.list_chats()] == [
            store.get_tree(store.get_chat(chat_id))
        ]


def test_importing_again_adds_only_a_chat_that_has_grown(import_data, store):
    import_data(make_chatgpt_export())
    assert str(import_data(make_chatgpt_export())).startswith("Imported 0 chats. 1 was here already.")
    for _ in range(2):
        import_data(make_chatgpt_export(more=make_node("oak", "user", "Thanks")))
    assert len(store.list_chats()) == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_chatgpts_export_comes_with_its_branches_and_says_what_was_left_out(import_data, store, encoding):
    result = import_data(json.dumps(make_chatgpt_export(), ensure_ascii=False).encode(encoding))
    assert str(result) == "Imported 1 chat. Left out: images and files (1), tool calls and results (1)."
    (chat,) = store.list_chats()
    question, answer = store.get_turns(chat.id)
    assert (chat.title, chat.updated_at) == ("Trees", 1.7e9)
    assert question.message.text == "[An image or file was not imported.]\n\nName it"
    assert (answer.message.text, answer.message.reasoning, answer.message.model) == (
        "Oak, é",
        "It has acorns.",
        "gpt-4o",
    )
    assert len(answer.sibling_ids) == 2


def test_a_long_conversation_with_half_a_character_comes_in(import_data, store):
    mapping = {str(number): make_node(str(number - 1), "user", "cut \ud83e") for number in range(3000)}
    import_data([{"mapping": mapping}])
    assert len(store.get_turns(store.list_chats()[0].id)) == 3000


def test_a_vast_number_that_came_in_can_be_exported_and_imported_again(import_data, store):
    export = make_parlour_export()
    export["chats"][0]["messages"][0]["created_at"] = 2**63 - 1
    import_data(export)
    assert import_data(b"".join(exporters.encode_json(map(store.get_tree, store.list_chats())))).duplicate_count == 1


def test_chats_that_share_an_id_all_come_in_once_without_each_being_compared_to_all(import_data, store, monkeypatch):
    export = [{"id": "same", "mapping": {"a": make_node(None, "user", str(number))}} for number in range(100)]
    compared, tree = [], ChatStore.get_tree
    monkeypatch.setattr(ChatStore, "get_tree", lambda *arguments: compared.append(1) or tree(*arguments))
    assert (import_data(export).added_count, import_data(export).duplicate_count) == (100, 100)
    assert len(compared) < 400


def test_imported_chats_are_in_the_backup_after_quitting(directory, tmp_path):
    path = tmp_path / "chats.json"
    path.write_text(json.dumps(make_parlour_export()))
    with closing(ChatRepository(directory)) as history:
        pass
    with closing(ChatRepository(directory)) as history:
        history.maintenance.import_file(path)
    assert find_files_containing(history.maintenance.backups.directory, "Name a tree")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'[{"mapping": {', "not a JSON file"),
        (b"[" * 100_000, "nested too deeply"),
        ({"a": 1}, "neither an export"),
        ({"format": "parlour-chats", "version": 2}, "newer Parlour"),
        ({"format": "parlour-chats", "chats": []}, "no valid version"),
        (
            json.dumps(make_parlour_export()).replace('"files": {', r'"files": {"\ud83e": {"sections": []}, ').encode(),
            "half",
        ),
        ([*make_chatgpt_export(), {"title": "No mapping"}], "chat 2 .*mapping"),
        (make_chatgpt_export(a=make_node("b", "user", "x"), b=make_node("a", "user", "y")), "their own ancestors"),
        ([make_chatgpt_export()[0] | {"update_time": 1e18}], "date"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_name_and_changes_nothing(import_data, store, content, cause):
    with pytest.raises(StoreError, match=rf"conversations\.json .*{cause}"):
        import_data(content)
    assert store.list_chats() == []


def test_markdown_holds_the_shown_branch_as_it_was_written(store):
    chat_id = add_chat(store, ["Why?", "```c\n\tint  x;\n```"], "Code")
    written = b"".join(
        exporters.encode_markdown(store.get_chat(chat_id), ChatOptions("Be brief"), store.get_turns(chat_id))
    )
    assert (
        written == b"# Code\n\n## System prompt\n\nBe brief\n\n## You\n\nWhy?\n\n## Assistant\n\n```c\n\tint  x;\n```\n"
    )
