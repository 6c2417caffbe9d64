"""`parlour bench`: measures a model's prefill and decode speeds."""

import json
from argparse import Namespace
from contextlib import closing

from parlour.commands.progress_line import ProgressLine
from parlour.engine_thread import EngineThread
from parlour.engine_thread.events import ModelRole
from parlour.library.resolve import resolve_model
from parlour.settings import LoadOptions
from parlour.utils.progress import Progress
from parlour_engine.benchmark import measure


def run(options: Namespace) -> None:
    """Print the median speeds."""
    with ProgressLine() as line, closing(EngineThread(load_model=options.load_model)) as engine:
        path = resolve_model(options.model, line)
        line.clear()
        length = options.depth + max(options.prompt_tokens, options.decode_tokens)
        load_options = LoadOptions(options.threads, options.gpu_layers, length)
        with engine.lease_model(path, load_options, ModelRole.CHAT) as model:
            if line.is_terminal:
                line(Progress("Measuring", None))
            speed = measure(model, options.prompt_tokens, options.decode_tokens, options.depth, options.repeats)
            setup = f"{path.stem}, {model.instruction_set}, {model.threads} threads, depth {options.depth}"
            placement = model.placement
            device = {"device": model.device, "gpu_layers": model.gpu_layers, "gpu_bytes": model.gpu_bytes}
    prompt, decode = speed.prompt_tokens_per_second, speed.decode_tokens_per_second
    if options.json:
        print(json.dumps({"prompt_tokens_per_second": prompt, "decode_tokens_per_second": decode, **device}))
        return
    print(setup)
    print(placement)
    print(f"prompt {options.prompt_tokens:>6} tokens {prompt:>10,.1f} tokens/s {speed.prompt_gops:>8,.1f} GOPS")
    bandwidth = speed.decode_gigabytes_per_second
    print(f"decode {options.decode_tokens:>6} tokens {decode:>10,.1f} tokens/s {bandwidth:>8,.1f} GB/s")
