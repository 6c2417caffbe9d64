"""What an import writes, read back by the gguf package."""

import codecs
import math
import subprocess
import sys
import tracemalloc

import gguf
import ml_dtypes
import numpy as np
import pytest

from parlour_engine.convert import import_checkpoint
from parlour_engine.convert.encoding import encode
from tests.engine.convert import tiny_checkpoint as tiny

Type = gguf.GGMLQuantizationType
LLAMA3 = {"rope_type": "llama3", "factor": 8, "original_max_position_embeddings": 128}
YARN = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 64}


def imported(folder, quant="F32"):
    """Import `folder`, and return the file's metadata and its tensors."""
    output = folder.with_name(f"{folder.name}.gguf")
    import_checkpoint(folder, output, quant)
    reader = gguf.GGUFReader(output)
    return {key: field.contents() for key, field in reader.fields.items()}, {t.name: t for t in reader.tensors}


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_every_weight_and_bias_arrives_under_its_gguf_name(tmp_path, dtype):
    weights = tiny.random_weights(biases=True, dtype=dtype)
    _, tensors = imported(tiny.write_checkpoint(tmp_path / "model", weights=weights, shards=3))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    assert len(tensors) == len(weights)
    for name, values in weights.items():
        if "q_proj" in name or "k_proj" in name:
            values = values[[head + row for head in range(0, len(values), 8) for row in (0, 4, 1, 5, 2, 6, 3, 7)]]
        written = tensors[names.get_name(name, (".weight", ".bias"))]
        np.testing.assert_array_equal(written.data, values.astype(np.float32))


@pytest.mark.parametrize(
    ("quant", "matrices", "output"),
    [("f16", Type.F16, Type.F16), ("Bf16", Type.BF16, Type.BF16), ("q4_0", Type.Q4_0, Type.Q8_0)],
)
@pytest.mark.parametrize("tied", [False, True])
def test_the_quantisation_applies_to_matrices_and_spares_norms_and_the_output(tmp_path, quant, matrices, output, tied):
    weights = tiny.random_weights(tied=tied)
    _, tensors = imported(tiny.write_checkpoint(tmp_path / "model", weights=weights, tie_word_embeddings=tied), quant)

    expected = gguf.quantize(weights["model.layers.1.mlp.down_proj.weight"].astype(np.float32), matrices)
    assert tensors["blk.1.ffn_down.weight"].data.tobytes() == expected.tobytes()
    assert tensors["blk.1.ffn_norm.weight"].tensor_type == Type.F32
    assert ("output.weight" in tensors) != tied
    assert tensors["token_embd.weight" if tied else "output.weight"].tensor_type == output


@pytest.mark.parametrize("tensor_type", [Type.F16, Type.BF16, Type.Q8_0, Type.Q4_0])
def test_encoding_equals_the_reference_bit_for_bit(tensor_type):
    random = np.random.default_rng(1)
    blocks = (random.normal(size=(3000, 32)) * 10 ** random.uniform(-9, 3, (3000, 1))).astype(np.float32)
    blocks[:1000] = blocks[:1000].astype(ml_dtypes.bfloat16)
    blocks[:200] = random.integers(-3, 4, (200, 32))
    blocks[0] = 0
    blocks[1, :6] = [127, 0.5, -0.5, 2.5, -2.5, 0.49999997]
    assert encode(blocks.ravel(), tensor_type).tobytes() == gguf.quantize(blocks, tensor_type).tobytes()


def test_rows_that_are_not_whole_blocks_are_kept_as_f16(tmp_path):
    weights = {
        name: values[tuple(slice(40 if length == 96 else None) for length in values.shape)].copy()
        for name, values in tiny.random_weights().items()
    }
    _, tensors = imported(tiny.write_checkpoint(tmp_path / "model", weights=weights, intermediate_size=40), "Q8_0")
    assert tensors["blk.0.ffn_down.weight"].tensor_type == Type.F16
    assert tensors["blk.0.ffn_up.weight"].tensor_type == Type.Q8_0


