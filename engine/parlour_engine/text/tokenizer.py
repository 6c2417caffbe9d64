"""Text to token ids and back, by the vocabulary in a GGUF file."""

import os
import re
from collections.abc import Callable, Iterable

from gguf import TokenType

from parlour_engine.errors import EngineError
from parlour_engine.files.gguf_file import GgufFile
from parlour_engine.files.metadata import Metadata
from parlour_engine.text.algorithms import (
    ByteLevelEncoder,
    EmbeddedEncoder,
    GemmaEncoder,
    PlainEncoder,
    SentencePieceEncoder,
    UnigramEncoder,
    WordPieceEncoder,
)
from parlour_engine.text.escaping import is_ordinary_text, replace_lone_surrogates
from parlour_engine.text.special_tokens import SpecialTokens
from parlour_engine.text.tokenizer_json import SPACE_MARK, TokenizerJson
from parlour_engine.text.vocabulary import Algorithm, Vocabulary

MAX_TEXT_CHARACTERS = 2**23

_CONTROL_TYPES = frozenset({TokenType.CONTROL.value, TokenType.UNKNOWN.value})
_SPECIAL_TYPES = _CONTROL_TYPES | {TokenType.USER_DEFINED.value}
_BYTE_TOKEN = re.compile("<0x([0-9A-Fa-f]{2})>")
_ASCII_SPACES = " \t\n\r\v\f"
_ENCODERS: dict[Algorithm, Callable[[Metadata, Vocabulary], PlainEncoder]] = {
    Algorithm.SENTENCE_PIECE: SentencePieceEncoder,
    Algorithm.BYTE_LEVEL: ByteLevelEncoder,
    Algorithm.WORD_PIECE: WordPieceEncoder,
    Algorithm.GEMMA: GemmaEncoder,
    Algorithm.UNIGRAM: UnigramEncoder,
}
_EMBEDDED_KEY = "tokenizer.huggingface.json"


