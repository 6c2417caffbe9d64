"""A model that is shared among ranks with GPUs."""

import pickle
import sys
from dataclasses import replace

from gguf import GGMLQuantizationType as Type

from parlour_engine import Model
from parlour_engine.parallel.rank_info import select_rank_gpu
from tests.cuda import on_gpu_ranks
from tests.engine.parallel.launching import SHAPE, finished
from tests.interpreter import relative_error
from tests.random_model import write_model


def test_ranks_on_one_computer_take_a_visible_gpu_each():
    assert [select_rank_gpu("5,2", number) for number in range(3)] == ["5", "2", ""]


def test_each_rank_uses_its_own_gpu_if_it_has_one(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    path = write_model(tmp_path / "m.gguf", replace(SHAPE, weight_type=Type.F32))

    job = finished("-n", 4, sys.executable, "-m", "mpi4py", "-m", on_gpu_ranks.__name__, path, tmp_path / "seen")

    assert job.returncode == 0, job.stderr
    shown, layers, notices, logits, (first, _, again) = pickle.loads((tmp_path / "seen").read_bytes())
    assert (shown, layers) == (["0", "1", "2", "3"], SHAPE.layers)
    assert notices[-1].startswith("Rank 3: ") and notices[-1].endswith("runs on the CPU.")
    assert again[0] == first[0] and again[1] > 0
    with Model.load(path) as model:
        assert relative_error(logits, model.context().forward(on_gpu_ranks.TOKENS)) < 5e-3
