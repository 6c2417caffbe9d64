"""Speed on a GPU beside llama.cpp's, on random-weight files that this writes. It needs no network.

`python -m benchmarks.gpu DIRECTORY [--split] [--profile]`. The directory keeps the files, 29 GB, between runs.
llama.cpp is timed if `llama-bench` is on the path.
"""

import argparse
import json
import shutil
import statistics
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.gpu_models import MODELS, ModelSpec, get_model_path
from benchmarks.tables import print_table, rate
from parlour_engine import CompletionRequest, Model, Sampling
from parlour_engine.backend import hardware
from parlour_engine.benchmark import measure
from parlour_engine.program.ops import Matmul

type Workload = tuple[str, int]
"""The phase, "prefill" or "decode", and the depth."""

CONTEXT_LENGTH = 8192
DEPTHS = (0, 4096)
PREFILL_TOKENS = 512
SPLIT_PREFILL_TOKENS = 2048
DECODE_TOKENS = 128
SPLIT_DECODE_TOKENS = 32
REPEAT_COUNT = 3
HEADINGS = ["work", "depth", "Parlour, tokens/s", "llama.cpp, tokens/s", "ratio"]


def load_model(path: Path, gpu_layers: int, *, experts_in_ram: bool = False) -> Model:
    """Load with exactly `gpu_layers` layers on the GPU."""
    model = Model.load(path, gpu_layers=gpu_layers, experts_in_ram=experts_in_ram, context_length=CONTEXT_LENGTH)
    if model.gpu_layers != gpu_layers:
        raise SystemExit(f"{path.name} needs {gpu_layers} layers on a GPU, and has: {model.placement}")
    return model


def time_parlour(
    model: Model, depths: tuple[int, ...], prefill_tokens: int, decode_tokens: int
) -> dict[Workload, float]:
    """Return median tokens a second. Decoding samples each token."""
    rates: dict[Workload, float] = {}
    for depth in depths:
        speed = measure(model, prefill_tokens, decode_tokens, depth, REPEAT_COUNT)
        rates["prefill", depth] = speed.prompt_tokens_per_second
        rates["decode", depth] = speed.decode_tokens_per_second
    return rates


def time_llama_cpp(path: Path, options: str) -> dict[Workload, float]:
    """Return median tokens a second, at the best of the settings that `options` lists."""
    rates: dict[Workload, float] = {}
    if shutil.which("llama-bench"):
        command = ["llama-bench", "-m", path, *f"-o json -fa on -r {REPEAT_COUNT} {options}".split()]
        for result in json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout):
            workload = "prefill" if result["n_prompt"] else "decode", result["n_depth"]
            rates[workload] = max(rates.get(workload, 0), statistics.median(result["samples_ts"]))
    return rates


def format_rows(own: dict[Workload, float], peer: dict[Workload, float]) -> Iterator[list[str]]:
    """Yield a table row for each workload."""
    for (phase, depth), own_rate in own.items():
        peer_rate = peer.get((phase, depth))
        comparison = [rate(peer_rate), f"{own_rate / peer_rate:.2f}"] if peer_rate else ["", ""]
        yield [phase, f"{depth:,}", rate(own_rate), *comparison]


def time_reply(model: Model) -> float:
    """Return tokens a second as a caller gets them: sampled, detokenized, and not drafted."""
    *_, last = model.stream(CompletionRequest([1], Sampling(seed=0), max_tokens=DECODE_TOKENS, draft=False))
    return last.summary.tokens_per_second


def profile_step(model: Model, token_count: int) -> list[list[str]]:
    """Time each kind of op alone, so with the cost of a launch and without overlap."""
    program, context = model.backend.program, model.context(profile=True)
    for _ in range(2):
        before = context.profile()
        context.forward([[1] * token_count], last_only=True)
    seconds: Counter[str] = Counter()
    for op, earlier, timed in zip(program.ops, before, context.profile(), strict=True):
        shapes = [f"{weight.rows}x{weight.columns}" for weight in program.weight_uses([op])]
        seconds[" ".join(shapes) if isinstance(op, Matmul) else timed.kind] += timed.seconds - earlier.seconds
    return [[kind, f"{1e6 * total:,.0f}"] for kind, total in seconds.most_common()]


def compare_whole(path: Path, spec: ModelSpec, *, profile: bool) -> None:
    """Print the table for a model that is all on the GPU."""
    with load_model(path, spec.shape.layers) as model:
        own = time_parlour(model, DEPTHS, PREFILL_TOKENS, DECODE_TOKENS)
        own["Model.stream", 0] = statistics.median(time_reply(model) for _ in range(REPEAT_COUNT))
        title = f"{path.stem}, {model.placement}"
        for token_count in (1, PREFILL_TOKENS) if profile else ():
            print_table(f"A step of {token_count}", ["ops", "microseconds"], profile_step(model, token_count))
    options = f"-ngl 999 -p {PREFILL_TOKENS} -n {DECODE_TOKENS} -d {','.join(map(str, DEPTHS))}"
    print_table(title, HEADINGS, format_rows(own, time_llama_cpp(path, options)))


def compare_split(path: Path, spec: ModelSpec) -> None:
    """Print the table for a model with its experts in RAM, or else half of its layers."""
    layer_count, has_experts = spec.shape.layers, "expert_count" in spec.metadata
    with load_model(path, layer_count if has_experts else layer_count // 2, experts_in_ram=has_experts) as model:
        own = time_parlour(model, (0,), SPLIT_PREFILL_TOKENS, SPLIT_DECODE_TOKENS)
        title = f"{path.stem}, {model.placement}"
    # llama.cpp counts the output matrix as a layer. Without mmap it keeps the weights in pinned memory.
    placement = f"-ngl 999 -ncmoe {layer_count}" if has_experts else f"-ngl {layer_count // 2 + 1}"
    options = f"{placement} -t {hardware.get_default_thread_count()} -lm none -ub 512,2048"
    peer = time_llama_cpp(path, f"{options} -p {SPLIT_PREFILL_TOKENS} -n {SPLIT_DECODE_TOKENS}")
    print_table(title, HEADINGS, format_rows(own, peer))


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--layers", type=int, help="give the models this many layers, for a smaller GPU")
    parser.add_argument("--split", action="store_true", help="leave half of the layers, or the experts, in RAM")
    parser.add_argument("--profile", action="store_true", help="also time each kind of op")
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    for name in options.models:
        spec = MODELS[name].with_layer_count(options.layers or MODELS[name].shape.layers)
        path = get_model_path(options.directory, name, spec)
        compare_split(path, spec) if options.split else compare_whole(path, spec, profile=options.profile)


if __name__ == "__main__":
    main()
