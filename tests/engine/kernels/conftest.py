import gguf
import numpy as np
import pytest

from parlour_engine.files.gguf_file import GgufFile
from parlour_engine.program.builder import Builder
from tests.kernel_runner import INSTRUCTION_SETS, KernelRunner


@pytest.fixture(params=[*INSTRUCTION_SETS, "cuda"], scope="module")
def runner(request):
    return KernelRunner(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def build(tmp_path):
    """Writes tensors, given as floats or as (stored bytes, type), and returns a builder over them and their file."""

    def build(tensors, **norms):
        path = tmp_path / "tensors.gguf"
        writer = gguf.GGUFWriter(path, "test")
        for name, tensor in tensors.items():
            data, kind = tensor if isinstance(tensor, tuple) else (tensor.astype(np.float32), None)
            writer.add_tensor(name if "." in name or name == "ssm_a" else f"{name}.weight", data, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return Builder(GgufFile.open(path), **norms), path

    return build
