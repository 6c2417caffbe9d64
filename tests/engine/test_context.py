import gzip
from pathlib import Path

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from numpy.testing import assert_array_equal

from parlour_engine import ContextOverflow, EngineError, Model
from parlour_engine.families.registry import build_program
from parlour_engine.files.gguf_file import GgufFile
from tests.engine.families.variants import import_variant
from tests.interpreter import Interpreter, relative_error
from tests.random_model import Shape, write_model

IDS = np.random.default_rng(0).integers(0, 256, (2, 300))


def test_rows_are_independent_and_state_lasts_between_calls(tiny):
    context = tiny.context(sequences=2)

    logits = np.concatenate([context.forward(IDS[:, :170]), context.forward(IDS[:, 170:].tolist())], axis=1)

    assert (logits.shape, logits.dtype, context.length) == ((2, 300, 259), np.float32, 300)
    for row in range(2):
        assert_array_equal(logits[row], tiny.context().forward(IDS[row : row + 1])[0])


def test_last_only_and_vocabulary_select_from_the_same_logits(tiny):
    logits = tiny.context(2).forward(IDS, last_only=True, vocabulary=[9, 3, 9])

    assert_array_equal(logits, tiny.context(2).forward(IDS)[:, -1:, [9, 3, 9]])


@pytest.mark.parametrize("name", ["gptj", "gemma2"])
def test_chosen_rows_keep_the_heads_bias_and_cap_and_take_an_extra_bias(tmp_path, name):
    chosen, bias = np.arange(287, 0, -7), np.linspace(-1, 1, 41, dtype=np.float32)

    with Model.load(import_variant(tmp_path, name, "Q4_0")) as model:
        logits = model.context().forward(IDS[:1, :9], vocabulary=chosen, bias=bias)

        assert_array_equal(logits, model.context().forward(IDS[:1, :9])[..., chosen] + bias)


def test_a_profile_is_kept_only_on_request_and_covers_every_op(tiny):
    context = tiny.context(profile=True)
    context.forward(IDS[:1])

    assert [entry.kind for entry in context.profile()] == [type(op).__name__ for op in tiny.backend.program.ops]
    assert all(entry.seconds > 0 for entry in context.profile())
    with pytest.raises(EngineError, match="profile=True"):
        tiny.context().profile()


def test_learnt_positions_bound_the_context_and_the_position_ids(tmp_path):
    with Model.load(import_variant(tmp_path, "gpt2"), context_length=4096) as model:
        assert model.context_length == 256
        assert "256 positions" in model.notices[0]
        with pytest.raises(EngineError, match="position is past"):
            model.context().forward([[1]], position_ids=[[256]])


def test_position_ids_set_the_rotation(tmp_path):
    path = write_model(tmp_path / "m.gguf", Shape(weight_type=Type.F32))
    positions = np.arange(300) * 7 % 1000

    with Model.load(path) as model:
        logits = model.context().forward(IDS[:1], position_ids=[positions])

    assert relative_error(logits[0], Interpreter(build_program(GgufFile.open(path))[1], path)(IDS[0], positions)) < 2e-3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input_ids": [1, 2]}, r"\[B, T\]"),
        ({"input_ids": [[1], [2, 3]]}, "equal length"),
        ({"input_ids": [[]]}, r"\[B, T\]"),
        ({"input_ids": [[1.0]]}, "integers"),
        ({"input_ids": [[1], [2]]}, "a row for each of 1"),
        ({"input_ids": [[259]]}, "between 0 and 258"),
        ({"input_ids": [[-1]]}, "between 0 and 258"),
        ({"input_ids": [[1]], "position_ids": [[1, 2]]}, "position_ids must have the shape"),
        ({"input_ids": [[1]], "position_ids": [[2**31]]}, "position_ids must lie"),
        ({"input_ids": [[1]], "vocabulary": [300]}, "vocabulary must lie"),
        ({"input_ids": [[1]], "vocabulary": [3, 4], "bias": [1.0]}, "bias must be 2 numbers"),
        ({"input_ids": [[1] * 4090]}, "needs 4,100 tokens.*holds 4,096"),
    ],
)
def test_bad_input_is_an_error_that_changes_nothing(tiny, arguments, message):
    context = tiny.context()
    context.forward(IDS[:1, :10])

    with pytest.raises(EngineError, match=message):
        context.forward(**arguments)

    assert_array_equal(context.forward(IDS[:1, 10:12]), tiny.context().forward(IDS[:1, :12])[:, 10:])