class Tokenizer:
    """Encodes as llama.cpp does. For a chat use `ChatTemplate`, which keeps typed markers as plain text."""

    def __init__(self, metadata: Metadata) -> None:
        text = metadata.text(_EMBEDDED_KEY, "")
        embedded = TokenizerJson(text, f"{_EMBEDDED_KEY} in {metadata.source}") if text else None
        vocabulary = Vocabulary.from_metadata(metadata, embedded)
        self._vocabulary = vocabulary
        encoder = (
            EmbeddedEncoder(embedded, vocabulary) if embedded else _ENCODERS[vocabulary.algorithm](metadata, vocabulary)
        )
        self._encoder = encoder
        self.vocabulary_size = len(vocabulary.spellings)
        self.end_of_generation = vocabulary.end_of_generation
        self.suppressed = vocabulary.suppressed
        """Tokens that the model's makers say it must never write."""
        self.bos_id = vocabulary.bos_id
        self.eos_id = vocabulary.eos_id
        self.adds_bos = metadata.flag("tokenizer.ggml.add_bos_token", encoder.adds_bos)
        """Whether the file asks for `bos_id` at the start of a text."""
        self._adds_eos = metadata.flag("tokenizer.ggml.add_eos_token", encoder.adds_eos)
        if encoder.insists_on_ends:
            self.adds_bos |= encoder.adds_bos
            self._adds_eos |= encoder.adds_eos

        special = {
            spelling: token
            for token, kind in enumerate(vocabulary.types)
            if kind in _SPECIAL_TYPES and (spelling := vocabulary.spellings[token]) in vocabulary.ids
        }
        user_defined = {text: token for text, token in special.items() if vocabulary.types[token] not in _CONTROL_TYPES}
        shorthands = {text: token for text, token in user_defined.items() if is_ordinary_text(text)}
        self._special = SpecialTokens(special)
        self._user_defined = SpecialTokens(user_defined)
        self._shorthands = SpecialTokens(shorthands)
        self.markers = {text: token for text, token in special.items() if text not in shorthands}
        """The tokens that structure a chat, control or user-defined, by spelling."""
        self._marker_ids = frozenset(self.markers.values()) - {vocabulary.unknown_id}
        self._space_eaters = _space_eaters(metadata, special, embedded)

    @classmethod
    def from_metadata(cls, metadata: Metadata) -> "Tokenizer":
        """The tokenizer of a file that is already open."""
        return cls(metadata)

    @classmethod
    def from_gguf(cls, path: str | os.PathLike[str]) -> "Tokenizer":
        """The tokenizer of a model file or a vocabulary-only file."""
        return cls(GgufFile.open(path).metadata)

    def encode(self, text: str, add_special: bool = False, parse_special: bool = False) -> list[int]:
        """The tokens of the text.

        `add_special` adds the opening and closing tokens that the file asks for. `parse_special` reads control tokens
        spelled in the text; user-defined tokens are always read.
        """
        if not isinstance(text, str):
            raise EngineError(f"Only text can be tokenised, not {type(text).__name__}.")
        _check_length(text)
        ids = []
        if add_special and self.adds_bos and self.bos_id is not None:
            ids.append(self.bos_id)
        ids += self._encode_around(self._special if parse_special else self._user_defined, text, is_first=True)
        if add_special and self._adds_eos and self.eos_id is not None:
            ids.append(self.eos_id)
        return ids

    def begin(self, ids: list[int]) -> list[int]:
        """The tokens with BOS before them, if the file asks for it and they lack it."""
        if self.adds_bos and self.bos_id is not None and ids[:1] != [self.bos_id]:
            return [self.bos_id, *ids]
        return ids

    def split_special(self, text: str) -> list[str | int]:
        """Cut out every special token, leaving the text between them for `encode_plain`."""
        _check_length(text)
        return self._split(self._special, text)

    def encode_plain(self, text: str, is_first: bool = True) -> list[int]:
        """The tokens of the text, none of them a marker whatever it spells. Unless it `is_first`, one precedes it."""
        _check_length(text)
        ids = self._encode_around(self._shorthands, text, is_first)
        if self._marker_ids.isdisjoint(ids):
            return ids
        # Some vocabularies can reach a marker by ordinary merging.
        return [piece for token in ids for piece in (self._spell_out(token) if token in self._marker_ids else [token])]

    def decode(self, ids: Iterable[int]) -> str:
        """The text of the tokens, without control tokens and without the space that `encode` may have put first."""
        text = b"".join(map(self.token_bytes, ids)).decode("utf-8", "replace")
        return text.removeprefix(" ") if self._encoder.adds_space else text

    def token_bytes(self, token: int) -> bytes:
        """What the token adds to a reply: nothing for a control token, and maybe only part of a character."""
        spelling = self.spelling(token)
        match self._vocabulary.types[token]:
            case TokenType.NORMAL:
                return self._encoder.token_bytes(spelling)
            case TokenType.USER_DEFINED if not spelling.strip(SPACE_MARK):  # Gemma's runs of spaces, in some files
                return self._encoder.token_bytes(spelling)
            case TokenType.USER_DEFINED:
                return spelling.encode("utf-8", "surrogateescape")
            case TokenType.BYTE:
                byte = _BYTE_TOKEN.fullmatch(spelling)
                return bytes.fromhex(byte[1]) if byte else self._encoder.token_bytes(spelling)
        return b""

    def spelling(self, token: int) -> str:
        """The token as the vocabulary lists it."""
        if not 0 <= token < self.vocabulary_size:
            raise EngineError(f"Token id {token} is outside the vocabulary of {self.vocabulary_size:,} tokens.")
        return self._vocabulary.spellings[token]

    def _encode_around(self, tokens: SpecialTokens, text: str, is_first: bool) -> list[int]:
        ids: list[int] = []
        for part in self._split(tokens, replace_lone_surrogates(text)):
            ids += [part] if isinstance(part, int) else self._encoder.encode(part, is_first and not ids)
        return ids

    def _split(self, tokens: SpecialTokens, text: str) -> list[str | int]:
        parts = tokens.split(text)
        if not self._space_eaters:
            return parts
        trimmed = (
            part.lstrip(_ASCII_SPACES) if isinstance(part, str) and before in self._space_eaters else part
            for before, part in zip([None, *parts], parts, strict=False)
        )
        return [part for part in trimmed if part != ""]

    def _spell_out(self, token: int) -> list[int]:
        ids = self._vocabulary.ids
        spellings = map(self._encoder.byte_spelling, self._encoder.token_bytes(self.spelling(token)))
        return [ids[byte] for byte in spellings if byte in ids and ids[byte] not in self._marker_ids]


def _check_length(text: str) -> None:
    if len(text) > MAX_TEXT_CHARACTERS:
        raise EngineError(
            f"The text has {len(text):,} characters, and the limit is {MAX_TEXT_CHARACTERS:,}. Shorten it."
        )


def _space_eaters(metadata: Metadata, special: dict[str, int], embedded: TokenizerJson | None) -> frozenset[int]:
    """The tokens that swallow the white space after them. GGUF has no key for this, so it goes by the model's name."""
    if embedded:
        return frozenset(added["id"] for added in embedded.values["added_tokens"] if added["rstrip"])
    name = metadata.text("general.name", "").lower()
    if "phi-3" not in name and "phi3" not in name:
        return frozenset()
    return frozenset(token for text, token in special.items() if text not in ("<unk>", "<s>", "<|endoftext|>"))