def test_a_large_tensor_arrives_whole_and_is_not_held_twice(tmp_path):
    rows = 300_000
    table = np.random.default_rng(2).integers(-99, 99, (rows, 64), np.int8).astype(ml_dtypes.bfloat16)
    weights = tiny.random_weights(tied=True) | {"model.embed_tokens.weight": table}
    folder = tiny.write_checkpoint(tmp_path / "model", weights=weights, tie_word_embeddings=True, vocab_size=rows)
    fractions = []

    def progress(fraction):
        fractions.append(fraction)
        if not tracemalloc.is_tracing():
            tracemalloc.start()

    try:
        import_checkpoint(folder, tmp_path / "model.gguf", "F32", progress)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < table.nbytes
    assert fractions == sorted(fractions) and fractions[0] < 0.5 and fractions[-1] == 1
    assert table.astype(np.float32).tobytes() in (tmp_path / "model.gguf").read_bytes()


def test_the_sizes_come_from_the_config(tmp_path):
    metadata, _ = imported(tiny.write_checkpoint(tmp_path / "model"))
    expected = {
        "general.architecture": "llama",
        "llama.block_count": 2,
        "llama.context_length": 256,
        "llama.embedding_length": 64,
        "llama.feed_forward_length": 96,
        "llama.attention.head_count": 4,
        "llama.attention.head_count_kv": 2,
        "llama.attention.key_length": 8,
        "llama.attention.value_length": 8,
        "llama.attention.layer_norm_rms_epsilon": pytest.approx(1e-5),
        "llama.rope.dimension_count": 8,
        "llama.rope.freq_base": 10_000,
    }
    assert {key: metadata[key] for key in expected} == expected


def test_a_mistral_model_keeps_its_sliding_window_and_its_whole_context(tmp_path):
    metadata, _ = imported(tiny.write_checkpoint(tmp_path, model_type="mistral", sliding_window=100))
    assert (metadata["llama.attention.sliding_window"], metadata["llama.context_length"]) == (100, 256)


@pytest.mark.parametrize(
    ("scaling", "expected"),
    [
        ({"type": "linear", "factor": 2}, {"type": "linear", "factor": 2}),
        (YARN, {"type": "yarn", "factor": 4, "original_context_length": 64}),
        (YARN | {"attention_factor": 1}, {"type": "yarn", "attn_factor": pytest.approx(1 / (1 + math.log(4) / 10))}),
    ],
)
def test_rope_scaling_is_read_in_both_spellings(tmp_path, scaling, expected):
    old = tiny.write_checkpoint(tmp_path / "old", rope_theta=500, rope_scaling=scaling)
    new = tiny.write_checkpoint(tmp_path / "new", rope_parameters=scaling | {"rope_theta": 500})
    for metadata, _ in (imported(old), imported(new)):
        assert metadata["llama.rope.freq_base"] == 500
        assert {key: metadata[f"llama.rope.scaling.{key}"] for key in expected} == expected


@pytest.mark.parametrize(
    ("scaling", "frequencies_in_transformers"),
    [
        (LLAMA3 | {"low_freq_factor": 1, "high_freq_factor": 4}, [1, 0.042751178, 0.00125, 0.000125]),
        (YARN | {"beta_fast": 8, "beta_slow": 0.5, "truncate": False}, [1, 0.044248302, 0.0025, 0.00025]),
    ],
)
def test_scaling_that_gguf_has_no_keys_for_becomes_a_table(tmp_path, scaling, frequencies_in_transformers):
    _, tensors = imported(tiny.write_checkpoint(tmp_path / "model", rope_scaling=scaling), "Q8_0")
    frequencies = np.array([1, 0.1, 0.01, 0.001]) / tensors["rope_freqs.weight"].data
    np.testing.assert_allclose(frequencies, frequencies_in_transformers, rtol=1e-6)


