"""The chat store keeps its data through corruption and migrations."""

import sqlite3
import sys
import threading
from contextlib import closing
from datetime import date, datetime, timedelta
from random import Random

import pytest
from msgspec.structs import replace

from parlour.chats.backups import MAX_BACKUPS
from parlour.chats.database import MIGRATIONS, StoreError, connect
from parlour.chats.records import Chat, ChatOptions, Draft, GenerationMetrics, Message, Preset, Role, Status
from parlour.chats.repository import ChatRepository
from parlour.chats.store import ChatStore
from parlour.ui.sidebar.chat_list import group_chats
from tests.app.chats.sample_chats import add_chat, find_files_containing


def add_message(store, chat_id, parent, text):
    return store.add_message(chat_id, parent and parent.id, Role.USER, text, Status.COMPLETE)


def get_texts(store, chat_id):
    return [turn.message.text for turn in store.get_turns(chat_id)]


def test_a_reply_is_on_disk_at_once_with_all_its_metrics(store, directory):
    chat_id = add_chat(store, [])
    reply = store.add_message(chat_id, None, Role.ASSISTANT, "", Status.INTERRUPTED)
    reply = replace(reply, text="a\0b 🦦", model="M", dropped_messages=4, cost=GenerationMetrics(12.5, 0.5, 30))
    reply = replace(reply, reasoning="Hmm", reasoning_seconds=2.5, context_used=9, context_length=512)
    store.update_message(reply)
    with closing(ChatStore(connect(directory / "chats.sqlite"))) as other:
        assert other.get_turns(chat_id)[0].message == reply


def test_each_branch_remembers_where_it_was_left(store):
    chat_id = add_chat(store, [])
    first = add_message(store, chat_id, None, "first")
    left = add_message(store, chat_id, first, "left")
    add_message(store, chat_id, first, "right")
    store.select_message(chat_id, left.id)
    add_message(store, chat_id, None, "second")
    assert get_texts(store, chat_id) == ["second"]
    store.select_message(chat_id, first.id)
    assert get_texts(store, chat_id) == ["first", "left"]


def test_the_chat_last_written_in_comes_first(store):
    older = add_chat(store, [], "Older")
    add_chat(store, [], "Newer")
    add_message(store, older, None, "Hello again")
    assert [chat.title for chat in store.list_chats()] == ["Older", "Newer"]


def test_chats_are_grouped_by_calendar_day_with_pinned_ones_first():
    moments = ["03-10 00:01", "03-09 23:59", "03-08 23:59", "03-02 12:00", "01-15 12:00"]
    chats = [Chat(when, "", True, datetime.fromisoformat(f"2026-{when}").timestamp()) for when in moments]
    groups = group_chats([*chats, Chat("pinned", "", True, 0, is_pinned=True)], date(2026, 3, 10))
    assert list(groups) == ["Pinned", "Today", "Yesterday", "Previous 7 days", "Previous 30 days", "January 2026"]
    assert [chat.id for (chat,) in groups.values()] == ["pinned", *moments]


def test_only_one_preset_is_the_default_and_none_names_a_model(store):
    store.save_preset(Preset("b", ChatOptions("Be brief", model="a.gguf"), is_default=True))
    store.save_preset(Preset("A", ChatOptions(), is_default=True))
    assert store.list_presets() == [Preset("A", ChatOptions(), True), Preset("b", ChatOptions("Be brief"))]


def test_an_erased_chat_is_in_no_file_and_the_others_stay(history, store, directory):
    kept, to_delete = add_chat(store, ["medlar"]), add_chat(store, [], "quince title")
    message = add_message(store, to_delete, None, "quince " * 3000)
    store.set_drafts(to_delete, [Draft("quince draft")])
    history.maintenance.update_index_and_backup().result()
    store.update_message(replace(message, text="a shorter quince"))
    assert {"search.sqlite", f"chats-{date.today()}.sqlite"} < set(find_files_containing(directory, "quince"))
    history.erase_chats([to_delete]).result()
    assert find_files_containing(directory, "quince") == find_files_containing(directory, "uince") == []
    assert get_texts(store, kept) == ["medlar"] and len(history.maintenance.search("medlar").result()) == 1


