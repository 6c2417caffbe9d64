"""The ways from plain text to tokens, each built on the `tokenizers` library from a GGUF file's keys."""

import base64
import re
import unicodedata
from collections.abc import Iterator

from gguf import TokenType

from parlour_engine.errors import EngineError
from parlour_engine.files.metadata import Metadata
from parlour_engine.text.merging import Merger, Rules, rules_by_rank, rules_by_score
from parlour_engine.text.pipeline import Json, Pipeline, bert_stages, regex, split_by, word_pieces
from parlour_engine.text.pre_tokenizers import BY_NAME
from parlour_engine.text.tokenizer_json import SPACE_MARK, TokenizerJson
from parlour_engine.text.vocabulary import Algorithm, Vocabulary

_LINE_BREAKS = re.compile("(\n\n+)")
_MAX_BLANK = 2**19
_LONG_BLANK = re.compile(rf"(?<!\s)\s{{{_MAX_BLANK + 1},}}")

# Byte-level vocabularies spell a visible Latin-1 byte as itself, and the others as U+0100 onwards, in order.
_INVISIBLE_BYTES = (*range(0x21), *range(0x7F, 0xA1), 0xAD)
_BYTE_LETTERS = [chr(0x100 + _INVISIBLE_BYTES.index(byte) if byte in _INVISIBLE_BYTES else byte) for byte in range(256)]
_ESCAPED_BYTES = str.maketrans("".join(_BYTE_LETTERS), bytes(range(256)).decode("ascii", "surrogateescape"))
_BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


class PlainEncoder:
    """Encodes text that holds no special tokens."""

    adds_bos = False
    adds_eos = False
    """These two hold when the file does not say."""
    adds_space = False
    """Whether `encode` puts a space before the text."""
    insists_on_ends = False
    """Whether `adds_bos` and `adds_eos` hold also when the file denies them."""
    _is_byte_level = False
    _pipeline: Pipeline

    def encode(self, text: str, is_first: bool) -> list[int]:
        """The tokens of the text, which follows a special token unless it `is_first`."""
        return self._encode_with(self._pipeline, text)

    def _encode_with(self, pipeline: Pipeline, text: str) -> list[int]:
        return [token for part in (_parts(text) if self._is_byte_level else [text]) for token in pipeline.encode(part)]

    def byte_spelling(self, byte: int) -> str:
        """How the vocabulary spells the token for one byte."""
        return _BYTE_LETTERS[byte] if self._is_byte_level else _BYTE_TOKENS[byte]

    def token_bytes(self, spelling: str) -> bytes:
        """What a normal token stands for."""
        text = spelling.translate(_ESCAPED_BYTES) if self._is_byte_level else spelling.replace(SPACE_MARK, " ")
        return text.encode("utf-8", "surrogateescape")


class _MergingEncoder(PlainEncoder):
    """Splits, and merges each piece."""

    _merger: Merger
    _pre_tokenizer: Json | None = None
    _whole: Pipeline | None = None
    _stand_ins: dict[int, list[int]] | None = None
    """What to write for each id that stands for a byte token which the vocabulary lacks."""

    def encode(self, text: str, is_first: bool) -> list[int]:
        if self._whole is None and self._merger.is_worth_building_whole(text):
            self._whole = Pipeline(self._merger.whole_model(), pre_tokenizer=self._pre_tokenizer)
        pipeline = self._whole or Pipeline(
            self._merger.model_for(self._spelled(text)), pre_tokenizer=self._pre_tokenizer
        )
        ids = self._encode_with(pipeline, text)
        if self._stand_ins and not self._stand_ins.keys().isdisjoint(ids):
            return [written for token in ids for written in self._stand_ins.get(token, [token])]
        return ids

    def _spelled(self, text: str) -> str:
        return text.encode().decode("latin-1").translate(_BYTE_LETTERS) if self._is_byte_level else text

    def _fall_back_to_bytes(self, vocabulary: Vocabulary, rules: Rules) -> None:
        """The library wants every byte token or none, and Gemma, for one, has no need of the tab's."""
        ids = vocabulary.ids
        unknown = _unknown_spelling(vocabulary)
        fallbacks = {spelling: ids[spelling] for spelling in _BYTE_TOKENS if spelling in ids}
        has_bytes = bool(fallbacks)
        if has_bytes:
            lacking = dict(enumerate((byte for byte in _BYTE_TOKENS if byte not in ids), len(vocabulary.spellings)))
            fallbacks |= {spelling: token for token, spelling in lacking.items()}
            self._stand_ins = {token: [ids[unknown]] if unknown else [] for token in lacking}
        if unknown:
            fallbacks[unknown] = ids[unknown]
        self._merger = Merger(ids, rules, fallbacks, unk_token=unknown, byte_fallback=has_bytes)


