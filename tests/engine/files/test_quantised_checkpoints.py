"""AWQ and MXFP4 weights keep their codes, as the gguf package's decoder sees them."""

import json

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

from parlour_engine.convert.encoding import encode
from parlour_engine.errors import EngineError
from parlour_engine.files.checkpoint import list_tensors

Type = gguf.GGMLQuantizationType
OUTPUTS, INPUTS = 24, 384


def listed(folder, arrays, **quantization):
    (folder / "config.json").write_text(json.dumps({"quantization_config": quantization or None}))
    save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, folder / "model.safetensors")
    return list_tensors(folder)


def decoded(blocks, kind):
    return gguf.dequantize(encode(blocks.reshape(-1), kind), kind).reshape(*blocks.shape[:-1], -1)


def words(numbers, order):
    """Packs each run of eight along the rows, with number `order[i]` in nibble i."""
    return sum(numbers[:, place::8].astype(np.uint32) << 4 * i for i, place in enumerate(order)).view(np.int32)


def awq_module(version, group, shape=(OUTPUTS, INPUTS)):
    """A module's arrays as AutoAWQ lays them out, and the weight that they stand for."""
    random = np.random.default_rng(3)
    codes = random.integers(0, 16, shape)
    zeros = random.integers(0, 16, (shape[0], shape[1] // group))
    scales = (random.integers(1, 128, zeros.shape) / 4096).astype(np.float16)  # few bits, so offsets are exact
    weight = (codes - zeros.repeat(group, 1)) * scales.repeat(group, 1)
    if version == "GEMM":
        order = (0, 2, 4, 6, 1, 3, 5, 7)
        return {"q.qweight": words(codes.T, order), "q.qzeros": words(zeros.T, order), "q.scales": scales.T}, weight
    padding = ((0, 0), (0, -zeros.shape[1] % (8 * max(128 // group, 1))))
    zeros, scales = np.pad(zeros, padding), np.pad(scales, padding)
    return {"q.qweight": words(codes, range(8)), "q.qzeros": words(zeros, range(8)), "q.scales": scales}, weight


@pytest.mark.parametrize("version", ["GEMM", "gemv"])
@pytest.mark.parametrize("group", [32, 128, -1])
def test_an_awq_module_is_one_weight_whose_rows_can_be_reordered(tmp_path, version, group):
    arrays, weight = awq_module(version, INPUTS if group < 0 else group)
    arrays["q.bias"] = np.ones(OUTPUTS, np.float16)
    tensors = listed(tmp_path, arrays, quant_method="awq", bits=4, group_size=group, version=version)
    assert {name: (tensor.shape, tensor.encoded_as) for name, tensor in tensors.items()} == {
        "q.weight": ((OUTPUTS, INPUTS), Type.Q4_1),
        "q.bias": ((OUTPUTS,), None),
    }
    np.testing.assert_array_equal(decoded(tensors["q.weight"].read()[::-2], Type.Q4_1), weight[::-2])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"quant_method": "gptq"}, "quantised with gptq"),
        ({"version": "marlin"}, 'packing "marlin"'),
        ({"bits": 8}, "has 8 bits"),
        ({"zero_point": False}, "no zero points"),
        ({"group_size": 16}, "groups of 16"),
        ({"group_size": 64}, r"q.qzeros .* is I32 \[3, 3\], which does not fit AWQ's GEMM packing in groups of 64"),
        ({"version": "gemv"}, "does not fit AWQ's GEMV packing"),
    ],
)
def test_another_quantisation_is_refused_by_name(tmp_path, change, cause):
    with pytest.raises(EngineError, match=cause):
        listed(tmp_path, awq_module("GEMM", 128)[0], **{"quant_method": "awq"} | change)


def test_an_awq_module_needs_sound_scales(tmp_path):
    arrays, _ = awq_module("GEMM", 128)
    arrays["q.scales"][1, 1] = np.inf
    with pytest.raises(EngineError, match=r"q\.scales .* not usable"):
        listed(tmp_path, arrays, quant_method="awq")["q.weight"].read()
    del arrays["q.scales"]
    with pytest.raises(EngineError, match=r"lacks q\.scales"):
        listed(tmp_path, arrays, quant_method="awq")


def test_mxfp4_experts_keep_their_values(tmp_path):
    random = np.random.default_rng(4)
    codes = random.integers(0, 16, (3, 6, 2, 32), np.uint8)
    exponents = random.integers(118, 130, (3, 6, 2), np.uint8)
    magnitudes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    weight = np.concatenate([magnitudes, -magnitudes])[codes] * 2.0 ** (exponents[..., None] - 127.0)
    arrays = {"up_blocks": codes[..., 0::2] | codes[..., 1::2] << 4, "up_scales": exponents}
    (tensor,) = listed(tmp_path, arrays, quant_method="mxfp4").values()
    assert (tensor.name, tensor.shape, tensor.encoded_as) == ("up", (3, 6, 64), Type.MXFP4)
    np.testing.assert_array_equal(decoded(tensor.read()[:, 1::2], Type.MXFP4), weight.reshape(3, 6, 64)[:, 1::2])


def test_integer_and_boolean_buffers_fail_only_when_read(tmp_path):
    tensors = listed(tmp_path, {"position_ids": np.arange(4), "mask": np.ones((2, 2), bool)})
    assert tensors["mask"].shape == (2, 2)
    with pytest.raises(EngineError, match=r"position_ids .* is stored as I64"):
        tensors["position_ids"].read()
