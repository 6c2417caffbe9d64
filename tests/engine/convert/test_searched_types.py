"""The encoders behind Q4_K_M, as the gguf package's decoder sees them, and the recipe's mix."""

import gguf
import numpy as np
import pytest

from parlour_engine.convert.encoding import encode
from parlour_engine.convert.recipes import RECIPES

Type = gguf.GGMLQuantizationType
NORMAL = np.random.default_rng(5).standard_normal(256 * 400).astype(np.float32)
# llama.cpp's mean squared error on those values.
THEIR_ERRORS = {Type.Q5_0: 1.81e-03, Type.Q5_1: 1.43e-03, Type.Q4_K: 5.04e-03, Type.Q5_K: 1.30e-03, Type.Q6_K: 3.13e-04}


def round_trip(values, kind):
    return gguf.dequantize(encode(values, kind), kind)


@pytest.mark.parametrize("kind", THEIR_ERRORS)
@pytest.mark.parametrize("size", [0.02, 1, 1e4])
def test_the_error_is_below_that_of_llama_cpp(kind, size):
    assert np.mean((round_trip(NORMAL * size, kind) / size - NORMAL) ** 2) < THEIR_ERRORS[kind]


@pytest.mark.parametrize("kind", THEIR_ERRORS)
def test_unusual_blocks_stay_close(kind):
    noise = NORMAL[:256]
    spike = np.where(np.arange(256) == 77, 100, noise)
    for block in (0 * noise, 0 * noise + 3, 0 * noise - 3, np.abs(noise), -np.abs(noise), spike, noise * 1e-5):
        assert np.abs(round_trip(block, kind) - block).max() <= 0.1 * np.abs(block).max()
    assert np.abs(round_trip(noise * 1e-38, kind)).max() < 1e-6


@pytest.mark.parametrize("kind", THEIR_ERRORS)
def test_a_block_does_not_depend_on_its_neighbours(kind):
    values, size = gguf.GGML_QUANT_SIZES[kind]
    assert encode(NORMAL[values : 8 * values], kind).tobytes() == encode(NORMAL, kind)[size : 8 * size].tobytes()


@pytest.mark.parametrize("kind", THEIR_ERRORS)
@pytest.mark.parametrize("size", [1e10, 5e37])
def test_values_beyond_a_16_bit_scale_are_refused(kind, size):
    with pytest.raises(OverflowError):
        encode(NORMAL[:256] * size, kind)


def type_for(quant, name, shape=(8, 512), **model):
    return RECIPES[quant].type_for(name, shape, is_output=name == "output.weight", **{"layers": 16} | model)


@pytest.mark.parametrize("role", ["attn_v", "attn_qkv", "ffn_down", "ffn_down_exps"])
def test_q4_k_m_gives_more_bits_to_the_outer_layers_and_every_third(role):
    types = [type_for("Q4_K_M", f"blk.{layer}.{role}.weight", (4, 8, 512)) for layer in range(16)]
    assert types == [Type.Q6_K if layer in (0, 1, 4, 7, 10, 13, 14, 15) else Type.Q4_K for layer in range(16)]


@pytest.mark.parametrize(
    ("quant", "name", "model", "by_width"),
    [
        ("Q4_K_M", "blk.0.attn_q.weight", {}, [Type.Q4_K, Type.Q5_0, Type.F16]),
        ("Q4_K_M", "blk.0.attn_output.weight", {"experts": 8}, [Type.Q5_K, Type.Q5_1, Type.F16]),
        ("Q4_K_M", "blk.10.attn_v.weight", {"layers": 80}, [Type.Q5_K, Type.Q5_1, Type.F16]),
        ("Q4_K_M", "output.weight", {}, [Type.Q6_K, Type.Q8_0, Type.F16]),
        ("Q4_0", "output.weight", {}, [Type.Q6_K, Type.Q8_0, Type.F16]),
        ("Q4_0", "blk.0.shortconv.in_proj.weight", {}, [Type.Q4_0, Type.Q4_0, Type.F16]),
    ],
)
def test_rows_that_are_not_whole_blocks_get_a_stand_in(quant, name, model, by_width):
    assert [type_for(quant, name, (8, width), **model) for width in (512, 576, 40)] == by_width


@pytest.mark.parametrize("quant", RECIPES)
def test_small_and_sensitive_tensors_stay_exact(quant):
    layer = ["ffn_gate_inp", "ffn_gate_inp_shexp", "ssm_conv1d", "shortconv.conv", "attn_q_norm"]
    names = [*(f"blk.0.{role}.weight" for role in layer), "position_embd.weight", "token_types.weight"]
    names += ["blk.0.ffn_up_exps.bias", "blk.0.ssm_a", "rope_freqs.weight"]
    assert {type_for(quant, name) for name in names} == {Type.F32}
