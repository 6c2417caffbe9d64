"""Records what transformers computes, so that the tests need no torch. It needs `make references`.

python -m tests.engine.families.record_references
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from safetensors import safe_open

from parlour_engine.convert import import_checkpoint
from parlour_engine.families.registry import build_program
from parlour_engine.files.gguf_file import GgufFile
from tests.conftest import REAL_MODEL
from tests.engine.convert import tiny_checkpoint as tiny
from tests.engine.families.variants import (
    ENCODERS,
    KEPT_POSITIONS,
    REFERENCES,
    TOKENS,
    VARIANTS,
    prompt_for,
    write_variant,
)
from tests.interpreter import Interpreter, log_softmax
from tests.references import with_transformers

REAL_DECODERS = {"smollm2": REAL_MODEL, "gpt2": "openai-community/gpt2"}
REAL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TEXT = (
    "The ferry left at dawn, an hour late, with forty passengers and a crate of hens. By noon the wind had turned, "
    "and the captain, who had made the crossing 3,112 times, put in at the nearest island to wait. There was one inn. "
    "def wait(hours):\n    return [sleep(3600) for _ in range(hours)]\nLe lendemain, la mer était calme."
)
SENTENCES = ["", "Hens", "Où est l'auberge ? 倉庫は三階", TEXT, TEXT * 4]
ENCODER, DECODER = "AutoModel", "AutoModelForCausalLM"
LIKELIEST = 64
SEEDS_FOR_EXPERTS = 40


def kept(rows):
    return rows[[position for position in KEPT_POSITIONS if position < len(rows)]]


def closest_routing(folder):
    """The narrowest margin by which an expert is chosen. Rounding could tip a near tie, and so change the logits."""
    margins = [np.inf]

    class Watching(Interpreter):
        def route(self, op):
            margins.append(np.diff(np.sort(self.read(op.logits)))[:, -op.output.width // 2].min())
            super().route(op)

    import_checkpoint(folder, folder / "m.gguf", "F32")
    Watching(build_program(GgufFile.open(folder / "m.gguf"))[1], folder / "m.gguf")(TOKENS)
    return min(margins)


@with_transformers
def saved_shapes(kind, folder):
    """Of the tensors that transformers saves for the folder's config.json."""
    import transformers

    model = getattr(transformers, kind).from_config(transformers.AutoConfig.from_pretrained(folder))
    model.save_pretrained(folder / "saved")
    with safe_open(folder / "saved" / "model.safetensors", "numpy") as saved:
        return {tensor: saved.get_slice(tensor).get_shape() for tensor in saved.offset_keys()}


@with_transformers
def run(kind, source, tokens):
    import torch
    import transformers

    with torch.no_grad():
        model = getattr(transformers, kind).from_pretrained(source, dtype=torch.float32, attn_implementation="eager")
        return model(torch.tensor([tokens]))[0][0].numpy()


@with_transformers
def encode(source, text):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(source).encode(text)


def main():
    references, checkpoints = {}, {}
    for name, config in VARIANTS.items():
        kind = ENCODER if name in ENCODERS else DECODER
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            tiny.write_json(folder / "config.json", config)
            shapes = saved_shapes(kind, folder)
            seeds = range(SEEDS_FOR_EXPERTS if "num_experts_per_tok" in config else 1)
            seed = max(seeds, key=lambda seed: closest_routing(write_variant(folder, config, shapes, seed)))
            checkpoints[name] = {"shapes": shapes, "seed": seed}
            references[name] = kept(
                run(kind, write_variant(folder, config, shapes, seed), prompt_for(name)[0].tolist())
            )
    references["checkpoints"] = np.frombuffer(json.dumps(checkpoints).encode(), np.uint8)

    for name, source in REAL_DECODERS.items():
        references[f"real_{name}_tokens"] = tokens = encode(source, TEXT)
        real = log_softmax(run(DECODER, source, tokens))
        references[f"real_{name}_likeliest"] = likeliest = np.argsort(real)[:, -LIKELIEST:].astype(np.uint16)
        references[f"real_{name}_log_chances"] = np.take_along_axis(real, likeliest, axis=1).astype(np.float32)
    references["real_vectors"] = [
        run(ENCODER, REAL_ENCODER, encode(REAL_ENCODER, text)).mean(axis=0) for text in SENTENCES
    ]
    np.savez_compressed(REFERENCES, **references)


if __name__ == "__main__":
    main()
