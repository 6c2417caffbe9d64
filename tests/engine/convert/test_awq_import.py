"""An AWQ checkpoint is imported as the weights that it stands for."""

import numpy as np
from gguf import GGMLQuantizationType

from parlour_engine.convert import import_checkpoint
from parlour_engine.files.gguf_file import GgufFile
from tests.engine.convert import tiny_checkpoint as tiny
from tests.engine.files.test_quantised_checkpoints import awq_module


def test_an_awq_checkpoint_gives_the_tensors_of_its_unpacked_twin(tmp_path):
    packed, plain = tiny.random_weights(biases=True), tiny.random_weights(biases=True)
    for name in [name for name in plain if name.endswith("_proj.weight")]:
        arrays, weight = awq_module("GEMM", 32, packed.pop(name).shape)
        packed |= {name.removesuffix("weight") + key[2:]: np.ascontiguousarray(array) for key, array in arrays.items()}
        plain[name] = weight.astype(np.float32)
    awq = {"quant_method": "awq", "group_size": 32, "version": "gemm"}
    tiny.write_checkpoint(tmp_path / "packed", weights=packed, shards=2, quantization_config=awq)
    tiny.write_checkpoint(tmp_path / "plain", weights=plain)
    for name in ("packed", "plain"):
        import_checkpoint(tmp_path / name, tmp_path / f"{name}.gguf", "F32")

    ours, duplicate = GgufFile.open(tmp_path / "packed.gguf"), GgufFile.open(tmp_path / "plain.gguf")
    assert ours.tensors["blk.1.attn_k.weight"].type == GGMLQuantizationType.Q4_1
    assert ours.tensors.keys() == duplicate.tensors.keys()
    for name in duplicate.tensors:
        np.testing.assert_array_equal(ours.read_tensor(name), duplicate.read_tensor(name))
