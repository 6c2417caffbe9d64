"""Importing a tokenizer from each kind of file. The library that wrote it says which tokens are right."""

import io
import json
import unicodedata

import pytest
import sentencepiece
import tokenizers
from gguf import GGUFWriter

from parlour_engine import EngineError, Tokenizer
from parlour_engine.convert.vocabulary import describe_vocabulary
from tests.engine.text import published, reference_tokenizers
from tests.engine.text.vocabularies import save_header

SAMPLES = reference_tokenizers.texts(150, 8)
SIZE = 2600
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "The", *"abetABTéÉ12390.,!?鰯"]
WORDS += [f"##{piece}" for piece in ("the", *"abetABTéÉ12390")]


def write(folder, **files):
    for name, content in files.items():
        (folder / f"{name}.json").write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")


def imported(folder, model_type="llama", size=SIZE):
    write(folder, config={"model_type": model_type})
    writer = GGUFWriter(None, "llama")
    describe_vocabulary(writer, folder, size)
    return save_header(writer, folder / "vocabulary.gguf")


def word_piece(**normalising):
    ids = {word: token for token, word in enumerate(WORDS)}
    options = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    usual = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True}
    return published.tokenizer_json(
        {"type": "WordPiece", "vocab": ids, **options},
        special=WORDS[:5],
        normalizer={"type": "BertNormalizer", **usual, **normalising},
        pre_tokenizer={"type": "BertPreTokenizer"},
        post_processor={"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
    )


def from_json(tokenizer, model_type):
    def make(folder):
        reference = tokenizer()
        write(folder, tokenizer=reference)
        return imported(folder, model_type), reference_tokenizers.encoder(reference)

    return make


def composing():
    return reference_tokenizers.byte_level() | {"normalizer": {"type": "NFC"}}


def saved_again(tokenizer):
    """In the format that the library writes today."""
    return lambda: json.loads(tokenizers.Tokenizer.from_str(json.dumps(tokenizer())).to_str())


def write_vocab_and_merges(folder, model):
    write(folder, vocab=model["vocab"])
    lines = ["#version: 0.2", *map(" ".join, model["merges"]), ""]
    (folder / "merges.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))


def from_vocab_and_merges(folder):
    reference = reference_tokenizers.byte_level()
    write_vocab_and_merges(folder, reference["model"])
    return imported(folder, "gpt2"), reference_tokenizers.encoder(reference)


def from_vocab_txt(folder):
    (folder / "vocab.txt").write_bytes("\r\n".join(WORDS).encode())
    write(folder, tokenizer_config={"do_lower_case": False})
    reference = word_piece(lowercase=False)
    return imported(folder, "bert"), reference_tokenizers.encoder(reference)


def train_sentence_piece(folder, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(reference_tokenizers.texts(400, 0, [*"abetABT12 é", "the"])),
        model_writer=model,
        **{"model_type": "bpe", "vocab_size": 400, "byte_fallback": True, "minloglevel": 2} | options,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def from_sentence_piece(**options):
    def make(folder):
        reference = train_sentence_piece(folder, **options)
        return imported(folder), lambda text: reference.encode(text, add_bos=True)

    return make


CHECKPOINTS = {
    "byte-level": from_json(reference_tokenizers.byte_level, "gpt2"),
    "byte-level with NFC": from_json(composing, "gpt_neox"),
    "Gemma 3": from_json(reference_tokenizers.gemma, "gemma3_text"),
    "Gemma 4": from_json(reference_tokenizers.gemma, "gemma4"),
    "uncased WordPiece": from_json(word_piece, "bert"),
    "cased WordPiece": from_json(lambda: word_piece(lowercase=False), "bert"),
    "uncased WordPiece with accents": from_json(lambda: word_piece(strip_accents=False), "bert"),
    "byte-level in format 2.0": from_json(saved_again(reference_tokenizers.byte_level), "gpt2"),
    "Gemma 3 in format 2.0": from_json(saved_again(reference_tokenizers.gemma), "gemma3_text"),
    "WordPiece in format 2.0": from_json(saved_again(word_piece), "bert"),
    "vocab.json": from_vocab_and_merges,
    "vocab.txt": from_vocab_txt,
    "Llama's tokenizer.model": from_sentence_piece(),
    "Gemma's tokenizer.model": from_sentence_piece(add_dummy_prefix=False, user_defined_symbols=["▁▁", "\n"]),
}


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_an_imported_tokenizer_gives_the_checkpoints_tokens(tmp_path, kind):
    path, reference = CHECKPOINTS[kind](tmp_path)
    tokenizer = Tokenizer.from_gguf(path)
    for text in SAMPLES:
        ids = tokenizer.encode(text, add_special=True)
        assert ids == reference(text), repr(text)
        if not any(lossy in kind for lossy in ("WordPiece", "txt", "NFC")):
            assert tokenizer.decode(ids) == text


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_llama_cpp_reads_the_same_tokens_from_the_imported_file(tmp_path, kind):
    path, reference = CHECKPOINTS[kind](tmp_path)
    samples = [unicodedata.normalize("NFC", text) for text in SAMPLES]  # llama.cpp leaves that to its caller
    for text, ids in zip(samples, reference_tokenizers.llama_cpp_tokens(path, samples, add_special=True), strict=True):
        assert ids == reference(text), repr(text)


def test_added_tokens_keep_their_ids_across_a_gap(tmp_path):
    train_sentence_piece(tmp_path)
    added = {"400": {"content": "<|user|>", "special": True}, "405": {"content": "<|end|>", "special": True}}
    write(tmp_path, tokenizer_config={"added_tokens_decoder": added, "eos_token": "<|end|>"})
    tokenizer = Tokenizer.from_gguf(imported(tmp_path))
    assert (tokenizer.encode("<|user|><|end|>", parse_special=True), tokenizer.eos_id) == ([400, 405], 405)


def test_an_image_token_past_the_last_row_is_left_out(tmp_path):
    reference = reference_tokenizers.gemma()
    size = published.size(reference)
    published.add_tokens(reference, ["<image_soft_token>"], special=True)
    write(tmp_path, tokenizer=reference)
    assert Tokenizer.from_gguf(imported(tmp_path, "gemma3_text", size)).vocabulary_size == size


def test_falcons_splitting_is_known(tmp_path):
    reference = reference_tokenizers.byte_level()
    steps = [{"type": "Punctuation", "behavior": "Contiguous"}, published.BYTE_LEVEL]
    steps += [{"type": "Digits", "individual_digits": False}, published.split({"Regex": "[0-9]" * 3})]
    reference["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    write(tmp_path, tokenizer=reference)
    pieces = ["the", "`", "a", ",", "123", "90"]
    expected = [
        token for piece in pieces for token in reference_tokenizers.encoder(reference_tokenizers.byte_level())(piece)
    ]
    assert Tokenizer.from_gguf(imported(tmp_path, "falcon")).encode("".join(pieces)) == expected


@pytest.mark.parametrize("make", [reference_tokenizers.byte_level, reference_tokenizers.gemma, word_piece])
def test_a_normaliser_that_gguf_cannot_express_is_refused(tmp_path, make):
    reference = make()
    reference["normalizer"] = {"type": "NFKC"}
    write(tmp_path, tokenizer=reference)
    with pytest.raises(EngineError, match="cannot import"):
        imported(tmp_path)


def test_loose_files_that_are_damaged_or_unclear_are_refused(tmp_path):
    write_vocab_and_merges(tmp_path, reference_tokenizers.byte_level()["model"])
    with pytest.raises(EngineError, match="does not say how text is split"):
        imported(tmp_path, "bloom")
    (tmp_path / "merges.txt").unlink()
    with pytest.raises(EngineError, match=r"merges\.txt"):
        imported(tmp_path, "gpt2")
    train_sentence_piece(tmp_path, model_type="unigram", hard_vocab_limit=False)
    with pytest.raises(EngineError, match="not BPE"):
        imported(tmp_path)
    (tmp_path / "tokenizer.model").write_bytes((tmp_path / "tokenizer.model").read_bytes()[:1000])
    with pytest.raises(EngineError, match="Download it again"):
        imported(tmp_path)
