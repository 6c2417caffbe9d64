"""Translates a checkpoint's tokenizer and chat template into GGUF metadata."""

from pathlib import Path

from gguf import GGUFWriter, TokenType

from parlour_engine.convert import vocabulary_files as files
from parlour_engine.errors import EngineError
from parlour_engine.files.checkpoint import CONFIG_FILE, Settings
from parlour_engine.text.pipeline import Json
from parlour_engine.text.pre_tokenizers import name_of
from parlour_engine.text.tokenizer_json import SPACE_MARK, TokenizerJson
from parlour_engine.text.vocabulary import SUPPRESSED_KEY

_GENERATION_CONFIG = "generation_config.json"
_CHAT_TEMPLATE = "chat_template.jinja"
_PROCESSOR_TEMPLATE = "chat_template.json"
VOCABULARY_FILES = (files.TOKENIZER, files.SENTENCE_PIECE, files.BYTE_LEVEL, files.WORD_PIECE)
"""A checkpoint needs one of these."""
TOKENIZER_FILES = (
    *VOCABULARY_FILES,
    *(files.MERGES, files.ADDED_TOKENS, files.TOKENIZER_CONFIG, files.SPECIAL_TOKENS),
    *(_GENERATION_CONFIG, _CHAT_TEMPLATE, _PROCESSOR_TEMPLATE),
)
"""Every file that the vocabulary may be read from."""

_GEMMA_VISIBLE = ("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<tool_response|>", '<|"|>')
"""Other programs find these in the text of a reply, where control tokens do not show."""


def describe_vocabulary(writer: GGUFWriter, directory: Path, size: int) -> None:
    """Add the tokenizer of the checkpoint in `directory`, padded to the `size` rows of its embedding."""
    tokenizer = files.read_tokenizer(directory)
    model = tokenizer.model
    settings = Settings.read(directory / files.TOKENIZER_CONFIG, optional=True)
    tokens, types = tokenizer.list_tokens(size)
    is_gemma4 = Settings.read(directory / CONFIG_FILE).text("model_type", "").startswith("gemma4")
    if tokenizer.is_word_piece:
        _describe_word_piece(writer, tokenizer)
    elif model["type"] == "BPE" and tokenizer.is_byte_level:
        _describe_byte_level(writer, tokenizer)
    elif model["type"] == "BPE" and model.get("byte_fallback") and is_gemma4 and model["merges"]:
        _check_marks_spaces(tokenizer)
        writer.add_tokenizer_model("gemma4")
        writer.add_token_merges([" ".join(pair) for pair in model["merges"]])
        writer.add_add_space_prefix(False)
        types = [
            TokenType.USER_DEFINED if text in _GEMMA_VISIBLE else types[index] for index, text in enumerate(tokens)
        ]
    elif model["type"] == "BPE" and model.get("byte_fallback"):
        _describe_sentence_piece(writer, tokenizer, directory, tokens)
    else:
        raise _unsupported(tokenizer, f"kind of tokenizer ({model['type']})")
    writer.add_token_list(tokens)
    writer.add_token_types(types)

    _describe_special_tokens(writer, directory, tokenizer, tokens)
    ends = tokenizer.added_ends()
    is_sentence_piece = Path(tokenizer.source).name == files.SENTENCE_PIECE
    writer.add_add_bos_token(ends[0] is not None if ends else settings.flag("add_bos_token", is_sentence_piece))
    writer.add_add_eos_token(ends[1] is not None if ends else settings.flag("add_eos_token", False))
    _describe_chat_template(writer, directory, settings)


def _unsupported(tokenizer: TokenizerJson, what: str) -> EngineError:
    return EngineError(f"Parlour cannot import the {what} in {tokenizer.source}. Use a ready-made GGUF file instead.")


