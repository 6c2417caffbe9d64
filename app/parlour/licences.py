"""The licences of Parlour and of the libraries that it runs on."""

import re
import sys
from dataclasses import dataclass
from importlib.metadata import Distribution, distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

BUNDLED_DIRECTORY = "licences"
"""In an installer's app, it has a text file for each notice."""
_LICENCE_FILE = re.compile(r"(^|[/_.-])(licen[cs]es?|copying|notices?|ofl)([/_.-]|$)", re.IGNORECASE)
_CODE_SUFFIXES = {".py", ".pyc", ".pyi", ".so", ".pyd"}


@dataclass(frozen=True)
class LicenceNotice:
    """A library's name and version, and its terms."""

    title: str
    text: str


def list_notices() -> list[LicenceNotice]:
    """Return Parlour's own notice, and then the others by name."""
    if bundle := getattr(sys, "_MEIPASS", None):
        found = [
            LicenceNotice(path.stem, path.read_text("utf-8")) for path in Path(bundle, BUNDLED_DIRECTORY).glob("*.txt")
        ]
    else:
        found = [read_notice(library) for library in list_with_requirements("parlour")]
    return sorted(found, key=lambda notice: (not notice.title.startswith("parlour "), notice.title.lower()))


def list_with_requirements(name: str) -> list[Distribution]:
    """Return the installed distribution `name` and its dependencies on this system, without its own extras."""
    found: dict[str, Distribution] = {}
    seen = set()
    pending = [(canonicalize_name(name), "")]
    while pending:
        name, extra = pending.pop()
        if (name, extra) in seen:
            continue
        seen.add((name, extra))
        found[name] = distribution(name)
        for requirement in map(Requirement, found[name].requires or []):
            if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
                pending += [(canonicalize_name(requirement.name), each) for each in ("", *requirement.extras)]
    return list(found.values())


def read_notice(library: Distribution) -> LicenceNotice:
    """Return the licence, authors and source from the metadata of `library`, followed by its licence files."""
    metadata = library.metadata
    fields = ("License-Expression", "License", "Author", "Author-email", "Home-page", "Project-URL")
    lines = [f"{field}: {value}" for field in fields for value in metadata.get_all(field, [])]
    lines += [value for value in metadata.get_all("Classifier", []) if value.startswith("License ::")]
    parts = ["\n".join(lines)]
    for file in library.files or []:
        if _LICENCE_FILE.search(str(file)) and file.suffix not in _CODE_SUFFIXES:
            parts.append(f"--- {file} ---\n\n{Path(file.locate()).read_text('utf-8', errors='replace').strip()}")
    return LicenceNotice(f"{library.name} {library.version}", "\n\n".join(parts) + "\n")