def test_no_fragment_stays_of_a_chat_whose_messages_shared_pages_with_others(history, store, directory):
    random, chat_ids = Random(1), [add_chat(store, []) for _ in range(10)]
    with store.transaction():
        for _ in range(400):
            number = random.randrange(10)
            message = add_message(store, chat_ids[number], None, f"quince{number} " * random.randint(1, 30))
            store.update_message(replace(message, text=message.text * random.randint(1, 4)))
    history.maintenance.update_index_and_backup().result()
    for number, chat_id in enumerate(chat_ids):
        history.erase_chats([chat_id]).result()
        assert find_files_containing(directory, f"uince{number}") == []


def test_a_crash_just_after_erasing_leaves_nothing_past_the_next_scrub(history, store, directory):
    add_chat(store, ["quince"])
    with store.transaction() as database:
        database.execute("DELETE FROM chats")
    assert find_files_containing(directory, "quince")
    history.erase_chats([]).result()
    assert find_files_containing(directory, "quince") == []


def test_a_write_waits_for_another_connections_checkpoint(history, store):
    checkpointing, written, overlaps = threading.Event(), threading.Event(), []

    def pause(statement):
        if "wal_checkpoint" in statement:
            checkpointing.set()
            overlaps.append(written.wait(0.1))

    maintenance = history.maintenance
    maintenance._submit(lambda: maintenance._store.connection.set_trace_callback(pause))
    history.erase_chats([])
    assert checkpointing.wait(20)
    add_chat(store, ["Hello"])
    written.set()
    assert overlaps == [False]


def test_restoring_a_corrupt_backup_names_it(history, store):
    history.maintenance.backups.create_backup(store.connection, date(2026, 1, 1))
    (backup,) = history.maintenance.backups.list_backups()
    backup.path.write_bytes(bytes(8192))
    with pytest.raises(StoreError, match=r"chats-2026-01-01\.sqlite is damaged"):
        history.maintenance.restore_backup(backup).result()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no permission bits")
def test_only_the_user_can_read_the_files(history, store, directory):
    add_chat(store, ["Hello"])
    history.maintenance.update_index_and_backup().result()
    assert {file.stat().st_mode & 0o777 for file in directory.rglob("*") if file.is_file()} == {0o600}


def test_backups_roll_and_hold_no_draft(history, store):
    add_chat(store, ["Hello"])
    store.set_drafts("new", [Draft("half a thought")])
    backups, days = history.maintenance.backups, [date(2026, 1, 1) + timedelta(count) for count in range(10)]
    for day in days:
        backups.create_backup(store.connection, day)
    assert [backup.day for backup in backups.list_backups()] == days[::-1][:MAX_BACKUPS]
    assert find_files_containing(backups.directory, "half a thought") == []
    backups.list_backups()[0].path.write_bytes(bytes(8192))
    assert backups.find_latest_valid().day == days[-2]


@pytest.mark.parametrize("intact_bytes", [0, 4096])
def test_a_corrupt_file_is_kept_and_its_backup_outlives_new_chats(directory, intact_bytes):
    with closing(ChatRepository(directory)) as history:
        add_chat(history.persistent_store, ["Before"], "Old")
    path = directory / "chats.sqlite"
    corrupt = path.read_bytes()[:intact_bytes].ljust(path.stat().st_size, b"\0")
    path.write_bytes(corrupt)
    with closing(ChatRepository(directory)) as history:
        assert (
            history.persistent_store.list_chats() == [] and history.corruption.quarantined_path.read_bytes() == corrupt
        )
        backup = history.corruption.backup
        add_chat(history.persistent_store, ["After"], "New")
    with closing(ChatRepository(directory)) as history:
        assert history.maintenance.restore_backup(backup).result().added_count == 1
        assert [chat.title for chat in history.list_chats()] == ["New", "Old"]


