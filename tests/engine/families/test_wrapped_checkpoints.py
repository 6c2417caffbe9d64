"""Checkpoints of models that also see keep their language model under another name, beside tensors that we skip."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from parlour_engine.convert import import_checkpoint
from tests.engine.convert.tiny_checkpoint import write_json
from tests.engine.families.variants import import_variant


@pytest.mark.parametrize(
    ("name", "model_type", "inner", "head", "extra"),
    [
        ("gemma3", "gemma3", "language_model.model.", "language_model.", "vision_tower.vision_model.head.weight"),
        ("gemma4-shared", "gemma4", "model.language_model.", "", "model.embed_audio.embedding_projection.weight"),
        ("gemma4-unified", "gemma4_unified", "model.language_model.", "", "model.vision_embedder.pos_embedding"),
        ("mistral3", "mistral3", "language_model.model.", "language_model.", "multi_modal_projector.norm.weight"),
        ("qwen35", "qwen3_5", "model.language_model.", "", "model.visual.merger.norm.weight"),
        ("qwen35moe", "qwen3_5_moe", "model.language_model.", "", "mtp.fc.weight"),
    ],
)
def test_a_wrapped_model_imports_as_its_text_part_does(tmp_path, name, model_type, inner, head, extra):
    path = import_variant(tmp_path, name)
    expected, folder = path.read_bytes(), path.parent
    weights = {
        inner + tensor.removeprefix("model.") if tensor.startswith("model.") else head + tensor: values
        for tensor, values in load_file(folder / "model.safetensors").items()
    }
    save_file(weights | {extra: np.ones(4, np.float32)}, folder / "model.safetensors")
    text_config = json.loads((folder / "config.json").read_bytes())
    write_json(folder / "config.json", {"model_type": model_type, "text_config": text_config})

    import_checkpoint(folder, path, "F32")

    assert path.read_bytes() == expected
