"""Memory estimates, saved load options, and the recommendation."""

from dataclasses import replace

import pytest

from parlour.library import candidates
from parlour.library.catalogue import list_catalogue, recommend_model
from parlour.library.download import DEFAULT_MODEL
from parlour.library.load_options import get_load_options, parse_count, save_load_options, validate_load_options
from parlour.library.memory_estimate import (
    FitStatus,
    GpuBudget,
    SystemResources,
    estimate_memory,
    list_context_steps,
    measure_system_resources,
)
from parlour.settings import LoadOptions
from parlour.utils import formatting
from parlour_engine import EngineError, Model
from parlour_engine.backend import hardware
from parlour_engine.survey import survey
from tests.app.library.tiny_gguf import MIB, write_gguf

GB = 10**9


@pytest.fixture
def large_context_model(tmp_path):
    """A position takes 2 layers x keys and values x 8 heads x 128 x 2 bytes = 8 KiB, so 256K take 2 GiB."""
    return write_gguf(tmp_path / "large-context.gguf", heads=8, kv_heads=8, head_size=128, context=2**18)


def test_a_context_that_needs_2_gib_with_512_mib_free_gives_both_metrics_and_a_size_that_loads(
    large_context_model, monkeypatch
):
    fit = estimate_memory(survey(large_context_model), 2**18, SystemResources(512 * MIB, 40 * GB))
    (need,) = fit.requirements
    assert (fit.status, need.free_bytes) == (FitStatus.TOO_LARGE, 512 * MIB)
    assert need.needed_bytes == pytest.approx(2048 * MIB, rel=0.15)
    assert 2**14 <= fit.max_context_length < 2**16

    monkeypatch.setattr(hardware, "get_available_memory", lambda: 512 * MIB)
    with pytest.raises(EngineError, match="512"):
        Model.load(large_context_model, context_length=2**18)
    with Model.load(large_context_model, context_length=fit.max_context_length) as model:
        assert model.context_length == fit.max_context_length


@pytest.mark.parametrize("free", [400 * MIB, 600 * MIB, 8 * GB])
def test_the_default_context_fits_and_is_the_one_that_loading_takes(large_context_model, monkeypatch, free):
    monkeypatch.setattr(hardware, "get_available_memory", lambda: free)
    fit = estimate_memory(survey(large_context_model), None, SystemResources(free, 40 * GB))
    with Model.load(large_context_model) as model:
        assert (fit.context_length, fit.status) == (model.context_length, FitStatus.FITS)


def test_the_speed_is_near_the_bandwidth_over_the_bytes_read():
    assert 15 < SystemResources(0, 40 * GB).estimate_decode_speed(2 * GB) <= 20
    assert measure_system_resources(1).bytes_per_second > 0


def test_the_steps_of_context_hold_the_trained_length_and_the_chosen_one():
    assert list_context_steps(5000, 3000) == [512, 1024, 2048, 3000, 4096, 5000]
    assert list_context_steps(128, 128) == [128]


@pytest.mark.parametrize(
    ("free", "bandwidth", "title"),
    [
        (0, 40, "SmolLM2 360M"),
        (2.5, 40, "Qwen3.5 2B"),
        (12, 35, "Gemma 4 E4B"),
        (12, 80, "Qwen3.5 9B"),
        (48, 40, "Qwen3.6 35B A3B"),
    ],
)
def test_the_recommendation_fits_and_is_quick_enough(monkeypatch, free, bandwidth, title):
    monkeypatch.setattr(candidates, "FAMILIES", ["llama", "qwen35", "qwen35moe", "gemma4", "gpt-oss"])
    assert recommend_model(list_catalogue(), SystemResources(free * GB, bandwidth * GB)).title == title
    assert all(candidate.licence for candidate in list_catalogue())


def test_the_catalogue_offers_only_what_the_engine_runs(monkeypatch):
    monkeypatch.setattr(candidates, "FAMILIES", ["llama"])
    assert [str(candidate.name) for candidate in list_catalogue()] == [DEFAULT_MODEL]


def test_a_model_remembers_its_own_options_and_follows_the_defaults_in_the_rest(tmp_path):
    defaults = LoadOptions(threads=4, context_length=2048)
    save_load_options(tmp_path / "a", LoadOptions(threads=4, kv_type="q8", chat_template="{{ 🦦 }}"), defaults)
    later = LoadOptions(threads=8, context_length=2048)
    assert get_load_options(tmp_path / "a", later) == LoadOptions(threads=8, kv_type="q8", chat_template="{{ 🦦 }}")
    assert get_load_options(tmp_path / "b", later) == later
    save_load_options(tmp_path / "a", later, later)
    assert get_load_options(tmp_path / "a", defaults) == defaults


def test_corrupt_options_are_set_aside_and_the_defaults_apply(tmp_path, home, caplog):
    save_load_options(tmp_path / "a", LoadOptions(threads=3), LoadOptions())
    (home / "load-options.json").write_text('{"cut')
    assert get_load_options(tmp_path / "a", LoadOptions()) == LoadOptions()
    assert (home / "load-options.damaged").read_text() == '{"cut' and "damaged" in caplog.text


@pytest.mark.parametrize(
    ("text", "count"), [(" ", None), ("8192", 8192), ("8,192", 8192), ("8 192", 8192), ("8k", 8192)]
)
def test_a_count_is_read_as_people_type_it(text, count):
    assert parse_count(text, "It") == count


@pytest.mark.parametrize("text", ["1.5", "1.500k", "-1", "many", "9" * 5000])
def test_what_is_not_a_count_is_refused(text):
    with pytest.raises(EngineError, match="whole number"):
        parse_count(text, "It")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (LoadOptions(threads=0), "threads"),
        (LoadOptions(context_length=1), "context length"),
        (LoadOptions(chat_template="{% for message in messages %}"), "endfor"),
    ],
)
def test_options_that_cannot_work_are_refused(tiny_model_path, options, message):
    with pytest.raises(EngineError, match=message):
        validate_load_options(tiny_model_path, options)


def test_numbers_are_written_for_people():
    assert [*map(formatting.format_count, (950, 134_515_008, 999_900_000, 1_711_376_384))] == [
        "950",
        "135M",
        "1B",
        "1.7B",
    ]
    assert [*map(formatting.format_context_length, (512, 8192, 128_000, 131_072, 2**20))] == [
        "512",
        "8K",
        "128K",
        "128K",
        "1M",
    ]
    assert [*map(formatting.format_duration, (0.2, 59.9, 3900))] == ["1 s", "1 min", "1 h 5 min"]
    assert [*map(formatting.format_speed, (7.46, 274, 2149))] == ["7.5", "270", "2,100"]


def test_weights_that_go_to_the_gpu_leave_ram_and_what_does_not_fit_there_stays(tmp_path):
    small = survey(write_gguf(tmp_path / "m.gguf"))
    model = replace(small, weight_bytes=8 * GB, _resident_bytes=8 * GB, _gpu_working_bytes=8 * GB)

    def fit(gpu_bytes, layers="auto"):
        return estimate_memory(model, 256, SystemResources(6 * GB, 40 * GB), GpuBudget(gpu_bytes, layers))

    assert [fit(size * GB).status for size in (12, 4, 1)] == [
        FitStatus.FITS,
        FitStatus.PARTIAL_OFFLOAD,
        FitStatus.TOO_LARGE,
    ]
    assert [need.needed_bytes for need in fit(12 * GB, small.layers // 2).requirements] == pytest.approx(
        [4 * GB] * 2, rel=0.02
    )
    assert GpuBudget.find(None) is None
