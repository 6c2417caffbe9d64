import logging
import re
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
from gguf import GGMLQuantizationType as Type

from parlour_engine import Cancelled, EngineError, Model
from parlour_engine.backend import hardware
from parlour_engine.backend.kv_layout import BlockCounts, StateSizes
from parlour_engine.loader.memory import choose_default_context, plan_memory
from tests.chatting import finish, get_generated_tokens, user
from tests.random_model import Shape, write_model

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc or /sys")
MIB = 1 << 20


def locked_kib():
    return int(re.search(r"VmLck:\s*(\d+)", Path("/proc/self/status").read_text())[1])


@linux_only
@pytest.mark.parametrize("available", [None, 200 * MIB], ids=["repacked", "from the file"])
def test_mlock_locks_the_weights_once_and_closing_unlocks_them(tmp_path, monkeypatch, available):
    path = write_model(tmp_path / "m.gguf", Shape(width=256, feed_forward=512))
    if available:
        monkeypatch.setattr(hardware, "get_available_memory", lambda: available)
    before = locked_kib()

    with Model.load(path, mlock=True):
        assert locked_kib() - before == pytest.approx(path.stat().st_size / 1024, rel=0.08)

    assert locked_kib() == before


@linux_only
def test_a_refused_mlock_is_a_warning_that_names_the_limit_and_the_remedy(tiny_model_path):
    script = """
import ctypes, resource, sys
from parlour_engine import Model
resource.setrlimit(resource.RLIMIT_MEMLOCK, (4096, 4096))
# Root may pass the limit, so give up every capability.
ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())
with Model.load(sys.argv[1], mlock=True) as model:
    print(model.context().forward([[1]]).shape)
"""
    done = subprocess.run([sys.executable, "-c", script, tiny_model_path], capture_output=True, text=True, check=True)

    assert "(1, 1, 259)" in done.stdout
    assert "RLIMIT_MEMLOCK is 4 KiB" in done.stderr
    assert "ulimit -l" in done.stderr


def test_a_model_too_large_to_repack_gives_the_same_logits_from_its_file(tiny, tiny_model_path, monkeypatch, caplog):
    monkeypatch.setattr(hardware, "get_available_memory", lambda: 100 * MIB)

    with caplog.at_level(logging.WARNING), Model.load(tiny_model_path) as model:
        logits = model.context().forward([[1, 2, 3]])

    assert "runs from its file" in caplog.text
    np.testing.assert_array_equal(logits, tiny.context().forward([[1, 2, 3]]))


