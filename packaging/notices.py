"""Writes a licence file for each library in the app."""

import platform
import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import Distribution, distribution
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import ziafont

from parlour.licences import LicenceNotice, read_notice

# Words that name a licence, and SPDX's names for its texts. The LGPL is written as an addition to the GPL.
_STANDARD_TEXTS = {
    "LGPL-3": ("LGPL-3.0", "GPL-3.0"),
    "Apache": ("Apache-2.0",),
    "MIT": ("MIT",),
    "SIL Open Font License, Version 1.1": ("OFL-1.1",),
    "LaTeX Project Public License": ("LPPL-1.3c",),
}
_MIT_BLANKS = "<year> <copyright holders>"
_QT = (
    "Qt and PySide6 are used under the GNU Lesser General Public License, version 3. They are unmodified shared\n"
    "libraries in the app's PySide6 folder, which you may replace. Their source is at https://download.qt.io, and\n"
    "https://doc.qt.io/qt-6/licenses-used-in-qt.html has the terms of the code that Qt includes, such as ICU.\n\n"
)
_CUDA = (
    "The GPU module includes NVIDIA's CUDA runtime, under the CUDA Toolkit End User License Agreement:\n"
    "https://docs.nvidia.com/cuda/eula/\n\n"
)


def write(directory: Path, libraries: Sequence[Distribution], system_files: Iterable[str]) -> None:
    """`system_files` are the libraries taken from Debian."""
    directory.mkdir(parents=True)
    wheels = [of_wheel(library) for library in (*libraries, distribution("pyinstaller"))]
    for notice in (*wheels, *of_borrowed_files(libraries), *_cuda(), _python(), *_debian(system_files)):
        (directory / f"{notice.title}.txt").write_text(notice.text, encoding="utf-8")


def of_wheel(library: Distribution) -> LicenceNotice:
    """With the standard text of its licence, if it only names one."""
    notice = read_notice(library)
    if "\n--- " in notice.text:
        return notice
    stated = "\n".join(re.findall("^License.*", notice.text, re.MULTILINE))
    if not (texts := _standard_texts(stated)):
        raise SystemExit(f"{notice.title} has no licence text and names no known one, so it cannot be bundled.")
    texts = texts.replace(_MIT_BLANKS, library.metadata.get("Author") or f"the authors of {library.name}")
    return LicenceNotice(notice.title, (_QT if library.name.startswith("PySide6") else "") + notice.text + texts)


def of_borrowed_files(libraries: Iterable[Distribution]) -> Iterator[LicenceNotice]:
    """The fonts and the table of symbols in the maths libraries, which state terms of their own."""
    for path in (Path(file.locate()) for library in libraries for file in library.files or []):
        if path.suffix == ".ttf" and path.parent.parent.name in ("ziafont", "ziamath"):
            names = ziafont.Font(path).info.names
            title, terms = f"{names.family} font", f"{names.copyright}\n\n{names.license}\n"
        elif path.name == "unimathsymbols.txt":
            title, terms = path.stem, "".join(re.findall(r"^#.*\n", path.read_text("utf-8"), re.MULTILINE))
        else:
            continue
        yield LicenceNotice(title, terms + _standard_texts(terms))


def _standard_texts(stated: str) -> str:
    names = [name for words, each in _STANDARD_TEXTS.items() if re.search(rf"\b{words}\b", stated) for name in each]
    directory = Path(distribution("spdx").locate_file("spdx/data"))
    return "".join("\n" + (directory / f"{name}.txt").read_text("utf-8") + "\n" for name in names)


def _cuda() -> Iterator[LicenceNotice]:
    if find_spec("parlour_engine._cuda"):
        agreement = files("parlour_engine") / "cuda-eula.txt"
        yield LicenceNotice(
            "CUDA runtime", _CUDA + (agreement.read_text("utf-8", "replace") if agreement.is_file() else "")
        )


def _python() -> LicenceNotice:
    directory = sys.base_prefix if sys.platform == "win32" else sysconfig.get_path("stdlib")
    return LicenceNotice(f"Python {platform.python_version()}", Path(directory, "LICENSE.txt").read_text("utf-8"))


def _debian(libraries: Iterable[str]) -> Iterator[LicenceNotice]:
    for file in libraries:
        owners = subprocess.check_output(["dpkg-query", "--search", f"*/{Path(file).name}"], text=True)
        package = owners.partition(":")[0]
        yield LicenceNotice(package, Path("/usr/share/doc", package, "copyright").read_text("utf-8"))
