import numpy as np
import pytest

from parlour_engine import EngineError
from parlour_engine.backend.batch import SequenceInput
from parlour_engine.backend.cpu import Backend
from parlour_engine.backend.kv_layout import BlockCounts
from parlour_engine.families.registry import build_program
from parlour_engine.files.gguf_file import GgufFile
from parlour_engine.program.planning import plan
from tests.interpreter import Interpreter
from tests.random_model import Shape, write_model


@pytest.fixture
def path(tmp_path):
    return write_model(tmp_path / "m.gguf", Shape(layers=6, biases=True))


def test_planning_keeps_the_result_with_few_ops_and_buffers(path):
    program = build_program(GgufFile.open(path))[1]

    planned = plan(program)

    np.testing.assert_allclose(Interpreter(planned, path)(range(9)), Interpreter(program, path)(range(9)), atol=1e-12)
    layer = ["Matmul", "Rope", "KvWrite", "Rope", "Attention", "Matmul", "Matmul", "Matmul"]
    last = [*layer[:3], "SelectRows", *layer[3:]]
    assert [type(op).__name__ for op in planned.ops] == ["Gather", *layer * 5, *last, "Matmul"]
    assert len(planned.buffer_strides) <= 8


@pytest.mark.parametrize(
    "run",
    [
        SequenceInput([259], 0, [0], 1),
        SequenceInput([-1], 0, [0], 1),
        SequenceInput([], 0, [0], 0),
        SequenceInput([1] * 8193, 0, [0] * 129, 0),
        SequenceInput([1], 64, [0], 1),
        SequenceInput([1], -1, [0], 1),
        SequenceInput([1], 0, [2], 1),
        SequenceInput([1], 0, [-1], 1),
        SequenceInput([1], 0, [0], 2),
        SequenceInput([1], 0, [0], 1, positions=[]),
    ],
)
def test_native_code_checks_every_index_of_a_run(path, run):
    backend = Backend(plan(build_program(GgufFile.open(path))[1]), [path], "portable", 2)

    with pytest.raises(EngineError):
        backend.forward(backend.new_pool(BlockCounts(2)), [run])


def test_native_code_refuses_an_unplanned_program_and_a_file_that_has_shrunk(path):
    program = build_program(GgufFile.open(path))[1]
    with pytest.raises(EngineError, match="inconsistent"):
        Backend(program, [path], "portable", 1)

    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(EngineError, match="past the end"):
        Backend(plan(program), [path], "portable", 1)
