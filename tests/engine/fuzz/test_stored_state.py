import shutil
import sqlite3
from contextlib import closing

import numpy as np
import xxhash

from parlour_engine import DiskCache, EngineError, Model
from parlour_engine.cache.page_files import INDEX_NAME
from parlour_engine.cache.state_file import CHECKSUM_BYTES, HEADER
from tests.chatting import finish, get_generated_tokens, letters
from tests.fuzzing import INTEGERS, NUMBERS, fuzz, mutate_bytes

COLUMNS = {
    "pages": ["key", "parent", "tokens", "size", "used"],
    "owners": ["key", "owner", "used"],
    "digests": ["stamp", "digest"],
}


def test_a_spoilt_state_is_refused_and_changes_nothing_and_a_forged_one_is_harmless(any_state_path, tmp_path):
    path = tmp_path / "saved.state"

    def case(generator):
        context = generator.choice(models).context(generator.choice([1, 2]))
        tokens = [generator.choices(range(256), k=generator.choice([1, 5, 63, 64, 65]))] * context.sequences
        context.forward(tokens, last_only=True)
        context.save(path)
        whole = path.read_bytes()
        data = mutate_bytes(generator, whole, generator.choice([None, None, HEADER.size]))
        if is_forged := generator.random() < 0.5:
            body = data[:-CHECKSUM_BYTES]
            if generator.random() < 0.3:
                body = body[: HEADER.size] + generator.randbytes(max(len(body) - HEADER.size, 0))
            data = body + xxhash.xxh3_128_digest(body)
        path.write_bytes(data)
        try:
            context.restore(path)
        except EngineError:
            context.save(path)
            assert path.read_bytes() == whole
            return "refused"
        assert is_forged or data == whole
        try:
            assert np.isfinite(context.forward([[1] * generator.choice([1, 9])] * context.sequences)).all()
        except EngineError:
            return "not finite"
        return "ran"

    with Model.load(any_state_path, threads=1) as wide, Model.load(any_state_path, threads=1, kv_type="q8") as narrow:
        models = [wide, narrow]
        assert set(fuzz(case, 40)) >= {"refused", "ran"}


def spoil_file(generator, folder):
    path, other = generator.choices(sorted(folder.iterdir()), k=2)
    path.write_bytes(generator.choice([mutate_bytes(generator, path.read_bytes()), other.read_bytes()]))


def drop_page(generator, folder):
    generator.choice(sorted(folder.glob("*.page"))).unlink()


def spoil_row(generator, folder):
    table = generator.choice(["pages", *COLUMNS])
    column = generator.choice(COLUMNS[table])
    with closing(sqlite3.connect(folder / INDEX_NAME)) as index, index:
        rows = index.execute(f"SELECT rowid, {column} FROM {table}").fetchall()
        keys = [key for (key,) in index.execute("SELECT key FROM pages")]
        row, old = generator.choice(rows)
        like = (
            [mutate_bytes(generator, old), old * 2, old[:-4]] if isinstance(old, bytes) else [None, "", "../x", b"ab"]
        )
        new = generator.choice(generator.choice([like, like, INTEGERS, NUMBERS, keys, [value for _, value in rows]]))
        index.execute(f"UPDATE OR IGNORE {table} SET {column} = ? WHERE rowid = ?", (new, row))


def test_no_damage_to_the_disk_cache_changes_a_reply_or_stops_a_clear(any_state_path, tmp_path):
    sound, folder = tmp_path / "sound", tmp_path / "kv"
    prompts = [letters(150), letters(150)[:80] + "?"]
    with DiskCache(sound) as cache, Model.load(any_state_path, threads=1, disk_cache=cache) as model:
        expected = {prompt: get_generated_tokens(finish(model, prompt, 3, owner="chat")) for prompt in prompts}

    def case(generator):
        shutil.copytree(sound, folder)
        for _ in range(generator.randrange(3)):
            spoil_row(generator, folder)
        for damage in generator.choices([spoil_file, drop_page], k=generator.randrange(3)):
            damage(generator, folder)
        prompt, limit = generator.choice(prompts), generator.choice([1 << 30, 1 << 30, 100_000])
        with DiskCache(folder, limit) as cache:
            with Model.load(any_state_path, threads=1, disk_cache=cache) as model:
                reply = finish(model, prompt, 3, owner="chat")
            assert get_generated_tokens(reply) == expected[prompt]
            cache.clear()
        assert not list(folder.iterdir())
        folder.rmdir()
        return reply.reused

    assert len(set(fuzz(case, 12))) > 1
