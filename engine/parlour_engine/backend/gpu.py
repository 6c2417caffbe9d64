"""A backend with some of its ops on the GPU."""

from collections.abc import Callable, Sequence
from pathlib import Path

from parlour_engine import _native
from parlour_engine.backend.batch import MAX_CHUNK_TOKENS
from parlour_engine.backend.cpu import Backend
from parlour_engine.backend.devices import find_gpu, open_gpu
from parlour_engine.backend.kv_layout import KV_ELEMENT_BYTES, BlockCounts
from parlour_engine.program.ops import Program


class GpuBackend(Backend):
    """`placement` says for each op whether it runs on the GPU. `upload` comes before the first step."""

    chunk_tokens = MAX_CHUNK_TOKENS

    def __init__(
        self,
        placement: Sequence[bool],
        program: Program,
        parts: Sequence[Path],
        instruction_set: str,
        threads: int,
        kv_type: str = "q16",
        check_file: Callable[[], None] = lambda: None,
    ) -> None:
        name = find_gpu().name
        gpu = open_gpu(program, placement)
        super().__init__(program, parts, instruction_set, threads, kv_type, check_file, accelerator=gpu.handle())
        self.device = name
        self.numerics_id = f"{instruction_set}, and {name} for {bytes(placement).hex()}"
        self._gpus = [gpu]  # none once it is closed
        self._parts = parts
        self._set_aside: dict[BlockCounts, _native.PagePool] = {}

    @property
    def gpu_bytes(self) -> int:
        """Weights, state and buffers, without what the driver keeps for itself."""
        return sum(gpu.bytes_in_use() for gpu in self._gpus)

    def upload(self, progress: Callable[[float], None]) -> None:
        """Copy the offloaded weights to the GPU."""
        with self._exclusive():
            self._gpus[0].upload(self._parts, self.threads, progress)

    def set_aside(self, capacity: BlockCounts) -> None:
        """Take the GPU's memory for the next pool of that capacity now, so that a chat cannot run out of it."""
        pool = self.new_pool(capacity)
        pool.reserve_mirror()
        self._set_aside[capacity] = pool

    def new_pool(self, capacity: BlockCounts) -> _native.PagePool:
        """Its blocks read and write as the CPU's do, wherever each layer's part is kept."""
        with self._exclusive() as executor:
            return self._set_aside.pop(capacity, None) or executor.new_pool(KV_ELEMENT_BYTES[self.kv_type], capacity)

    def close(self) -> None:
        """Give back the GPU's memory too."""
        super().close()
        self._gpus.clear()
        self._set_aside.clear()
