"""Which GGUF tensor types the kernels can multiply, and the tables that some of them need."""

from functools import cache

import gguf
import numpy as np
from gguf import GGMLQuantizationType

from parlour_engine import _native
from parlour_engine.program.ops import Floats

WEIGHT_TYPES = frozenset(GGMLQuantizationType(number) for number in _native.weight_types())


@cache
def codebook(kind: GGMLQuantizationType) -> Floats:
    """The grid of an I-quant, flattened. Other types have an empty one."""
    quant = getattr(gguf.quants, kind.name, None)
    if quant is None or quant.grid_hex is None:
        return np.empty(0, np.float32)
    quant.init_grid()
    return np.asarray(quant.grid, np.float32).ravel()
