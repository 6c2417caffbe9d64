"""Finds a checkpoint's tokenizer in whichever files it ships as, and reads each kind as a tokenizer.json."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from parlour_engine.errors import EngineError
from parlour_engine.files.checkpoint import CONFIG_FILE, Settings
from parlour_engine.text.pipeline import FORMAT, Json, bert_stages, split_by, word_pieces
from parlour_engine.text.pre_tokenizers import BY_NAME
from parlour_engine.text.tokenizer_json import SPACE_MARK, TokenizerJson

TOKENIZER = "tokenizer.json"
SENTENCE_PIECE = "tokenizer.model"
BYTE_LEVEL = "vocab.json"
MERGES = "merges.txt"
WORD_PIECE = "vocab.txt"
ADDED_TOKENS = "added_tokens.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
SPECIAL_TOKENS = "special_tokens_map.json"

_ROLES = ("bos", "eos", "unk", "pad", "cls", "sep", "mask")
# vocab.json does not say how text is split. Its tokenizer's class does, or else the kind of model.
_SPLITTING = {"gpt2": "gpt-2", "gptj": "gpt-2", "qwen2": "qwen2", "qwen3": "qwen2", "qwen3_moe": "qwen2"}


@dataclass
class _Draft:
    """A tokenizer.json in the making."""

    model: Json
    stages: dict[str, Json] = field(default_factory=dict)
    added: dict[str, tuple[int, bool]] = field(default_factory=dict)
    """The id of each token that is cut out of a text whole, and whether it is special."""

    def id_of(self, text: str) -> int | None:
        return self.added[text][0] if text in self.added else self.model["vocab"].get(text)

    def mark_special(self, texts: list[str]) -> None:
        """Those of them that it has."""
        self.added |= {text: (token, True) for text in texts if (token := self.id_of(text)) is not None}

    def to_str(self) -> str:
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        added = [
            {"id": token, "content": text, "special": is_special, **flags}
            for text, (token, is_special) in self.added.items()
        ]
        return json.dumps({"version": FORMAT, "model": self.model, "added_tokens": added, **self.stages})


def read_tokenizer(directory: Path) -> TokenizerJson:
    """tokenizer.json if there is one, as transformers prefers it too."""
    readers: dict[str, Callable[[Path, Settings], _Draft]] = {
        SENTENCE_PIECE: _from_sentence_piece,
        BYTE_LEVEL: _from_byte_level,
        WORD_PIECE: _from_word_piece,
    }
    path = next(
        (directory / name for name in (TOKENIZER, *readers) if (directory / name).exists()), directory / TOKENIZER
    )
    if path.name == TOKENIZER:
        return TokenizerJson(json.dumps(Settings.read(path).values), str(path))
    settings = Settings.read(directory / TOKENIZER_CONFIG, optional=True)
    try:
        tokenizer = readers[path.name](path, settings)
        _add_tokens(tokenizer, directory, settings)
    except (AttributeError, KeyError, TypeError, ValueError) as error:  # JSON of another shape
        raise EngineError(f"{path} and the files beside it are not a valid tokenizer: {error}.") from error
    return TokenizerJson(tokenizer.to_str(), str(path))


def named_token(directory: Path, role: str) -> list[str]:
    """The spellings that the tokenizer's settings give to a role such as "eos"."""
    files = (Settings.read(directory / name, optional=True) for name in (TOKENIZER_CONFIG, SPECIAL_TOKENS))
    entries = (settings.values.get(f"{role}_token") for settings in files)
    texts = (entry.get("content") if isinstance(entry, dict) else entry for entry in entries)
    return [text for text in texts if isinstance(text, str)]


def sentence_piece_scores(directory: Path) -> dict[str, float] | None:
    """The scores that the tokenizer was trained with, if the checkpoint has them."""
    path = directory / SENTENCE_PIECE
    if not path.exists():
        return None
    return {piece.piece: piece.score for piece in _read_sentence_piece(path).pieces}


def _read_sentence_piece(path: Path) -> Any:
    from google.protobuf.message import DecodeError
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    try:
        model = ModelProto.FromString(path.read_bytes())
    except (OSError, DecodeError) as error:
        raise EngineError(f"{path} is not a SentencePiece model: {error}. Download it again.") from error
    if not model.HasField("normalizer_spec"):  # It comes last in the file.
        raise EngineError(f"{path} is cut off, or is not a SentencePiece model. Download it again.")
    return model


