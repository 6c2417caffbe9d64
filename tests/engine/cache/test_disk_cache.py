import errno
import json
import random
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from array import array
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from parlour_engine import DiskCache, Model, Priority, _native
from parlour_engine.cache import disk_cache, disk_connector
from parlour_engine.cache.page_files import SPARED_BYTES, PageFiles
from tests.chatting import finish, generate_cold_greedy, get_generated_tokens, letters, request, user
from tests.random_model import write_model

SYSTEM = {"role": "system", "content": letters(190)}  # 200 tokens with its markers


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "kv"


@pytest.fixture
def ask(tiny_model_path, folder):
    """One request in a process's lifetime. The reply is checked against a cold run."""

    def ask(messages, owner=None, path=tiny_model_path, limit=1 << 30, kv_type="q16", **options):
        with DiskCache(folder, limit) as cache:
            cache.flush()  # so that it is tidy
            with Model.load(path, disk_cache=cache, kv_type=kv_type) as model:
                reply = finish(model, messages, owner=owner, **options)
                assert get_generated_tokens(reply) == generate_cold_greedy(model, reply)
                return reply

    return ask


def pages(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("*.page")}


def holds(folder, text):
    tokens = array("i", list(text.encode())).tobytes()
    return any(tokens in path.read_bytes() for path in folder.iterdir())


def test_a_chat_survives_a_restart_to_the_token_and_its_pages_are_written_once(ask, folder):
    first = ask(letters(300))
    before = pages(folder)

    assert ask(letters(300)).reused == first.prompt_length - 1
    assert pages(folder) == before
    assert len(before) == 6
    assert ask(letters(300)[:100] + "?").reused == 6 + 100


def test_a_page_that_has_grown_replaces_its_earlier_self(ask, folder):
    for maximum in (5, 10, 20, 60):
        ask("Hi", owner="chat", max_tokens=maximum)

    assert len(pages(folder)) == 2


def test_everything_that_decides_a_pages_bits_is_in_its_key(ask, tmp_path, monkeypatch):
    ask(letters(300))
    rope = write_model(tmp_path / "rope.gguf", edit=lambda writer, _: writer.add_rope_freq_base(500.0))
    for path in (write_model(tmp_path / "tuned.gguf", seed=1), rope):
        ask("Hi", path=path)
        assert ask(letters(300), path=path).reused == 6
    assert ask(letters(300), kv_type="q8").reused == 0
    if len(_native.instruction_sets()) > 1:
        monkeypatch.setenv("PARLOUR_CPU", "portable")
        assert ask(letters(300)).reused == 0
    monkeypatch.setattr(disk_connector, "NUMERICS_VERSION", -1)
    assert ask(letters(300)).reused == 0


def test_a_model_file_that_is_overwritten_does_not_get_the_old_ones_pages(ask, tmp_path):
    ask(letters(300), path=write_model(tmp_path / "m.gguf"))

    assert ask(letters(300), path=write_model(tmp_path / "m.gguf", seed=1)).reused == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda data, _: data[:-1],
        lambda data, _: data[:999] + bytes([data[999] ^ 4]) + data[1000:],
        lambda _, other: other,
        lambda *_: b"",
    ],
    ids=["cut", "flipped", "swapped", "empty"],
)
def test_a_damaged_page_is_a_miss_and_is_replaced(ask, folder, damage):
    whole = ask(letters(300)).prompt_length - 1
    contents = [(path, path.read_bytes()) for path in folder.glob("*.page")]
    for index, (path, data) in enumerate(contents):
        path.write_bytes(damage(data, contents[index - 1][1]))

    reused = [ask(letters(300)).reused for _ in range(2)]

    assert reused == [0, whole]


def test_a_damaged_index_is_started_afresh(ask, folder):
    ask(letters(300))
    for index in folder.glob("index*"):
        index.write_bytes(b"\1" * 5000)

    assert ask(letters(100, 1)).reused == 0
    assert ask(letters(100, 1)).reused > 100
    assert len(pages(folder)) == 2


def test_the_cap_evicts_leaves_before_a_shared_start(ask, folder, tiny):
    limit = 6 * (tiny.backend.sizes.page_bytes + 100)
    for seed in range(4):
        ask([SYSTEM, user(letters(100, seed))], limit=limit)

    assert sum(path.stat().st_size for path in folder.glob("*.page")) <= limit
    assert ask([SYSTEM, user("new")], limit=limit).reused >= 200
    assert ask([SYSTEM, user(letters(100, 0))], limit=limit).reused < 260


def test_a_chat_longer_than_the_cap_keeps_its_start(ask, tiny):
    limit = 3 * (tiny.backend.sizes.page_bytes + 100)
    ask(letters(600), limit=limit)

    assert ask(letters(600), limit=limit).reused == 192


def test_deleting_a_chat_deletes_what_only_it_used_on_disk_and_in_memory(tiny_model_path, folder):
    secret = [SYSTEM, user("my secret plan " * 9)]
    with DiskCache(folder) as cache, Model.load(tiny_model_path, disk_cache=cache) as model:
        finish(model, secret, owner="deleted")
        finish(model, [SYSTEM, user("hello")], owner="kept")
        model.submit(request([*secret, user("more secrets")], 500, owner="deleted"))
        model.step()
        cache.forget("nobody")
        assert holds(folder, "my secret")

        model.forget("deleted")

        assert not holds(folder, "secret")
        assert len(pages(folder)) == 4
        assert finish(model, secret, owner="new").reused == 200 + 6
        assert not model.busy


