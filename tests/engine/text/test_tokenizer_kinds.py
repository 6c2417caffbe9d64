"""Each kind of tokenizer against llama.cpp, and an embedded tokenizer.json against its library."""

import io
import json
from types import SimpleNamespace

import pytest
import sentencepiece
from sentencepiece import sentencepiece_model_pb2

from parlour_engine import EngineError, Tokenizer
from parlour_engine.text import merging
from parlour_engine.text.pre_tokenizers import BY_NAME, PRE_TOKENIZERS
from tests.engine.text import published, reference_tokenizers
from tests.engine.text.vocabularies import byte_vocabulary, metadata_of, write_vocabulary

EMBEDDED = "tokenizer.huggingface.json"


def keys_of(tokenizer, **keys):
    model = tokenizer["model"]
    keys |= {"tokens": sorted(model["vocab"], key=model["vocab"].get), "merges": list(map(" ".join, model["merges"]))}
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


def assert_agrees_with_llama_cpp(path, samples):
    tokenizer = Tokenizer.from_gguf(path)
    for text, expected in zip(
        samples, reference_tokenizers.llama_cpp_tokens(path, samples, add_special=True), strict=True
    ):
        assert tokenizer.encode(text, add_special=True) == expected, repr(text)


@pytest.mark.parametrize("name", BY_NAME)
def test_each_named_pre_tokenizer_splits_as_in_llama_cpp(tmp_path, name):
    path = write_vocabulary(
        tmp_path / "relabelled.gguf", keys_of(reference_tokenizers.byte_level(), model="gpt2", pre=name)
    )
    # Where a pattern tells upper case from lower, llama.cpp knows only ASCII's.
    accented = [] if "{Lu}" in BY_NAME[name].patterns[0] else reference_tokenizers.ACCENTED
    assert_agrees_with_llama_cpp(
        path, reference_tokenizers.texts(150, 5, [*reference_tokenizers.ASCII, *reference_tokenizers.WIDE, *accented])
    )


@pytest.mark.parametrize("name", [entry.names[0] for entry in PRE_TOKENIZERS])
def test_over_a_million_spaces_in_a_row_are_read(name):
    tokenizer = Tokenizer.from_metadata(byte_vocabulary(["Ġ Ġ"], user_defined=[], pre=name))
    text = "a" + " " * 1_100_000 + "b"
    assert tokenizer.decode(tokenizer.encode(text)) == text


@pytest.mark.parametrize(("unknown", "expected"), [(0, [0]), (-1, [])])
def test_a_vocabulary_that_lacks_some_byte_tokens_uses_those_that_it_has(unknown, expected):
    keys = {"model": "gemma4", "tokens": ["<unk>", "\t", "<0xC3>", "<0xA9>", "<0x61>"], "unknown_token_id": unknown}
    tokenizer = Tokenizer.from_metadata(metadata_of({f"tokenizer.ggml.{key}": value for key, value in keys.items()}))
    assert tokenizer.encode("\taéb") == [1, 4, 2, 3, *expected]


def test_gemma_4_merges_as_in_llama_cpp_and_always_begins_with_bos(tmp_path):
    keys = keys_of(reference_tokenizers.gemma(), model="gemma4", bos_token_id=2, eos_token_id=1, add_bos_token=False)
    path = write_vocabulary(tmp_path / "gemma.gguf", keys)
    assert Tokenizer.from_gguf(path).encode("", add_special=True) == [2]
    assert_agrees_with_llama_cpp(path, reference_tokenizers.texts(300, 6))


def test_gemma_4_takes_a_run_of_line_breaks_whole_even_if_no_merge_makes_it():
    keys = {"model": "gemma4", "tokens": ["a", "\n", "\n\n\n", "<unk>", "a\n"], "merges": ["a \n"]}
    tokenizer = Tokenizer.from_metadata(metadata_of({f"tokenizer.ggml.{key}": value for key, value in keys.items()}))
    assert tokenizer.encode("a\n\n\na\n\na\n") == [0, 2, 0, 1, 1, 0, 1]


@pytest.mark.parametrize(
    "keys",
    [
        {"model": "gpt2", "pre": "qwen2", "normalizer.nfc": True},
        {"model": "gpt2", "pre": "llama3"},
        {"model": "gemma4"},
        {"model": "llama", "unknown_token_id": 3},
    ],
)
def test_a_model_of_only_a_texts_tokens_merges_as_the_whole_vocabulary_does(monkeypatch, keys):
    metadata = metadata_of(
        keys_of(reference_tokenizers.byte_level() if "pre" in keys else reference_tokenizers.gemma(), **keys)
    )
    samples = [*reference_tokenizers.texts(200, 8), "<unk><0x41>", "鰯とア한" * 9, ""]
    results = []
    for share in (1e-9, 1e9):
        monkeypatch.setattr(merging, "TOKENS_PER_CHARACTER", share)
        results.append(list(map(Tokenizer.from_metadata(metadata).encode, samples)))
    assert results[0] == results[1]


def test_a_token_longer_than_any_word_is_reached_by_a_model_of_a_texts_tokens(monkeypatch):
    monkeypatch.setattr(merging, "TOKENS_PER_CHARACTER", 1e-9)
    merges = [f"{'=' * half} {'=' * half}" for half in (1, 2, 4, 8, 16, 32)]
    tokenizer = Tokenizer.from_metadata(byte_vocabulary(merges))
    assert list(map(tokenizer.spelling, tokenizer.encode("=" * 81))) == ["=" * 64, "=" * 16, "="]