class ByteLevelEncoder(_MergingEncoder):
    """Splits by the file's named patterns, then merges bytes by rank."""

    _is_byte_level = True

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None:
        name = metadata.text("tokenizer.ggml.pre", "") or "default"
        if name not in BY_NAME:
            raise EngineError(
                f"{metadata.source} uses the pre-tokenizer {name!r}, which Parlour does not know. Use another model."
            )
        splitting = BY_NAME[name]
        self.adds_bos = splitting.adds_bos
        ids = vocabulary.ids
        self._merger = Merger(ids, rules_by_rank(metadata, ids), byte_level=True, ignore_merges=splitting.whole_pieces)
        self._composes = metadata.flag("tokenizer.ggml.normalizer.nfc", False)
        self._pre_tokenizer = split_by(*splitting.patterns)

    def encode(self, text: str, is_first: bool) -> list[int]:
        return super().encode(unicodedata.normalize("NFC", text) if self._composes else text, is_first)


class SentencePieceEncoder(_MergingEncoder):
    """Merges the neighbours whose result scores best, and falls back to byte tokens."""

    adds_bos = True

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None:
        self.adds_space = metadata.flag("tokenizer.ggml.add_space_prefix", True)
        self._fall_back_to_bytes(vocabulary, rules_by_score(_scores(metadata, vocabulary)))

    def encode(self, text: str, is_first: bool) -> list[int]:
        return super().encode((" " + text if self.adds_space else text).replace(" ", SPACE_MARK), is_first)


class GemmaEncoder(_MergingEncoder):
    """Merges the characters of each line by rank, and falls back to byte tokens."""

    adds_bos = True
    insists_on_ends = True

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None:
        self._ids = vocabulary.ids
        self._fall_back_to_bytes(vocabulary, rules_by_rank(metadata, vocabulary.ids))
        self._pre_tokenizer = split_by("\n+")

    def encode(self, text: str, is_first: bool) -> list[int]:
        ids = []
        for part in _LINE_BREAKS.split(text.replace(" ", SPACE_MARK)):
            is_whole = part in self._ids and not part.strip("\n")
            ids += [self._ids[part]] if is_whole else super().encode(part, is_first)
        return ids