@linux_only
def test_an_i_quant_grows_only_into_spare_memory_and_gives_the_same_logits(tmp_path, monkeypatch):
    path = write_model(tmp_path / "m.gguf", Shape(width=512, feed_forward=2048, head_size=64, weight_type=Type.IQ2_XXS))
    size = path.stat().st_size

    def held_and_logits(spare_bytes):
        monkeypatch.setattr(
            "parlour_engine.loader.model_info.plan_memory",
            lambda *asked: replace(plan_memory(*asked), spare_bytes=spare_bytes),
        )
        before = locked_kib()
        with Model.load(path, mlock=True) as model:
            return (locked_kib() - before) * 1024, model.context().forward([[1, 2, 3]])

    (none, expected), (some, mixed), (whole, recoded) = map(held_and_logits, (0, size // 4, size))

    assert none < none + size // 8 < some < none + size // 3 < whole
    np.testing.assert_array_equal(mixed, expected)
    np.testing.assert_array_equal(recoded, expected)


def test_progress_rises_to_one_and_loading_can_be_cancelled_midway(real_model_path):
    fractions = []
    Model.load(real_model_path, threads=2, progress=fractions.append).close()
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1

    cancel = threading.Event()
    threads = psutil.Process().num_threads()
    with pytest.raises(Cancelled):
        Model.load(real_model_path, threads=2, cancel=cancel, progress=lambda done: 0 < done < 1 and cancel.set())
    for _ in range(500):  # Python's `join` returns just before the system's thread ends
        if psutil.Process().num_threads() > threads:
            time.sleep(0.01)
    assert psutil.Process().num_threads() <= threads


def test_a_fault_in_the_tokenizer_ends_the_load_before_the_weights_are_placed(tmp_path):
    path = write_model(tmp_path / "odd.gguf", edit=lambda writer, _: writer.add_tokenizer_pre("unheard-of"))

    def place_for_long(needs, file, fingerprint, progress):
        for _ in range(2000):
            progress(0.5)
            time.sleep(0.01)
        pytest.fail("The load went on.")

    with pytest.raises(EngineError, match="unheard-of"):
        Model.load(path, placer=place_for_long)


def test_closing_gives_the_memory_back_and_later_use_is_an_error(real_model_path):
    model = Model.load(real_model_path)
    context = model.context()
    loaded = psutil.Process().memory_info().rss

    model.close()

    assert loaded - psutil.Process().memory_info().rss > 0.9 * real_model_path.stat().st_size
    for use in (lambda: context.forward([[1]]), model.context, lambda: next(model.chat([user("Hi")]))):
        with pytest.raises(EngineError, match="closed"):
            use()


def test_a_path_may_hold_any_characters(tiny, tmp_path):
    folder = tmp_path / "Zoë 試験 Папка"
    folder.mkdir()

    with Model.load(str(write_model(folder / "модель 🦦.gguf"))) as model:
        assert get_generated_tokens(finish(model, "Hi")) == get_generated_tokens(finish(tiny, "Hi"))


def replace_tensor(name, data):
    return lambda _, tensors: tensors.update({name: (data, None)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architecture": "otter"}, "'otter' model.*llama"),
        ({"edit": lambda _, tensors: tensors.pop("blk.1.ffn_up.weight")}, "lacks the tensor blk.1.ffn_up.weight"),
        ({"edit": replace_tensor("blk.0.attn_q.scale", np.ones(4, np.float32))}, "blk.0.attn_q.scale"),
        ({"edit": replace_tensor("output.weight", np.ones((259, 32), np.float32))}, r"output.weight has the shape"),
        ({"edit": replace_tensor("output.weight", np.ones((259, 64), np.int16))}, "as I16"),
        ({"edit": replace_tensor("output_norm.weight", np.ones(64, np.int16))}, "I16"),
        (
            {"edit": replace_tensor("blk.0.ffn_gate_inp.weight", np.ones((8, 64), np.float32))},
            "lacks the key.*expert_count",
        ),
        ({"edit": lambda writer, _: writer.add_rope_dimension_count(18)}, "rope.dimension_count"),
        ({"edit": lambda writer, _: writer.add_string("llama.rope.scaling.type", "spiral")}, "'spiral'"),
        ({"shape": Shape(kv_heads=3)}, "head_count_kv must be a divisor"),
        ({"shape": Shape(context=0)}, "context_length must be between"),
        ({"shape": Shape(head_size=528)}, "key_length must be between 1 and 512"),
    ],
)
def test_a_model_that_cannot_be_run_is_refused_with_the_cause(tmp_path, options, message):
    with pytest.raises(EngineError, match=message):
        Model.load(write_model(tmp_path / "bad.gguf", **options))


def test_a_missing_cut_off_or_foreign_file_is_named(tiny_model_path, tmp_path):
    (tmp_path / "cut.gguf").write_bytes(tiny_model_path.read_bytes()[:-100])
    (tmp_path / "text.gguf").write_text("Not a model at all, though long enough for a header.")
    for name in ("absent.gguf", "cut.gguf", "text.gguf"):
        with pytest.raises(EngineError, match=name):
            Model.load(tmp_path / name)


def test_a_file_that_is_overwritten_while_loaded_gives_an_error_but_a_renamed_one_keeps_working(tiny, tmp_path):
    path = write_model(tmp_path / "m.gguf")
    with Model.load(path) as model:
        path.write_bytes(b"")
        with pytest.raises(EngineError, match="has changed"):
            next(model.chat([user("Hi")]))

    with Model.load(write_model(path)) as model:
        write_model(tmp_path / "new.gguf", seed=1).replace(path)
        assert get_generated_tokens(finish(model, "Hi")) == get_generated_tokens(finish(tiny, "Hi"))


def test_weights_that_are_not_finite_give_an_error_and_no_text(tmp_path):
    def poison(_, tensors):
        tensors["blk.0.attn_k.weight"][0][3, 5] = np.nan

    with Model.load(write_model(tmp_path / "nan.gguf", Shape(types={"attn_k": Type.F32}), edit=poison)) as model:
        for use in (lambda: next(model.chat([user("Hi")])), lambda: model.context().forward([[1, 2]])):
            with pytest.raises(EngineError, match="not a finite number"):
                use()
        assert not model.busy


@pytest.mark.parametrize("options", [{"threads": 0}, {"context_length": -5}, {"gpu_layers": "all"}, {"kv_type": "q4"}])
def test_a_bad_option_is_named(tiny_model_path, options):
    with pytest.raises(EngineError, match=next(iter(options))):
        Model.load(tiny_model_path, **options)


def test_the_instruction_set_can_be_forced(tiny_model_path, monkeypatch):
    monkeypatch.setenv("PARLOUR_CPU", "portable")
    with Model.load(tiny_model_path) as model:
        assert model.instruction_set == "portable"

    monkeypatch.setenv("PARLOUR_CPU", "mmx")
    with pytest.raises(EngineError, match=r"'mmx'.*portable"):
        Model.load(tiny_model_path)


def test_the_files_sampling_suggestions_become_the_defaults(tmp_path):
    def suggest(writer, _):
        writer.add_float32("general.sampling.temp", 0.25)
        writer.add_int32("general.sampling.top_k", 7)
        writer.add_float32("general.sampling.top_p", 40)

    with Model.load(write_model(tmp_path / "m.gguf", edit=suggest)) as model:
        assert (model.sampling.temperature, model.sampling.top_k, model.sampling.top_p) == (0.25, 7, 0.95)


@linux_only
@pytest.mark.parametrize(
    ("allowed", "quota", "threads"), [(range(8), "max", 4), ([0, 4, 1], "max", 2), (range(8), "250", 3)]
)
def test_threads_follow_the_physical_cores_that_the_process_may_use(tmp_path, monkeypatch, allowed, quota, threads):
    for cpu in range(8):
        (tmp_path / f"cpu{cpu}/topology").mkdir(parents=True)
        (tmp_path / f"cpu{cpu}/topology/thread_siblings_list").write_text(f"{cpu % 4},{cpu % 4 + 4}\n")
    (tmp_path / "cpu.max").write_text(f"{quota} 100\n")
    monkeypatch.setattr(hardware, "CPU_DIRECTORY", tmp_path)
    monkeypatch.setattr(hardware, "CGROUP_DIRECTORY", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(allowed))

    assert hardware.get_default_thread_count() == threads


def test_the_default_context_shrinks_to_fit_and_a_chosen_one_that_cannot_is_refused():
    sizes = StateSizes(BlockCounts(8 * MIB))
    assert choose_default_context(1000 * MIB, sizes, 131_072, 64_000 * MIB) == 32_768
    assert choose_default_context(1000 * MIB, sizes, 131_072, 3600 * MIB) == 8192
    assert choose_default_context(1000 * MIB, sizes, 512, 3600 * MIB) == 512
    with pytest.raises(EngineError, match=r"needs 2,048 MiB, and 512 MiB are free.*1,216 tokens"):
        plan_memory(100 * MIB, sizes, 16_384, 512 * MIB)
