"""Tiny vocabularies whose ids can be worked out on paper, and the way to the public test data."""

import os
import tempfile
from pathlib import Path

import gguf
import pytest

from parlour_engine.files.gguf_file import GgufFile
from parlour_engine.files.metadata import Metadata

CONTROL = ["<|im_start|>", "<|im_end|>", "<s>", "</s>"]
USER_DEFINED = ["<think>", "</think>", "<tool_call>", "<tool_response>", "</tool_response>", "<table>", "   "]
IM_START, IM_END, BOS, EOS, THINK, END_THINK, TOOL_CALL, TOOL_RESPONSE, END_TOOL_RESPONSE, TABLE, SPACES = range(
    256, 267
)


def conformance_folder(name: str) -> Path:
    folder = os.environ.get("PARLOUR_CONFORMANCE_DIR")
    if not folder or not Path(folder, name).is_dir():
        pytest.skip("PARLOUR_CONFORMANCE_DIR does not name a folder of public test data")
    return Path(folder, name)


def save_header(writer: gguf.GGUFWriter, path: Path) -> Path:
    writer.write_header_to_file(path)
    writer.write_kv_data_to_file()
    writer.close()
    return path


def write_vocabulary(path: Path, values: dict) -> Path:
    writer = gguf.GGUFWriter(None, "llama")
    for key, value in values.items():
        is_id = key.endswith("_id") and value >= 0
        writer.add_key_value(key, value, gguf.GGUFValueType.UINT32 if is_id else gguf.GGUFValueType.get_type(value))
    return save_header(writer, path)


def metadata_of(values: dict) -> Metadata:
    """The keys as they read back from a file that the `gguf` package wrote."""
    with tempfile.TemporaryDirectory() as folder:
        return GgufFile.open(write_vocabulary(Path(folder, "vocabulary.gguf"), values)).metadata


def byte_vocabulary(merges=(), control=CONTROL, user_defined=USER_DEFINED, template=None, **keys) -> Metadata:
    """Byte-level BPE. Ids 0 to 255 are the bytes; control, user-defined and merged tokens follow in that order."""
    letters = gguf.vocab.bytes_to_unicode()
    merged = [rule.replace(" ", "") for rule in merges]
    values = {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": [*(letters[byte] for byte in range(256)), *control, *user_defined, *merged],
        "token_type": [1] * 256 + [3] * len(control) + [4] * len(user_defined) + [1] * len(merged),
        "merges": list(merges),
        "bos_token_id": BOS,
        "eos_token_id": EOS,
    } | keys
    named = {f"tokenizer.ggml.{key}": value for key, value in values.items() if value != []}
    return metadata_of(named | ({"tokenizer.chat_template": template} if template else {}))


def sentence_piece_vocabulary(scores: dict[str, float], name: str = "tiny") -> Metadata:
    """Ids 0 to 2 are <unk>, <s> and </s>, 3 to 258 the bytes, and the scored pieces follow."""
    return metadata_of(
        {
            "general.name": name,
            "tokenizer.ggml.model": "llama",
            "tokenizer.ggml.tokens": ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *scores],
            "tokenizer.ggml.token_type": [2, 3, 3] + [6] * 256 + [1] * len(scores),
            "tokenizer.ggml.scores": [0.0] * 259 + [float(score) for score in scores.values()],
        }
    )
