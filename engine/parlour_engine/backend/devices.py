"""Finds the GPU, or says why there is none to use."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from parlour_engine.errors import EngineError
from parlour_engine.program.ops import Program, Weight

if TYPE_CHECKING:
    from parlour_engine import _cuda

MODULE = "parlour_engine._cuda"


@dataclass(frozen=True)
class Device:
    """A GPU, as it was when it was found."""

    name: str
    free_bytes: int
    total_bytes: int


def find_gpu() -> Device:
    """The first that CUDA shows. Without one, the EngineError gives the reason. Finding one starts its driver."""
    if not find_spec(MODULE):
        raise EngineError("This copy of Parlour was built without CUDA.")
    return Device(*import_module(MODULE).describe_device())


def open_gpu(program: Program, placement: Sequence[bool]) -> "_cuda.Gpu":
    """Take the memory for the weights of the placed ops."""
    gpu: _cuda.Gpu = import_module(MODULE).Gpu(program, placement)
    return gpu


def get_gpu_weight_bytes(weight: Weight) -> int:
    """The bytes of all its members. A build without CUDA gives their size in the file, which is close."""
    return int(import_module(MODULE).weight_bytes(weight)) if find_spec(MODULE) else weight.members * weight.size_bytes
