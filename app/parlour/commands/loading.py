"""The load options that `ask` and `serve` take from the command line."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from parlour.library.load_options import get_load_options
from parlour.settings import LoadOptions
from parlour.utils.errors import CommandError

_MAX_TEMPLATE_CHARACTERS = 2**20
"""Above the engine's own limit, so a template that is truncated here is rejected there."""


def resolve_load_options(options: Namespace, path: Path, defaults: LoadOptions) -> LoadOptions:
    """Return the command-line flags, over the model's saved options, over `defaults`."""
    flags = {
        "threads": options.threads,
        "gpu_layers": options.gpu_layers,
        "context_length": options.context,
        "mlock": options.mlock or None,
        "kv_type": options.kv_type,
        "chat_template": _read_template(Path(options.chat_template)) if options.chat_template else None,
    }
    return replace(
        get_load_options(path, defaults), **{name: value for name, value in flags.items() if value is not None}
    )


def _read_template(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            source = file.read(_MAX_TEMPLATE_CHARACTERS)
    except UnicodeDecodeError as error:
        raise CommandError(f"The chat template {path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise CommandError(f"The chat template {path} cannot be read: {error.strerror}.") from error
    if not source.strip():
        raise CommandError(f"The chat template {path} is empty.")
    return source
