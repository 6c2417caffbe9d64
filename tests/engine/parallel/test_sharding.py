"""The pass, with threads in the place of ranks."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from parlour_engine import EngineError
from parlour_engine.backend import hardware
from parlour_engine.backend.batch import SequenceInput
from parlour_engine.backend.cpu import Backend
from parlour_engine.backend.kv_layout import BlockCounts, StateSizes
from parlour_engine.families.registry import build_program
from parlour_engine.files.gguf_file import GgufFile
from parlour_engine.parallel.sharding import shard_program
from parlour_engine.program.planning import plan
from tests.engine.families.variants import TOKENS, VARIANTS, import_variant
from tests.engine.parallel.launching import SHAPE
from tests.interpreter import Interpreter
from tests.random_model import write_model

REFUSED = {
    **dict.fromkeys(("mixtral", "gemma4-experts", "gpt-oss", "gpt-oss-unscaled"), "mixture of experts"),
    **dict.fromkeys(("qwen3moe", "qwen3moe-unnormalised", "qwen35moe"), "mixture of experts"),
    **dict.fromkeys(("lfm2", "qwen35"), "recurrent layers"),
    **dict.fromkeys(("falcon-7b", "gemma4-unified"), "1 key and value head evenly. Run it in one process"),
}


def planned(path):
    return plan(build_program(GgufFile.open(path), 256)[1])


def outputs(shares, path):
    barrier, parts = threading.Barrier(len(shares), timeout=10), {}

    def work(rank):
        def reduce(floats):
            parts[rank] = floats.copy()
            barrier.wait()
            floats[:] = sum(parts[other] for other in range(len(shares)))
            barrier.wait()

        backend = Backend(shares[rank], [path], hardware.choose_instruction_set(), 1)
        backend.repack(lambda _: None)
        backend.set_reduction(reduce)
        run = SequenceInput(TOKENS.tolist(), 0, range(3), len(TOKENS), window_pages=range(3))
        return backend.forward(backend.new_pool(BlockCounts(3, 3)), [run])

    with ThreadPoolExecutor(len(shares)) as threads:
        return next(threads.map(work, range(len(shares))))


def rounding_ratio(shares, path):
    """The shares' distance from the exact logits, over that of one process, which rounds in other places."""
    exact = Interpreter(build_program(GgufFile.open(path), 256)[1], path)(TOKENS)
    return np.linalg.norm(outputs(shares, path) - exact) / np.linalg.norm(outputs([planned(path)], path) - exact)


def held_bytes(program):
    return sum(weight.size_bytes for weight in set(program.weight_uses(program.ops)))


@pytest.mark.parametrize("name", VARIANTS)
def test_every_family_is_shared_within_rounding_or_refused_with_the_reason(tmp_path, name):
    path = import_variant(tmp_path, name)
    whole = planned(path)
    if name in REFUSED:
        with pytest.raises(EngineError, match=REFUSED[name]):
            shard_program(whole, 2)
        return
    shares = shard_program(whole, 2)

    assert rounding_ratio(shares, path) < 1.1
    assert all(held_bytes(share) <= 0.6 * held_bytes(whole) for share in shares)
    assert 2 * StateSizes.of(shares[1], "q16").page_bytes == StateSizes.of(whole, "q16").page_bytes


@pytest.mark.parametrize("kind", [Type.Q8_0, Type.Q4_K, Type.Q6_K, Type.IQ4_XS], ids=lambda kind: kind.name)
def test_quantised_shares_are_as_near_the_exact_logits_as_the_whole(tmp_path, kind):
    path = write_model(tmp_path / "m.gguf", replace(SHAPE, width=256, head_size=64, feed_forward=512, weight_type=kind))

    assert rounding_ratio(shard_program(planned(path), 2), path) < 1.1


@pytest.mark.parametrize(
    ("changes", "ranks", "message"),
    [
        ({}, 3, "3 ranks cannot share this model's 4 key and value heads evenly. Use 2 or 4 ranks."),
        ({"feed_forward": 192}, 4, "48 of a matrix's 192 columns, but .* Q8_0, in blocks of 32. Use 2 ranks."),
        ({"feed_forward": 99, "weight_type": Type.F32}, 2, "cannot share this model's 99 columns evenly"),
    ],
)
def test_a_split_that_does_not_divide_is_refused_with_the_counts_that_do(tmp_path, changes, ranks, message):
    with pytest.raises(EngineError, match=message):
        shard_program(planned(write_model(tmp_path / "m.gguf", replace(SHAPE, **changes))), ranks)