@pytest.mark.parametrize("is_missing", [False, True])
def test_the_backup_of_an_emptied_or_missing_file_outlives_new_chats(directory, is_missing):
    with closing(ChatRepository(directory)) as history:
        add_chat(history.persistent_store, ["Before"], "Old")
    path = directory / "chats.sqlite"
    path.unlink() if is_missing else path.write_bytes(b"")
    with closing(ChatRepository(directory)) as history:
        was_reported = history.corruption is not None
        add_chat(history.persistent_store, ["After"], "New")
    with closing(ChatRepository(directory)) as history:
        assert (
            history.maintenance.restore_backup(history.maintenance.backups.list_backups()[-1]).result().added_count == 1
        )
    assert was_reported != is_missing


def test_restoring_leaves_the_default_preset_as_it_is(history, store):
    store.save_preset(Preset("Old", ChatOptions(), True))
    history.maintenance.backups.create_backup(store.connection, date.today())
    store.delete_preset("Old")
    store.save_preset(Preset("New", ChatOptions(), True))
    history.maintenance.restore_backup(history.maintenance.backups.list_backups()[0]).result()
    assert [(preset.name, preset.is_default) for preset in store.list_presets()] == [("New", True), ("Old", False)]


def test_a_title_is_never_asked_for_with_text_that_was_edited_out(store):
    chat_id = add_chat(store, [])
    add_message(store, chat_id, None, "My password is otter. Is it weak?")
    add_message(store, chat_id, add_message(store, chat_id, None, "What makes a password weak?"), "Its length")
    assert store.get_first_text(chat_id) == "What makes a password weak?"


def test_chats_of_the_first_release_open_whole_and_can_be_searched(directory):
    with closing(connect(directory / "chats.sqlite", MIGRATIONS[:1])) as database, database:
        database.execute("INSERT INTO chats VALUES ('c', 'Trees', 1, 5.0)")
        rows = [
            (1, "c", None, 1, "user", "Name a tree", "complete", 1.0, *[None] * 6),
            (2, "c", 1, 4, "assistant", "Oak", "stopped", 2.0, "M", None, 0, 40.0, 0.5, 7),
            (3, "c", 1, 3, "assistant", "Elm", "failed", 3.0, "M", "Oh", 0, None, None, None),
        ]
        database.executemany(f"INSERT INTO messages VALUES (?{', ?' * 13})", rows)
    with closing(ChatRepository(directory)) as history:
        assert history.list_chats() == [Chat("c", "Trees", True, 5.0)]
        last = history.persistent_store.get_turns("c")[-1]
        oak = Message(
            2, "c", 1, Role.ASSISTANT, "Oak", Status.STOPPED, 2.0, "M", None, 0, cost=GenerationMetrics(40.0, 0.5, 7)
        )
        assert (last.message, last.sibling_ids) == (oak, (2, 3))
        assert [hit.message_id for hit in history.maintenance.search("elm").result()] == [3]


def test_a_store_from_a_newer_release_is_refused_and_left_alone(directory):
    path = directory / "chats.sqlite"
    connect(path, [*MIGRATIONS, "ALTER TABLE chats ADD colour"]).close()
    before = path.read_bytes()
    with pytest.raises(StoreError, match="newer Parlour"):
        ChatRepository(directory)
    assert path.read_bytes() == before


def test_a_failed_migration_changes_nothing(directory):
    path = directory / "chats.sqlite"
    connect(path, MIGRATIONS[:1]).close()
    with pytest.raises(StoreError):
        connect(path, [*MIGRATIONS, "DROP TABLE messages; SELECT * FROM absent"])
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT count(*) FROM messages").fetchone() == (0,)
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
