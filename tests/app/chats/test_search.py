"""Search across all chats."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from parlour.chats.database import StoreError
from parlour.chats.repository import ChatRepository
from parlour.chats.search import MAX_HITS
from tests.app.chats.sample_chats import add_chat, find_files_containing

TEXTS = [
    "Plan a picnic at the Café",
    "明日の天気は晴れです",
    "날씨가 좋네요",
    "vector<int> v; NOT near",
    "Погода",
    "ｶﾒﾗ",
]


def search_texts(history, query):
    return [hit.snippet or hit.title for hit in history.maintenance.search(query).result()]


@pytest.mark.parametrize(
    ("query", "number"),
    [
        *[(query, 0) for query in ("PICNIC", "pic", "plan - cafe", "cafe", "café plan", '"a picnic"', '"picnic')],
        *[(query, 1) for query in ("天気", "晴", "天気は晴れ")],
        ("날씨", 2),
        *[(query, 3) for query in ("vector<int>", "NOT", "near(", "int*")],
        ("погод", 4),
        ("カメラ", 5),
    ],
)
def test_a_query_finds_its_message_and_no_other(history, store, query, number):
    chat_id = add_chat(store, TEXTS)
    (hit,) = history.maintenance.search(query).result()
    assert hit.message_id == store.get_turns(chat_id)[number].message.id


@pytest.mark.parametrize("query", ["", '"', "*", "-", "\0", "気天", '"picnic a"', "picnic 天気", "text:plan"])
def test_other_queries_find_nothing(history, store, query):
    add_chat(store, TEXTS)
    assert search_texts(history, query) == []


def test_titles_come_first_and_hits_are_limited_to_the_latest(history, store):
    add_chat(store, ["Nothing"], "Larches")
    add_chat(store, [f"larch {number}" for number in range(300)])
    hits = search_texts(history, "larch")
    assert (hits[:2], len(hits)) == (["Larches", "larch 299"], MAX_HITS)


def test_the_index_follows_changes_and_deletions(history, store):
    chat_id = add_chat(store, ["oak"])
    assert search_texts(history, "oak") == ["oak"]
    store.update_message(replace(store.get_turns(chat_id)[0].message, text="elm"))
    assert (search_texts(history, "oak"), search_texts(history, "elm")) == ([], ["elm"])
    store.mark_deleted(chat_id, True)
    assert search_texts(history, "elm") == []


def test_the_index_of_a_store_that_was_removed_goes_too(directory):
    with closing(ChatRepository(directory)) as history:
        add_chat(history.persistent_store, ["oak"])
        assert search_texts(history, "oak") == ["oak"]
    (directory / "chats.sqlite").unlink()
    with closing(ChatRepository(directory)) as history:
        add_chat(history.persistent_store, ["elm", "ash"])
        assert (search_texts(history, "oak"), search_texts(history, "elm")) == ([], ["elm"])


def test_a_full_disk_is_reported_and_does_not_cost_the_index(history, store, directory):
    add_chat(store, ["oak"])
    assert search_texts(history, "oak") == ["oak"]
    maintenance = history.maintenance
    maintenance._submit(lambda: maintenance._index._get_connection().execute("PRAGMA max_page_count = 1").close())
    add_chat(store, ["elm " * 9000])
    with pytest.raises(StoreError, match="the disk is full"):
        search_texts(history, "oak")
    assert "search.sqlite" in find_files_containing(directory, "oak")


def test_a_corrupt_index_is_made_again(directory):
    with closing(ChatRepository(directory)) as history:
        add_chat(history.persistent_store, ["oak"])
    (directory / "search.sqlite").write_bytes(b"not a database" * 1000)
    with closing(ChatRepository(directory)) as history:
        assert search_texts(history, "oak") == ["oak"]