@pytest.fixture
def saved(tiny, tmp_path):
    context = tiny.context(2)
    context.forward(IDS[:, :131])
    context.save(tmp_path / "état 🦦.state")
    return tmp_path / "état 🦦.state"


def test_a_saved_state_continues_bit_for_bit_in_a_copy_of_the_model(tiny, saved, tmp_path):
    with Model.load(write_model(tmp_path / "copy.gguf"), threads=1, context_length=512) as model:
        context = model.context(2)
        context.forward(IDS[:, ::-1])
        context.restore(str(saved))

        assert_array_equal(context.forward(IDS[:, 131:]), tiny.context(2).forward(IDS)[:, 131:])
        context.reset()
        assert_array_equal(context.forward(IDS[:, :5]), tiny.context(2).forward(IDS[:, :5]))


def test_a_state_from_another_instruction_set_is_accepted(tmp_path, monkeypatch):
    path = write_model(tmp_path / "m.gguf", Shape(weight_type=Type.F32))
    with Model.load(path) as model:
        context = model.context(2)
        context.forward(IDS[:, :131])
        context.save(tmp_path / "state")
        expected = context.forward(IDS[:, 131:])

    monkeypatch.setenv("PARLOUR_CPU", "portable")
    with Model.load(path) as model:
        context = model.context(2)
        context.restore(tmp_path / "state")

        assert relative_error(context.forward(IDS[:, 131:]), expected) < 2e-3


def test_a_state_holds_nothing_of_tokens_that_were_cut_off_and_is_private(tiny, saved, tmp_path):
    context = tiny.context(2)
    context.forward(IDS)
    context.rewind(131)

    context.save(tmp_path / "rewound.state")

    assert (tmp_path / "rewound.state").read_bytes() == saved.read_bytes()
    assert saved.stat().st_mode & 0o077 == 0


def test_any_damage_to_a_state_is_refused_with_the_context_untouched(tiny, saved):
    whole = saved.read_bytes()
    rng = np.random.default_rng(0)
    damaged = [whole[:length] for length in (0, 20, 48, len(whole) // 2, len(whole) - 1)] + [whole + b"\0"]
    for bit in [*range(0, 48 * 8, 3), *rng.integers(0, 8 * len(whole), 40), 8 * len(whole) - 1]:
        damaged.append(bytearray(whole))
        damaged[-1][bit // 8] ^= 1 << bit % 8
    context = tiny.context(2)
    context.forward(IDS[:, 200:270])

    for content in damaged:
        saved.write_bytes(content)
        with pytest.raises(EngineError):
            context.restore(saved)

    assert_array_equal(context.forward(IDS[:, 270:]), tiny.context(2).forward(IDS[:, 200:])[:, 70:])


@pytest.mark.parametrize(
    ("file", "options", "sequences", "message"),
    [
        ({"seed": 1}, {}, 2, "another model or quantisation"),
        ({"shape": Shape(weight_type=Type.Q4_0)}, {}, 2, "another model or quantisation"),
        ({"edit": lambda writer, _: writer.add_rope_freq_base(500.0)}, {}, 2, "another model"),
        ({}, {"kv_type": "q8"}, 2, "another kv_type"),
        ({}, {}, 1, "holds 2 sequences"),
    ],
)
def test_a_state_that_belongs_elsewhere_is_refused(saved, tmp_path, file, options, sequences, message):
    with Model.load(write_model(tmp_path / "other.gguf", **file), **options) as model:
        context = model.context(sequences)
        with pytest.raises(EngineError, match=message):
            context.restore(saved)
        assert context.length == 0


def test_a_state_longer_than_the_context_or_a_bad_path_is_an_error(tiny_model_path, saved, tmp_path):
    with Model.load(tiny_model_path, context_length=100) as model:
        context = model.context(2)
        with pytest.raises(ContextOverflow):
            context.restore(saved)
        for use in (context.save, context.restore):
            with pytest.raises(EngineError, match="No such file"):
                use(tmp_path / "absent" / "state")


def test_a_state_in_format_1_as_the_first_release_wrote_it_is_restored(tiny_model_path, tmp_path):
    (tmp_path / "state").write_bytes(gzip.decompress(Path(__file__).with_name("format_1.state.gz").read_bytes()))

    with Model.load(tiny_model_path, kv_type="q8") as model:
        context = model.context(2)
        context.restore(tmp_path / "state")
        expected = model.context(2).forward([[5, 6, 7, 1], [8, 9, 10, 2]], last_only=True)

        assert relative_error(context.forward([[1], [2]]), expected) < 0.05  # instruction sets round differently