class UnigramEncoder(PlainEncoder):
    """Covers the text with the pieces whose scores add up best, as T5 and XLM-RoBERTa do."""

    adds_eos = True

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None:
        _required_unknown(metadata, vocabulary)
        drops_spaces = metadata.flag("tokenizer.ggml.remove_extra_whitespaces", False)
        self.adds_space = drops_spaces or metadata.flag("tokenizer.ggml.add_space_prefix", False)
        # A piece's id is its place in the list. One that text must not reach is spelled with a space, which is gone.
        pieces = [
            (spelling if kind == TokenType.NORMAL and spelling in vocabulary.ids else " ", score)
            for spelling, kind, score in zip(
                vocabulary.spellings, vocabulary.types, _scores(metadata, vocabulary), strict=False
            )
        ]
        steps = _character_map(metadata)
        if drops_spaces:
            steps += [{"type": "Replace", "pattern": regex(r"\A +| +\z"), "content": ""}]
            steps += [{"type": "Replace", "pattern": regex("  +"), "content": " "}]
        if self.adds_space:
            steps += [{"type": "Prepend", "prepend": " "}]
        steps += [{"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK}]
        model = {"type": "Unigram", "vocab": pieces, "unk_id": vocabulary.unknown_id}
        self._pipeline = Pipeline(model, normalizer={"type": "Sequence", "normalizers": steps})


class WordPieceEncoder(PlainEncoder):
    """Covers each word with its longest pieces. Case and accents are dropped unless the file says to keep them."""

    adds_bos = True
    adds_eos = True
    adds_space = True
    insists_on_ends = True

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary) -> None:
        unknown = _required_unknown(metadata, vocabulary)
        # GGUF marks the pieces that start a word, the library those that continue one. No word holds a space.
        pieces = {
            spelling[1:] if spelling.startswith(SPACE_MARK) else " " + spelling: token
            for spelling, token in vocabulary.ids.items()
            if spelling != unknown
        }
        pieces["  "] = vocabulary.ids[unknown]
        lowercase = metadata.flag("tokenizer.ggml.normalizer.lowercase", True)
        strip_accents = metadata.flag("tokenizer.ggml.normalizer.strip_accents", lowercase)
        stages = bert_stages(lowercase=lowercase, strip_accents=strip_accents)
        self._pipeline = Pipeline(word_pieces(pieces, unknown="  ", continuing_prefix=" "), **stages)


class EmbeddedEncoder(PlainEncoder):
    """Runs the tokenizer.json that a file holds, but for its special tokens, which are cut out before."""

    def __init__(self, embedded: TokenizerJson, vocabulary: Vocabulary) -> None:
        embedded.list_tokens(len(vocabulary.spellings))  # Refuses ids that the model lacks.
        first, last = embedded.added_ends() or (None, None)
        self.insists_on_ends = vocabulary.algorithm is Algorithm.GEMMA
        self.adds_bos, self.adds_eos = first is not None or self.insists_on_ends, last is not None
        self.adds_space = embedded.is_word_piece or embedded.prefixes_space()
        self._is_byte_level = embedded.is_byte_level
        stages = {stage: embedded.values[stage] for stage in ("normalizer", "piece_normalizer", "pre_tokenizer")}
        model = {**embedded.model, "dropout": None} if "dropout" in embedded.model else embedded.model
        self._pipeline = self._later = Pipeline(model, **stages)
        for step in embedded.steps("piece_normalizer", "Metaspace"):
            if step.get("prepend") == "first":
                self._later = Pipeline(model, **stages | {"piece_normalizer": {**step, "prepend": "never"}})

    def encode(self, text: str, is_first: bool) -> list[int]:
        pipeline = self._pipeline if is_first else self._later
        return self._encode_with(pipeline, text)


def _parts(text: str) -> Iterator[str]:
    """The library's patterns run out of stack in a million characters of white space, so such a run is cut."""
    start = 0
    for blank in _LONG_BLANK.finditer(text) if len(text) > _MAX_BLANK else ():
        for cut in range(blank.start() + _MAX_BLANK, blank.end(), _MAX_BLANK):
            yield text[start:cut]
            start = cut
    yield text[start:]


def _scores(metadata: Metadata, vocabulary: Vocabulary) -> list[float]:
    scores = metadata.numbers("tokenizer.ggml.scores", None)
    if scores is None:
        return [0.0] * len(vocabulary.spellings)
    if len(scores) < len(vocabulary.spellings):
        raise metadata.invalid("tokenizer.ggml.scores", "as long as the list of tokens")
    return scores


def _character_map(metadata: Metadata) -> list[Json]:
    """SentencePiece's normalising rules, if the file has any: the size of a trie, the trie, and the replacements."""
    key = "tokenizer.ggml.precompiled_charsmap"
    data = bytes(byte & 0xFF for byte in metadata.integers(key, None) or ())
    if not data:
        return []
    if 0 < int.from_bytes(data[:4], "little") < len(data):
        return [{"type": "Precompiled", "precompiled_charsmap": base64.b64encode(data).decode()}]
    raise metadata.invalid(key, "SentencePiece's table of characters")


def _required_unknown(metadata: Metadata, vocabulary: Vocabulary) -> str:
    unknown = _unknown_spelling(vocabulary)
    if unknown is None:
        raise metadata.invalid("tokenizer.ggml.unknown_token_id", "the id of a token")
    return unknown


def _unknown_spelling(vocabulary: Vocabulary) -> str | None:
    if vocabulary.unknown_id is None:
        return None
    spelling = vocabulary.spellings[vocabulary.unknown_id]
    return spelling if spelling in vocabulary.ids else None
