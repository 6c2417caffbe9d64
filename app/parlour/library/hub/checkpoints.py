"""Which files of a repository an import needs."""

from collections.abc import Container
from pathlib import Path

from parlour.library.hub import client
from parlour_engine.convert import TOKENIZER_FILES
from parlour_engine.files.checkpoint import CONFIG_FILE, INDEX_FILE, WEIGHTS_FILE, shard_names

DEFAULT_IMPORT_QUANT = "Q8_0"

_EMBEDDING_FILES = ("modules.json", "sentence_bert_config.json", "1_Pooling/config.json")
_SPEECH_FILES = ("preprocessor_config.json", "generation_config.json")
_DEFAULT_BYTES_PER_WEIGHT = 2


def has_checkpoint(files: Container[str]) -> bool:
    """Whether there are safetensors weights and their configuration."""
    return CONFIG_FILE in files and (WEIGHTS_FILE in files or INDEX_FILE in files)


def list_auxiliary_files(files: Container[str]) -> list[str]:
    """All that an import reads besides the configuration and the weights."""
    names = [*TOKENIZER_FILES, *_EMBEDDING_FILES, *_SPEECH_FILES]
    if WEIGHTS_FILE not in files:
        names.append(INDEX_FILE)
    return [file for file in dict.fromkeys(names) if file in files]


def get_weight_bytes(repository: client.Repository) -> int:
    """The size of the weights, going by the files' names, since their index has not been read."""
    files = repository.files
    if WEIGHTS_FILE in files:
        return files[WEIGHTS_FILE].size_bytes
    return sum(
        file.size_bytes for name, file in files.items() if name.startswith("model") and name.endswith(".safetensors")
    )


def get_parameter_count(repository: client.Repository) -> int:
    """As the hub counts them, or else as the size of the weights suggests."""
    return repository.parameters or get_weight_bytes(repository) // _DEFAULT_BYTES_PER_WEIGHT


def find_cached_checkpoint(repo: str) -> Path | None:
    """Find the checkpoint in the Hugging Face cache, if all that an import needs was fetched there."""
    config = client.find_cached_file(repo, CONFIG_FILE)
    if config is None:
        return None

    def has(*files: str) -> bool:
        return all((config.parent / file).is_file() for file in files)

    if not (has("tokenizer.json", "tokenizer_config.json") and has(*shard_names(config.parent))):
        return None
    # Other programs load an encoder without the files that say how to use it, and an import would then guess.
    settings = config.read_bytes() + (config.parent / "tokenizer_config.json").read_bytes()
    is_decoder = b"ForCausalLM" in settings or b'"chat_template"' in settings or has("chat_template.jinja")
    return config.parent if is_decoder or has(*_EMBEDDING_FILES) or has(*_SPEECH_FILES) else None