def _describe_word_piece(writer: GGUFWriter, tokenizer: TokenizerJson) -> None:
    match list(tokenizer.steps("normalizer")), list(tokenizer.steps("pre_tokenizer")), tokenizer.added_ends():
        case (
            [{"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True} as normalising],
            [{"type": "BertPreTokenizer"}],
            (int(), int(separator)),
        ):
            lowercase, strips_accents = normalising["lowercase"], normalising.get("strip_accents")
        case _:
            raise _unsupported(tokenizer, "WordPiece, which is not BERT's,")
    writer.add_tokenizer_model("bert")
    writer.add_tokenizer_pre("default")
    writer.add_sep_token_id(separator)
    writer.add_bool("tokenizer.ggml.normalizer.lowercase", lowercase)
    writer.add_bool("tokenizer.ggml.normalizer.strip_accents", lowercase if strips_accents is None else strips_accents)


def _describe_byte_level(writer: GGUFWriter, tokenizer: TokenizerJson) -> None:
    kinds = {step["type"] for step in tokenizer.steps("normalizer")}
    if kinds - {"NFC"}:
        raise _unsupported(tokenizer, f"normaliser {min(kinds - {'NFC'})}")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(name_of(tokenizer.values))
    writer.add_token_merges([" ".join(pair) for pair in tokenizer.model["merges"]])
    if kinds:
        writer.add_bool("tokenizer.ggml.normalizer.nfc", True)


def _describe_sentence_piece(writer: GGUFWriter, tokenizer: TokenizerJson, directory: Path, tokens: list[str]) -> None:
    _check_marks_spaces(tokenizer)
    # tokenizer.json keeps a token's score only as the rank of the merge that makes it.
    merges = reversed(list(enumerate(tokenizer.model["merges"])))
    scores = files.sentence_piece_scores(directory) or {left + right: float(-rank) for rank, (left, right) in merges}
    lowest = min(scores.values(), default=0.0) - 1
    writer.add_tokenizer_model("llama")
    writer.add_tokenizer_pre("default")
    writer.add_token_scores([scores.get(token, lowest) for token in tokens])
    writer.add_add_space_prefix(tokenizer.prefixes_space())


def _check_marks_spaces(tokenizer: TokenizerJson) -> None:
    """Refuse a tokenizer that does more to its text than to mark the spaces."""
    for stage in ("normalizer", "piece_normalizer", "pre_tokenizer"):
        for step in tokenizer.steps(stage):
            if not _only_marks_spaces(step):
                raise _unsupported(tokenizer, f"step {step['type']}")


def _only_marks_spaces(step: Json) -> bool:
    if step["type"] == "Split":  # Gemma's finds nothing, as the spaces are marked by then.
        return step["pattern"] == {"String": " "} or _starts_words(step)
    if step["type"] == "Replace":
        return bool(step["pattern"] == {"String": " "} and step["content"] == SPACE_MARK)
    if step.get("whitespace_match", "only_space") != "only_space":
        return False
    return SPACE_MARK in (step.get("prepend"), step.get("replacement"))


def _starts_words(split: Json) -> bool:
    """Whether it parts the text before each marked space, where SentencePiece's pieces begin anyway."""
    return bool(split["pattern"] == {"String": SPACE_MARK} and split.get("behavior") == "MergedWithNext")


def _describe_special_tokens(writer: GGUFWriter, directory: Path, tokenizer: TokenizerJson, tokens: list[str]) -> None:
    first, last = tokenizer.added_ends() or (None, None)
    config = Settings.read(directory / CONFIG_FILE).values
    generation = Settings.read(directory / _GENERATION_CONFIG, optional=True).values
    by_id = [generation, config, config.get("text_config")]

    def ids_of(role: str, *known: int | None) -> list[int]:
        """Gather every valid id that the files give to `role`, the tokenizer's own first."""
        ids: list[object] = [
            *known,
            *(tokens.index(text) for text in files.named_token(directory, role) if text in tokens),
        ]
        for source in by_id:
            entry = source.get(f"{role}_token_id") if isinstance(source, dict) else None
            ids.extend(entry if isinstance(entry, list) else [entry])
        return _valid_ids(ids, len(tokens))

    unknown = tokenizer.model.get("unk_token")
    for ids, add in (
        (ids_of("bos", first), writer.add_bos_token_id),
        (ids_of("unk", tokens.index(unknown) if unknown in tokens else None), writer.add_unk_token_id),
        (ids_of("pad"), writer.add_pad_token_id),
        (ids_of("mask"), writer.add_mask_token_id),
    ):
        if ids:
            add(ids[0])
    # llama.cpp has three keys for tokens that end a reply. The array, as Ollama spells it, holds any number.
    ends = ids_of("eos", last)
    end_keys = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
    for add, index in zip(end_keys, ends, strict=False):
        add(index)
    if len(ends) > 1:
        writer.add_array("tokenizer.ggml.eos_token_ids", ends)
    if isinstance(listed := generation.get("suppress_tokens"), list) and (ids := _valid_ids(listed, len(tokens))):
        writer.add_array(SUPPRESSED_KEY, ids)


def _valid_ids(ids: list[object], size: int) -> list[int]:
    return list(dict.fromkeys(index for index in ids if type(index) is int and 0 <= index < size))


def _describe_chat_template(writer: GGUFWriter, directory: Path, settings: Settings) -> None:
    path = directory / _CHAT_TEMPLATE
    if path.exists():
        try:
            writer.add_chat_template(path.read_text(encoding="utf-8-sig"))
        except (OSError, UnicodeDecodeError) as error:
            raise EngineError(f"Cannot read the chat template {path}: {error}.") from error
    elif isinstance(named := settings.values.get("chat_template"), list):
        for entry in named:
            if not isinstance(entry, dict) or not all(isinstance(entry.get(key), str) for key in ("name", "template")):
                raise settings.invalid("chat_template", "text, or a list of named templates")
        writer.add_chat_template(named)
    else:
        source = (
            settings if "chat_template" in settings else Settings.read(directory / _PROCESSOR_TEMPLATE, optional=True)
        )
        if "chat_template" in source:
            writer.add_chat_template(source.text("chat_template"))