def test_a_byte_level_tokenizer_keeps_its_tokens_merges_and_template(tmp_path):
    metadata, _ = imported(tiny.write_checkpoint(tmp_path / "model"))
    assert (metadata["tokenizer.ggml.model"], metadata["tokenizer.ggml.pre"]) == ("gpt2", "gpt-2")
    assert metadata["tokenizer.ggml.merges"] == ["h e", "Ġ t", "Ġt he"]
    tokens = metadata["tokenizer.ggml.tokens"]
    assert tokens[258:264] == ["Ġthe", "<|im_start|>", "<|im_end|>", "<|pause|>", "<think>", "[PAD263]"]
    assert len(tokens) == 288
    assert metadata["tokenizer.ggml.token_type"][258:264] == [1, 3, 3, 3, 4, 5]
    assert metadata["tokenizer.ggml.add_bos_token"] is False
    assert metadata["tokenizer.chat_template"] == tiny.TEMPLATE


def test_a_sentencepiece_tokenizer_keeps_its_merge_order_bytes_prefix_and_bos(tmp_path):
    folder = tiny.write_checkpoint(tmp_path / "model", tokenizer=tiny.sentencepiece_tokenizer(), eos_token_id=2)
    tiny.write_json(folder / "special_tokens_map.json", {"bos_token": {"content": "<s>"}})
    metadata, _ = imported(folder)
    scores = dict(zip(metadata["tokenizer.ggml.tokens"], metadata["tokenizer.ggml.scores"], strict=True))
    assert scores["bc"] > scores["ab"] > scores["▁a"]
    assert metadata["tokenizer.ggml.token_type"][:4] == [2, 3, 3, 6]
    keys = ("model", "add_space_prefix", "add_bos_token", "bos_token_id", "eos_token_id")
    assert [metadata[f"tokenizer.ggml.{key}"] for key in keys] == ["llama", True, True, 1, 2]


def test_every_token_that_ends_a_reply_is_kept(tmp_path):
    folder = tiny.write_checkpoint(tmp_path / "model", eos_token_id=[5, 260])
    tiny.write_json(folder / "generation_config.json", {"eos_token_id": [261, 262, 9999]})
    metadata, _ = imported(folder)
    assert metadata["tokenizer.ggml.eos_token_ids"] == [260, 261, 262, 5]
    assert [metadata[f"tokenizer.ggml.{key}_token_id"] for key in ("eos", "eot", "eom")] == [260, 261, 262]


def test_named_templates_are_kept_and_a_template_file_wins(tmp_path):
    folder = tiny.write_checkpoint(tmp_path / "model")
    named = [{"name": "default", "template": "plain"}, {"name": "tool_use", "template": "tools"}]
    tiny.write_json(folder / "tokenizer_config.json", {"chat_template": named})
    metadata, _ = imported(folder)
    assert (metadata["tokenizer.chat_template"], metadata["tokenizer.chat_template.tool_use"]) == ("plain", "tools")

    (folder / "chat_template.jinja").write_text("from the file")
    assert imported(folder)[0]["tokenizer.chat_template"] == "from the file"


def test_files_saved_on_windows_under_a_non_ascii_path_import_the_same(tmp_path):
    plain = tiny.write_checkpoint(tmp_path / "plain" / "модель 🦦", shards=2)
    windows = tiny.write_checkpoint(tmp_path / "Zoë 試験 Папка" / "модель 🦦", shards=2)
    (windows / "chat_template.jinja").write_bytes(tiny.TEMPLATE.encode())
    for path in [*windows.glob("*.json"), windows / "chat_template.jinja"]:
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\r", b"").replace(b"\n", b"\r\n"))
    assert imported(windows)[0] == imported(plain)[0]


def test_importing_needs_no_torch(tmp_path):
    script = (
        "import pathlib, sys; from parlour_engine.convert import import_checkpoint;"
        "import_checkpoint(*map(pathlib.Path, sys.argv[1:])); assert 'torch' not in sys.modules"
    )
    folder = tiny.write_checkpoint(tmp_path / "model")
    subprocess.run([sys.executable, "-c", script, folder, tmp_path / "model.gguf"], check=True)
