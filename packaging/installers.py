"""Freezes the installed wheel, and wraps it for this system. build_app.py runs this in its clean environment."""

import argparse
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import identity
import linux_packages


def main() -> None:
    """Print each file that was made, with its size."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("work", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    frozen, output = options.work / "frozen", options.output
    for stale in (frozen, options.work / "analysis"):
        shutil.rmtree(stale, ignore_errors=True)
    directories = ["--distpath", frozen, "--workpath", options.work / "analysis"]
    recipe = identity.HERE / "parlour.spec"
    subprocess.run([sys.executable, "-m", "PyInstaller", "--log-level=WARN", *directories, recipe], check=True)
    output.mkdir(exist_ok=True)
    if sys.platform == "win32":
        made = [_inno_setup(frozen / "parlour", output)]
    elif sys.platform == "darwin":
        made = [_disk_image(frozen / "Parlour.app", output)]
    else:
        linux_packages.strip_python(frozen / "parlour")
        made = [linux_packages.deb(frozen / "parlour", output, quick=options.quick)]
        made += [] if options.quick else [linux_packages.portable_archive(frozen / "parlour", output)]
    for path in made:
        print(f"{path}: {path.stat().st_size / 1e6:.1f} MB")


def _inno_setup(app: Path, output: Path) -> Path:
    compiler = shutil.which("iscc")
    if compiler is None:
        raise SystemExit("Inno Setup's iscc is not on the PATH. Install Inno Setup 6.3 or later.")
    name = f"Parlour-{identity.VERSION}-setup"
    values = {"App": app, "Id": identity.APP_ID, "Authors": identity.AUTHORS, "Version": identity.VERSION}
    defines = [f"/D{key}={value}" for key, value in values.items()]
    script = identity.HERE / "windows/parlour.iss"
    subprocess.run([compiler, "/Q", f"/O{output}", f"/F{name}", *defines, script], check=True)
    return output / f"{name}.exe"


def _disk_image(app: Path, output: Path) -> Path:
    image = output / f"Parlour-{identity.VERSION}-{platform.machine()}.dmg"
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(["ditto", app, Path(directory, app.name)], check=True)
        Path(directory, "Applications").symlink_to("/Applications")
        create = ["hdiutil", "create", "-ov", "-volname", "Parlour", "-format", "ULMO", "-srcfolder", directory, image]
        subprocess.run(create, check=True)
    return image


if __name__ == "__main__":
    main()