def test_the_whole_vocabulary_is_built_for_much_text_at_once_and_not_for_a_chat_at_typing_pace(monkeypatch):
    clock = iter(range(0, 10**6, 20))
    merger = merging.Merger({str(token): token for token in range(30_000)}, lambda _: [])
    monkeypatch.setattr(merging, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    assert not any(merger.is_worth_building_whole("a" * 2000) for _ in range(500))
    monkeypatch.setattr(merging, "time", SimpleNamespace(monotonic=lambda: 10**6))
    assert any(merger.is_worth_building_whole("a" * 2000) for _ in range(20))


def unigram(**options):
    """A model that SentencePiece trains, and its keys as llama.cpp's converter writes them."""
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(reference_tokenizers.texts(500, 0, reference_tokenizers.ASCII)),
        model_writer=written,
        **{"vocab_size": 120, "num_threads": 1, "minloglevel": 2, **options},
    )
    model = sentencepiece_model_pb2.ModelProto.FromString(written.getvalue())
    keys = {
        "model": "t5",
        "tokens": [piece.piece for piece in model.pieces],
        "scores": [piece.score for piece in model.pieces],
        "token_type": [piece.type for piece in model.pieces],
        "unknown_token_id": 0,
        "add_space_prefix": model.normalizer_spec.add_dummy_prefix,
        "remove_extra_whitespaces": model.normalizer_spec.remove_extra_whitespaces,
        "precompiled_charsmap": model.normalizer_spec.precompiled_charsmap,
    }
    return sentencepiece.SentencePieceProcessor(model_proto=written.getvalue()), keys


def unigram_tokenizer(keys):
    keys = keys | {"precompiled_charsmap": list(keys["precompiled_charsmap"])}
    return Tokenizer.from_metadata(metadata_of({f"tokenizer.ggml.{key}": value for key, value in keys.items()}))


@pytest.mark.parametrize("drops_spaces", [True, False])
def test_a_t5_vocabulary_encodes_as_sentencepiece_does(drops_spaces):
    reference, keys = unigram(remove_extra_whitespaces=drops_spaces)
    tokenizer = unigram_tokenizer(keys)
    units = [unit for unit in reference_tokenizers.ASCII if unit[0] not in "\r\n"] + [*"\n鰯Ａ½é", "<s>", "<unk>"]
    for text in reference_tokenizers.texts(200, 9, units):
        ids, expected = tokenizer.encode(text), reference.encode(text)
        assert sorted(ids) == sorted(expected), repr(text)  # equal scores, as in a run of one letter, may swap
        assert reference.decode(ids) == reference.decode(expected)


def test_a_damaged_table_of_characters_is_a_plain_error():
    _, keys = unigram()
    for table in (b"\xff" * 9, b"\x04\0\0\0" + b"\0\0\xff\x7f" + b"a\0"):
        with pytest.raises(EngineError, match=r"precompiled_charsmap|is damaged|cannot read this text"):
            unigram_tokenizer(keys | {"precompiled_charsmap": table}).encode("abc")


def unusual_tokenizers():
    steps = [{"type": "NFKC"}, {"type": "Lowercase"}]
    lower_case = reference_tokenizers.byte_level() | {"normalizer": {"type": "Sequence", "normalizers": steps}}
    first_space = reference_tokenizers.gemma() | {
        "normalizer": None,
        "pre_tokenizer": published.metaspace("first", split=False),
    }
    published.add_tokens(first_space, ["<|endoftext|>"], special=True, normalized=False, rstrip=True)
    pieces = [("<unk>", 0), ("▁", -1), ("a", -2), ("▁the", -3), ("t", -4)]
    unigram = published.tokenizer_json(
        {"type": "Unigram", "vocab": pieces, "unk_id": 0}, pre_tokenizer=published.metaspace("always", split=True)
    )
    return [lower_case, first_space, unigram]


@pytest.mark.parametrize("number", range(3))
def test_a_file_with_only_a_tokenizer_json_encodes_as_that_does(number):
    reference = unusual_tokenizers()[number]
    tokenizer = Tokenizer.from_metadata(metadata_of({EMBEDDED: json.dumps(reference)}))
    expected = reference_tokenizers.encoder(reference)
    for text in reference_tokenizers.texts(
        200, 7, [*reference_tokenizers.ASCII, *reference_tokenizers.WIDE, "<|endoftext|>", "<eos>"]
    ):
        assert tokenizer.encode(text, add_special=True, parse_special=True) == expected(text), repr(text)


def test_a_tokenizer_json_goes_before_the_other_keys_and_keeps_markers_out_of_plain_text():
    reference = unusual_tokenizers()[0]
    keys = keys_of(reference, model="gpt2", pre="unheard-of") | {EMBEDDED: json.dumps(reference)}
    tokenizer = Tokenizer.from_metadata(metadata_of(keys))
    assert tokenizer.decode(tokenizer.encode_plain("The 鰯 <|endoftext|>")) == "the 鰯 <|endoftext|>"


def test_a_damaged_tokenizer_json_or_one_of_another_model_is_refused():
    with pytest.raises(EngineError, match=f"{EMBEDDED} in .* is not a valid tokenizer"):
        Tokenizer.from_metadata(metadata_of({EMBEDDED: '{"model": '}))
    with pytest.raises(EngineError, match="the model has only 2"):
        Tokenizer.from_metadata(
            metadata_of({EMBEDDED: json.dumps(reference_tokenizers.gemma()), "tokenizer.ggml.tokens": ["a", "b"]})
        )