def test_pages_without_a_chat_expire_after_seven_days(ask, monkeypatch):
    ask(letters(200, 1))
    ask(letters(200, 2))
    ask(letters(200, 3), owner="chat")
    start = time.time()

    monkeypatch.setattr(time, "time", lambda: start + 6 * 86400)
    assert ask(letters(200, 2)).reused > 200
    monkeypatch.setattr(time, "time", lambda: start + 8 * 86400)
    assert [ask(letters(200, seed)).reused > 200 for seed in (1, 2, 3)] == [False, True, True]


def test_the_files_are_private_and_clearing_leaves_no_text(ask, folder):
    ask("my secret plan " * 9, owner="chat")
    assert all(path.stat().st_mode & 0o077 == 0 for path in (folder, *folder.iterdir()))

    with DiskCache(folder) as cache:
        assert cache.size_bytes == sum(path.stat().st_size for path in folder.glob("*.page")) > 0
        cache.clear()

        assert (cache.size_bytes, pages(folder), holds(folder, "secret")) == (0, {}, False)


def test_background_work_is_not_written(ask, folder):
    ask(letters(200), priority=Priority.BACKGROUND)

    assert not pages(folder)


def test_a_full_disk_or_an_unusable_folder_costs_only_speed(ask, folder, monkeypatch, caplog):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    folder.write_text("a file is in the way")
    assert [ask(letters(200)).reused for _ in range(2)] == [0, 0]

    folder.unlink()
    monkeypatch.setattr("parlour_engine.cache.page_files._checksum", fail)
    assert [ask(letters(200)).reused for _ in range(2)] == [0, 0]
    assert "No space left" in caplog.text
    assert [path.suffix for path in folder.iterdir()] == [".sqlite3"]


def test_the_cache_does_not_take_the_last_of_the_disk(ask, folder, tiny, monkeypatch):
    def disk_usage(_):
        return SimpleNamespace(free=SPARED_BYTES + (3 - len(pages(folder))) * tiny.backend.sizes.page_bytes)

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    ask(letters(600))

    assert len(pages(folder)) == 3


def test_other_files_in_the_caches_folder_are_never_deleted(ask, folder):
    folder.mkdir()
    own = {folder / name for name in ("draft.tmp", ".draft.tmp", "index.page", "notes.txt")}
    for path in own:
        path.touch()
    ask(letters(100), owner="chat")

    with DiskCache(folder) as cache:
        cache.forget("chat")
        cache.clear()

    assert set(folder.iterdir()) == own


def test_no_flipped_bit_of_the_index_stops_a_reply_or_a_clear(ask, folder):
    ask(letters(100))
    index = next(folder.glob("index*"))
    files = {path: path.read_bytes() for path in folder.iterdir()}
    places = [place for place, byte in enumerate(files[index]) if byte]
    for place in random.Random(0).sample(places, 60):
        for path, data in files.items():
            path.write_bytes(data)
        index.write_bytes(files[index][:place] + bytes([files[index][place] ^ 0x80]) + files[index][place + 1 :])

        ask(letters(100))
        with DiskCache(folder) as cache:
            cache.clear()

        assert not list(folder.iterdir())


def test_a_chat_is_deleted_even_while_another_process_holds_the_index(ask, folder):
    ask("my secret plan " * 9, owner="chat")
    (folder / f".{'5a' * 16}.tmp").write_bytes(b"half a page")

    with DiskCache(folder) as cache, closing(sqlite3.connect(next(folder.glob("index*")))) as other:
        cache.flush()
        other.execute("BEGIN EXCLUSIVE")
        cache.forget("chat")

    assert not list(folder.iterdir())


def test_a_model_that_was_loaded_while_another_process_held_the_index_is_cached_later(
    tiny_model_path, ask, folder, monkeypatch
):
    monkeypatch.setattr(disk_cache, "PAUSE_SECONDS", 0)
    with DiskCache(folder) as cache:
        cache.flush()
        with closing(sqlite3.connect(next(folder.glob("index*")))) as other:
            other.execute("BEGIN EXCLUSIVE")
            model = Model.load(tiny_model_path, disk_cache=cache)
            cache.flush()
        with model:
            finish(model, letters(300))

    assert ask(letters(300)).reused > 300


def test_opening_the_cache_and_a_first_reply_do_not_wait_for_its_cleanup(tiny_model_path, folder, monkeypatch):
    replied, in_order = threading.Event(), []
    monkeypatch.setattr(PageFiles, "clean_up", lambda _: in_order.append(replied.wait(60)))

    with DiskCache(folder) as cache, Model.load(tiny_model_path, disk_cache=cache) as model:
        finish(model, letters(100))
        replied.set()

    assert in_order == [True]


def test_processes_share_the_cache_and_flush_it_before_they_exit(tiny_model_path):
    command = [sys.executable, "-m", "parlour", "ask", "-m", tiny_model_path, "--json", "--temperature", "0"]

    def start():
        arguments = [*command, "--max-tokens", "300", letters(2000)]
        return subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)

    together = [json.loads(process.communicate()[0]) for process in [start() for _ in range(3)]]
    submit_task = json.loads(start().communicate()[0])

    assert {result["text"] for result in together} == {submit_task["text"]}
    assert submit_task["reused_tokens"] == submit_task["prompt_tokens"] - 1


def test_memory_is_taken_as_a_chat_grows_and_branches_share_it(real):
    def used():
        return psutil.Process().memory_info().rss / real.backend.sizes.page_bytes

    finish(real, "Warm up. " * 90, 1)
    before = used()
    for number in range(6):
        reply = finish(real, "Count the otters. " * 100 + f"Branch {number}.", 2)

    assert used() - before < reply.prompt_length / 64 + 6 + 6 < real.context_length / 64 / 4
