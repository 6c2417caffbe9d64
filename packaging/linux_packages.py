"""Makes the .deb and the portable archive from the frozen app."""

import os
import platform
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from string import Template

import icons
import identity
from parlour.bundle.portable import DIRECTORY_NAME
from parlour.licences import BUNDLED_DIRECTORY

_APP = "usr/lib/parlour"
_TEMPLATES = {
    "parlour.desktop": "usr/share/applications/parlour.desktop",
    "metainfo.xml": f"usr/share/metainfo/{identity.APP_ID}.metainfo.xml",
    "mime.xml": "usr/share/mime/packages/parlour.xml",
    "copyright": "usr/share/doc/parlour/copyright",
    "control": "DEBIAN/control",
}
# The app runs without these when their libraries are missing: GTK's dialogs, and the GPU.
_OPTIONAL = re.compile(r"libqgtk3\.|_cuda\.")


def strip_python(app: Path) -> None:
    """Some builds of Python are mostly debugging data. Wheels are left alone, since stripping can break them."""
    files = [*app.glob("_internal/libpython*"), *app.glob("_internal/python3*/lib-dynload/*.so")]
    subprocess.run(["strip", "--strip-debug", *files], check=True)


def deb(app: Path, output: Path, *, quick: bool) -> Path:
    """It has no maintainer scripts and no file outside /usr, so nothing that it does can touch a user's data."""
    os.umask(0o022)
    architecture = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    path = output / f"parlour_{identity.VERSION}_{architecture}.deb"
    with tempfile.TemporaryDirectory(dir=app.parent) as directory:
        root = Path(directory, "debian/parlour")
        shutil.copytree(app, root / _APP, symlinks=True)
        _new(root / "usr/bin/parlour").symlink_to("../lib/parlour/parlour")
        _new(root / "usr/share/doc/parlour/licences").symlink_to(f"../../../lib/parlour/_internal/{BUNDLED_DIRECTORY}")
        _new(root / "usr/share/icons/hicolor/scalable/apps/parlour.svg").write_bytes(icons.source())
        for side in (48, 128, 256):
            icons.draw(root / f"usr/share/icons/hicolor/{side}x{side}/apps/parlour.png", side)
        (root / "DEBIAN").mkdir()
        files = [file for file in root.rglob("*") if file.is_file() and not file.is_symlink()]
        values = {
            "id": identity.APP_ID,
            "authors": identity.AUTHORS,
            "version": identity.VERSION,
            "summary": identity.SUMMARY,
            "architecture": architecture,
            "kibibytes": sum(file.stat().st_size for file in files) // 1024,
            "depends": _dependencies(Path(directory), files),
            "licence": next((app / "_internal").glob("parlour-*.dist-info/licenses/LICENSE")).read_text("utf-8"),
        }
        for name, target in _TEMPLATES.items():
            template = Template((identity.HERE / "linux" / name).read_text("utf-8"))
            _new(root / target).write_text(template.substitute(values), encoding="utf-8")
        subprocess.run(["chmod", "-R", "u+w,go=u-w", root], check=True)
        level = "-z1" if quick else "-z6"
        build = ["dpkg-deb", "--root-owner-group", "-Zxz", level, "--build", root, path]
        subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
    return path


def portable_archive(app: Path, output: Path) -> Path:
    """One directory, with the program and an empty directory for its data."""
    path = output / f"parlour-{identity.VERSION}-linux-{platform.machine()}.tar.gz"
    with tempfile.TemporaryDirectory(dir=app.parent) as directory:
        root = Path(shutil.copytree(app, Path(directory, "parlour"), symlinks=True))
        (root / DIRECTORY_NAME).mkdir(mode=0o700)
        subprocess.run(["tar", "--owner=0", "--group=0", "-C", directory, "-czf", path, root.name], check=True)
    return path


def _dependencies(directory: Path, files: list[Path]) -> str:
    """The packages and lowest versions that the binaries' symbols call for."""
    binaries = [file for file in files if _is_elf(file)]
    (directory / "debian/control").touch()
    private = [f"-l{parent}" for parent in sorted({file.parent for file in binaries})]
    needed = [file for file in binaries if not _OPTIONAL.match(file.name)]
    command = ["dpkg-shlibdeps", "-O", "--warnings=0", "--ignore-missing-info", *private, *needed]
    result = subprocess.run(command, cwd=directory, text=True, capture_output=True, check=False)
    if result.returncode:
        raise SystemExit(f"{result.stderr}Install the missing libraries. docs/internals/packaging.md lists them.")
    return result.stdout.strip().removeprefix("shlibs:Depends=")


def _is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def _new(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
