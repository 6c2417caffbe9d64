import gc
import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from parlour_engine import Cancelled, DiskCache, EngineError, Failed, Model
from parlour_engine.backend import devices
from parlour_engine.loader import gpu_load, offload
from parlour_engine.survey import survey
from tests.chatting import drain, finish, get_generated_tokens, request
from tests.engine.families.variants import import_variant
from tests.random_model import Shape, random_matrix, write_model

TOKENS = [list(range(30))]


@pytest.fixture
def no_scratch(monkeypatch):
    """Leaves weights and the cache as most of what a tiny model takes."""
    monkeypatch.setattr(offload, "SCRATCH_BYTES", 0)
    monkeypatch.setattr(offload, "MAX_CHUNK_TOKENS", 256)


def test_offload_is_off_until_it_is_asked_for_or_made_the_default(four_layers, monkeypatch):
    with Model.load(four_layers) as model:
        assert (model.device, model.gpu_layers, model.gpu_bytes, model.notices) == ("CPU", 0, 0, [])
        assert model.placement == "CPU. GPU offload is off."
    monkeypatch.setattr(gpu_load, "DEFAULT_GPU_LAYERS", "auto")
    with Model.load(four_layers) as model:
        assert (model.device, model.gpu_layers, model.cpu_reason) == (devices.find_gpu().name, 4, None)
        assert model.placement.startswith(f"{model.device}: 4 of 4 layers, ")


@pytest.mark.parametrize(
    ("setting", "value", "reason"),
    [
        ("driver_version", 0, "No NVIDIA driver"),
        ("driver_version", 11_000, "driver is older"),
        ("devices", 0, "No NVIDIA GPU"),
        ("capability", 61, "too old"),
        ("memory_bytes", 1000, "too little free memory"),
        ("hidden_bytes", 8 << 30, "too little free memory"),
    ],
)
def test_without_a_usable_gpu_the_model_runs_on_the_cpu_and_says_why(four_layers, card, setting, value, reason):
    setattr(card, setting, value)

    with Model.load(four_layers, gpu_layers="auto") as model:
        assert model.device == "CPU"
        assert reason in model.cpu_reason
        assert model.notices == [f"{model.cpu_reason} The model runs on the CPU."]
        assert len(get_generated_tokens(finish(model, "Hi"))) == 8


def test_a_build_without_cuda_says_so(four_layers, monkeypatch):
    monkeypatch.setitem(sys.modules, devices.MODULE, None)

    with Model.load(four_layers, gpu_layers=2) as model:
        assert "built without CUDA" in model.cpu_reason


def test_the_real_module_imports_and_gives_a_reason_when_it_sees_no_gpu(monkeypatch):
    monkeypatch.delitem(sys.modules, devices.MODULE, raising=False)
    if not find_spec(devices.MODULE):
        pytest.skip("this build had no nvcc")
    code = "from parlour_engine.backend.devices import find_gpu; find_gpu()"

    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True
    )

    assert b"EngineError: No NVIDIA" in done.stderr


def test_automatic_offload_shortens_a_default_context_and_then_takes_fewer_layers(
    four_layers, card, no_scratch, monkeypatch
):
    monkeypatch.setattr(gpu_load, "MIN_GPU_CONTEXT", 1024)
    seen = []
    for length in (4096, 1024, 64):
        card.memory_bytes = card.used_bytes + survey(four_layers).gpu_memory_bytes(length) + (512 << 10)
        with Model.load(four_layers, gpu_layers="auto") as model:
            seen.append((model.gpu_layers, model.context_length))
            assert model.notices == []
            assert len(get_generated_tokens(finish(model, "Hi", max_tokens=1))) == 1

    assert seen[:2] == [(4, 4096), (4, 1024)]
    assert 0 < seen[2][0] < 4


def test_experts_stay_in_ram_when_they_alone_do_not_fit(tmp_path, card, no_scratch):
    path = import_variant(tmp_path, "mixtral")
    card.memory_bytes = card.used_bytes + int(0.9 * survey(path).gpu_memory_bytes(64))

    with Model.load(path, gpu_layers="auto", context_length=64) as model:
        assert (model.gpu_layers, model.experts_in_ram) == (model.layers, True)


