"""Every family, whole and split, against transformers and the CPU."""

import numpy as np
import pytest

from parlour_engine import Model
from tests.engine.families.record_references import kept
from tests.engine.families.variants import DECODERS, ENCODERS, import_variant, prompt_for, references
from tests.interpreter import relative_error
from tests.kernel_runner import ON_REAL_GPU

# The emulator is slow, so there the families take turns to be whole and split.
CASES = [
    (name, layers)
    for number, name in enumerate(DECODERS)
    for layers in (["auto", 1] if ON_REAL_GPU else [["auto", 1, 1][number % 3]])
]


@pytest.mark.parametrize(("name", "layers"), CASES)
def test_logits_match_transformers(tmp_path, name, layers):
    tokens, context_length = prompt_for(name)

    with Model.load(import_variant(tmp_path, name), context_length=context_length, gpu_layers=layers) as model:
        context = model.context()
        logits = np.concatenate([context.forward([piece])[0] for piece in np.split(tokens, [-2])])

    assert model.gpu_layers == (model.layers if layers == "auto" else layers)
    assert relative_error(kept(logits), references()[name]) < 5e-3


@pytest.mark.parametrize(("name", "layers"), [*zip(ENCODERS, ["auto", 1], strict=True), ("llama", "auto")])
def test_embeddings_match_the_cpus(tmp_path, name, layers):
    path, texts = import_variant(tmp_path, name), ["one text", "and another"]

    with Model.load(path) as cpu, Model.load(path, gpu_layers=layers) as gpu:
        assert relative_error(gpu.embed(texts), cpu.embed(texts)) < 5e-3


def test_experts_can_stay_in_ram(tmp_path):
    path, (tokens, _) = import_variant(tmp_path, "mixtral"), prompt_for("mixtral")

    with Model.load(path, gpu_layers="auto") as whole, Model.load(path, gpu_layers=9, experts_in_ram=True) as model:
        assert model.gpu_bytes < whole.gpu_bytes
        assert "experts in RAM" in model.placement
        assert relative_error(kept(model.context().forward([tokens])[0]), references()["mixtral"]) < 5e-3
