"""Parses REPO[:QUANT] and Hugging Face addresses, and picks the GGUF file that they mean."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from parlour.library.local.file_names import get_model_stem, is_gguf_name, parse_quant
from parlour_engine import EngineError
from parlour_engine.files.splits import first_part, part_paths

_REPO = r"(?P<repo>\w[\w.-]{0,95}/\w[\w.-]{0,95})"
_HUB_NAME = re.compile(_REPO + r"(?::(?P<quant>[^/\\:\n]{1,255}))?", re.ASCII)
_HUB_SITE = r"(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co"
_ADDRESS_PATH = re.compile(_REPO + r"(?::(?P<quant>[\w.-]+)|/(?P<rest>[^?#]*))?(?:[?#].*)?", re.ASCII)
_OTHER_PAGES = ("datasets/", "spaces/", "collections/", "papers/", "docs/", "blog/")
_COMPANION = re.compile(r"mmproj|^(?:mtp|eagle3)[-_]", re.IGNORECASE)
_PREFERRED_QUANTS = ("Q4_K_M", "MXFP4", "Q8_0", "Q4_0", "F16", "BF16", "F32")


@dataclass(frozen=True)
class HubName:
    """A Hugging Face repository, and the requested quantisation or file name, in upper case."""

    repo: str
    quant: str | None = None

    def __str__(self) -> str:
        return f"{self.repo}:{self.quant}" if self.quant else self.repo

    @classmethod
    def parse(cls, text: str) -> HubName | None:
        """Read OWNER/NAME[:QUANT], or the address of a repository or of a file in it. Anything else gives `None`."""
        text = text.strip()
        mirror = os.environ.get("HF_ENDPOINT", "").rstrip("/")
        sites = f"{_HUB_SITE}|{re.escape(mirror)}" if mirror else _HUB_SITE
        if site := re.match(f"(?:{sites})/", text, re.IGNORECASE):
            match = _ADDRESS_PATH.fullmatch(text[site.end() :])
            if match is None or match["repo"].startswith(_OTHER_PAGES):
                return None
            file = unquote(match["rest"] or "")
            quant = get_model_stem(file) if is_gguf_name(file) else match["quant"]
        else:
            match = _HUB_NAME.fullmatch(text)
            if match is None or is_gguf_name(match["repo"]):
                return None
            quant = match["quant"] and get_model_stem(match["quant"])
        return cls(match["repo"], quant.upper() if quant else None)


def require_hub_name(text: str) -> HubName:
    """Parse `text`, or raise `EngineError`."""
    name = HubName.parse(text)
    if name is None:
        raise EngineError(
            f'"{text}" is not the name of a Hugging Face model. Write OWNER/NAME or OWNER/NAME:QUANT, or its address.'
        )
    return name


def list_chat_ggufs(files: Iterable[str]) -> list[str]:
    """The first part of each GGUF model, without the projectors, drafters and statistics published beside them."""
    models = {first_part(Path(file)).as_posix() for file in files if is_gguf_name(file)}
    return sorted(
        file
        for file in models
        if not _COMPANION.search(get_model_stem(file)) and (parse_quant(file) or "imatrix" not in file.lower())
    )


def list_parts(file: str) -> list[str]:
    """Every file of the model that `file` is a part of."""
    return [part.as_posix() for part in part_paths(Path(file))]


def get_quant_name(file: str) -> str:
    """Name a file's quantisation from its name, or give the whole name in capitals if it states none."""
    return parse_quant(file) or get_model_stem(file).upper()


def choose_gguf(files: Iterable[str], quant: str | None) -> str | None:
    """Pick the file in `quant` or of that name, or the best for Parlour if nothing is asked for."""
    candidates = sorted(list_chat_ggufs(files), key=lambda file: (len(list_parts(file)) > 1, len(file)))
    if quant is None:
        ranks = {name: rank for rank, name in enumerate(_PREFERRED_QUANTS)}
        return min(candidates, key=lambda file: ranks.get(get_quant_name(file), len(ranks)), default=None)
    requested = quant.upper()
    named = [file for file in candidates if get_model_stem(file).upper() == requested]
    if re.search(r"[-. ]", requested):  # more than a quantisation, as UD-Q4_K_XL is
        named += [
            file for file in candidates if get_model_stem(file).upper().endswith((f"-{requested}", f".{requested}"))
        ]
    else:
        named += [file for file in candidates if get_quant_name(file) == get_quant_name(requested)]
    return next(iter(named), None)