def test_the_memory_estimate_covers_the_padded_batches_of_many_experts(tmp_path, no_scratch):
    layer_count, expert_count, size = 2, 128, 128

    def add_experts(writer, tensors):
        rng = np.random.default_rng(0)
        writer.add_expert_count(expert_count)
        writer.add_expert_used_count(2)
        for layer in range(layer_count):
            tensors[f"blk.{layer}.ffn_gate_inp.weight"] = random_matrix(rng, Type.F32, expert_count, size), Type.F32
            for part in ("gate", "up", "down"):
                del tensors[f"blk.{layer}.ffn_{part}.weight"]
                stack = random_matrix(rng, Type.Q4_0, expert_count * size, size).reshape(expert_count, size, -1)
                tensors[f"blk.{layer}.ffn_{part}_exps.weight"] = stack, Type.Q4_0

    path = write_model(tmp_path / "experts.gguf", Shape(size, size, layer_count), edit=add_experts)

    with Model.load(path, gpu_layers="auto", context_length=256) as model:
        model.context().forward([[1] * 130], last_only=True)

        assert model.gpu_bytes <= survey(path).gpu_memory_bytes(256)


def test_memory_that_runs_out_at_load_means_fewer_layers_and_a_notice(four_layers, card):
    card.hidden_bytes = card.memory_bytes - card.used_bytes - (2 << 20)

    with Model.load(four_layers, gpu_layers="auto") as model:
        assert model.gpu_layers == 2
        assert model.notices == ["The Emulated GPU has room for only 2 of 4 layers, so the rest run on the CPU."]
        assert len(get_generated_tokens(finish(model, "Hi", max_tokens=2))) == 2


def test_closing_or_cancelling_gives_all_memory_back(four_layers, card):
    before = card.used_bytes
    with Model.load(four_layers, gpu_layers=3) as model:
        finish(model, "Hi", max_tokens=3)
        assert model.gpu_bytes == card.used_bytes - before > 0

    def cancel(fraction):
        if fraction > 0:
            raise Cancelled("Stop.")

    with pytest.raises(Cancelled):
        Model.load(four_layers, gpu_layers=3, progress=cancel)
    gc.collect()
    assert (model.gpu_bytes, card.used_bytes) == (0, before)


def test_a_fault_fails_one_reply_and_the_chat_goes_on(four_layers, card, tmp_path):
    with DiskCache(tmp_path, 1 << 30) as cache, Model.load(four_layers, gpu_layers=2, disk_cache=cache) as model:
        expected = get_generated_tokens(finish(model, "Hi", max_tokens=2))
        model.submit(request("Hi", max_tokens=2))
        card.failing_waits = 1000
        (failed,) = drain(model)
        card.failing_waits = 0

        assert isinstance(failed, Failed)
        assert "The GPU failed" in str(failed.error)
        assert get_generated_tokens(finish(model, "Hi", max_tokens=2)) == expected


def test_the_first_card_is_used_when_another_library_has_chosen_the_second(four_layers, card, tmp_path):
    card.devices, card.chosen_device = 2, 1

    with Model.load(four_layers, gpu_layers=2) as model:
        context = model.context()
        context.forward(TOKENS)
        context.save(tmp_path / "state")
        context.restore(tmp_path / "state")
        context.forward([[1]])

        assert (model.gpu_layers, card.chosen_device) == (2, 1)


def test_a_driver_that_is_older_than_the_toolkit_still_replays_steps(four_layers, card):
    card.driver_version, before = 12_020, card.replays

    with Model.load(four_layers, gpu_layers=2) as model:
        assert len(get_generated_tokens(finish(model, "Hi", max_tokens=4))) == 4
        assert card.replays > before


def test_a_fault_at_load_leaves_the_model_on_the_cpu(four_layers, card):
    card.failing_waits = 1

    with Model.load(four_layers, gpu_layers=2) as model:
        assert "The GPU failed" in model.cpu_reason


def test_a_state_belongs_to_its_own_model(four_layers):
    with (
        Model.load(four_layers) as cpu,
        Model.load(four_layers, gpu_layers=1) as one,
        Model.load(four_layers, gpu_layers=2) as two,
    ):
        for other in (cpu, two):
            context = one.context()
            context._pool = other.context()._pool
            with pytest.raises(EngineError, match="another model"):
                context.forward(TOKENS)