def _from_sentence_piece(path: Path, settings: Settings) -> _Draft:
    model = _read_sentence_piece(path)
    training, normalising = model.trainer_spec, model.normalizer_spec
    if training.model_type != training.BPE or normalising.precompiled_charsmap or normalising.remove_extra_whitespaces:
        raise EngineError(f"Parlour cannot import {path}, which is not BPE or rewrites its text before merging.")
    ids = {}
    added = {}
    for token, piece in enumerate(model.pieces):
        # A user-defined token is cut out of the text before spaces are marked.
        text = piece.piece.replace(SPACE_MARK, " ") if piece.type == piece.USER_DEFINED else piece.piece
        ids[text] = token
        if piece.type in (piece.USER_DEFINED, piece.CONTROL, piece.UNKNOWN):
            added[text] = token, piece.type != piece.USER_DEFINED
    options = {"unk_token": training.unk_piece, "byte_fallback": training.byte_fallback}
    tokenizer = _Draft({"type": "BPE", "vocab": ids, "merges": [], **options}, added=added)
    if settings.flag("add_prefix_space", normalising.add_dummy_prefix):
        tokenizer.stages["normalizer"] = {"type": "Prepend", "prepend": SPACE_MARK}
    return tokenizer


def _from_byte_level(path: Path, settings: Settings) -> _Draft:
    kind = settings.text("tokenizer_class", "").lower().removesuffix("fast").removesuffix("tokenizer")
    name = _SPLITTING.get(kind or Settings.read(path.parent / CONFIG_FILE).text("model_type", ""))
    if name is None or settings.flag("add_prefix_space", False):
        raise EngineError(f"{path} does not say how text is split. Add the checkpoint's {TOKENIZER} to the folder.")
    lines = _lines(path.parent / MERGES)
    rules = (line.split(" ") for line in lines if line and not line.startswith("#version"))
    merges = [(left, right) for left, right in rules]
    tokenizer = _Draft({"type": "BPE", "vocab": dict(Settings.read(path).values), "merges": merges, "byte_level": True})
    tokenizer.stages["pre_tokenizer"] = split_by(*BY_NAME[name].patterns)
    if name == "qwen2":
        tokenizer.stages["normalizer"] = {"type": "NFC"}
    tokenizer.mark_special(["<|endoftext|>"])
    return tokenizer


def _from_word_piece(path: Path, settings: Settings) -> _Draft:
    ids = {text: token for token, text in enumerate(_lines(path))}
    unknown, first, last = ([*named_token(path.parent, role), f"[{role.upper()}]"][0] for role in ("unk", "cls", "sep"))
    stages = bert_stages(
        lowercase=settings.flag("do_lower_case", True),
        strip_accents=settings.values.get("strip_accents"),
        parts_chinese=settings.flag("tokenize_chinese_chars", True),
    )
    single = [{"ids": [ids[first]]}, {"seq": "A"}, {"ids": [ids[last]]}]
    ends = {"type": "TemplateProcessing", "single": single, "pair": [*single, {"seq": "B"}, single[-1]]}
    tokenizer = _Draft(word_pieces(ids, unknown, "##"), {**stages, "post_processor": ends})
    tokenizer.mark_special([unknown, first, last, "[PAD]", "[MASK]"])
    return tokenizer


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        raise EngineError(f"Cannot read {path}, which an import needs as UTF-8 text: {error}.") from error


def _add_tokens(tokenizer: _Draft, directory: Path, settings: Settings) -> None:
    listed = Settings.read(directory / ADDED_TOKENS, optional=True).values
    added = {token: {"content": text} for text, token in listed.items()}
    added |= {int(token): entry for token, entry in (settings.values.get("added_tokens_decoder") or {}).items()}
    spellings = {token: text for text, token in tokenizer.model["vocab"].items()}
    for token, entry in sorted(added.items()):
        text = entry["content"]
        if spellings.get(token) == text.replace(SPACE_MARK, " ") != text:
            continue
        if spellings.get(token, text) != text or tokenizer.id_of(text) not in (None, token):
            raise EngineError(
                f"The files in {directory} disagree on the id of the token {text!r}. Download them again."
            )
        tokenizer.added[text] = token, bool(entry.get("special"))
    tokenizer.mark_special([text for role in _ROLES for text in named_token(directory, role)])
