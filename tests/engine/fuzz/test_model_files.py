from functools import cache

import gguf
import numpy as np
import pytest

from parlour_engine import EngineError, Model
from parlour_engine.backend import hardware
from parlour_engine.survey import survey
from tests.chatting import letters, user
from tests.engine.families.variants import VARIANTS, import_variant
from tests.engine.fuzz.mutants import Mutant
from tests.fuzzing import fuzz, mutate_bytes


def use(path, generator):
    survey(path).memory_bytes(4096)
    options = {"kv_type": generator.choice(["q16", "q8"]), "context_length": generator.choice([None, 300])}
    with Model.load(path, threads=1, **options) as model:
        text = letters(generator.choice([1, 9, 70])) + " é鰯"
        if survey(path).purpose == "embedding":
            model.embed([text, "Hi"], truncate=True)
        else:
            list(model.chat([user(text)], max_tokens=3, seed=1, temperature=generator.choice([0, 1])))


def test_any_model_file_runs_or_is_refused_with_a_message(tmp_path, monkeypatch):
    original = cache(lambda name: import_variant(tmp_path, name))

    def case(generator):
        mutant = Mutant(original(generator.choice(list(VARIANTS))), generator)
        mutant.mutate()
        header = mutate_bytes(generator, mutant.header()) if generator.random() < 0.1 else mutant.header()
        (tmp_path / "mutant.gguf").write_bytes(header + mutant.body())
        available = generator.choice([100 << 20, 2 << 30])  # too little to repack, or enough
        monkeypatch.setattr(hardware, "get_available_memory", lambda: available)
        try:
            use(tmp_path / "mutant.gguf", generator)
        except EngineError:
            return "refused"
        return "ran"

    assert set(fuzz(case, 60)) == {"refused", "ran"}


def test_a_damaged_scale_that_is_folded_at_load_gives_one_message_and_no_warning(tmp_path):
    path = import_variant(tmp_path, "gemma4-experts")
    scale = next(tensor for tensor in gguf.GGUFReader(path, "r+").tensors if "ffn_gate_inp.scale" in tensor.name)
    scale.data.view(np.uint32)[0] = 0x7F800001  # a signalling NaN

    with Model.load(path) as model, pytest.raises(EngineError, match="probably damaged"):
        list(model.chat([user("Hi")], max_tokens=1))


def test_an_embedding_of_huge_values_still_has_a_length_of_one(tmp_path):
    path = import_variant(tmp_path, "bert")
    *_, scale = (tensor for tensor in gguf.GGUFReader(path, "r+").tensors if "layer_output_norm.weight" in tensor.name)
    scale.data[:] = 1e30

    with Model.load(path) as model:
        assert np.linalg.norm(model.embed(["Hi"])) == pytest.approx(1)
