"""Builds this system's installers into dist/. It needs only Python 3.15, and a compiler unless it is given a wheel."""

import argparse
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import libpython

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "build" / "app"
TOOLS = ("pyinstaller>=6.22.3,<7", "pytest>=9.2", "spdx==2.5.1")  # the last has the standard licences' texts


def main() -> None:
    """Install the wheel in an environment of its own, and build from there, so that the checkout plays no part."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheel", type=Path, help="a ready wheel (default: build one)")
    parser.add_argument("--reuse-environment", action="store_true", help="keep the libraries of the last build")
    parser.add_argument("--quick", action="store_true", help="on Linux, make only the .deb, and compress it less")
    options = parser.parse_args()
    if options.wheel and not options.wheel.is_file():
        parser.error(f"there is no file {options.wheel}")

    libpython.check()
    os.environ.pop("PYTHONPATH", None)
    environment = WORK / "environment"
    python = environment / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    if not (options.reuse_environment and python.exists()):
        venv.create(environment, clear=True, symlinks=sys.platform != "win32", with_pip=True)
    wheel = options.wheel or _build_wheel(python)
    install = (python, "-m", "pip", "install", "--quiet", "--no-compile")
    _run(*install, "--force-reinstall", "--no-deps", wheel)
    _run(*install, wheel, *TOOLS)
    quick = ["--quick"] if options.quick else []
    _run(python, ROOT / "packaging/installers.py", WORK, ROOT / "dist", *quick)


def _build_wheel(python: Path) -> Path:
    directory = WORK / "wheel"
    shutil.rmtree(directory, ignore_errors=True)
    _run(python, "-m", "pip", "wheel", "--quiet", "--no-deps", "-Cbuild-dir=build/app-native", "-w", directory, ROOT)
    return next(directory.glob("*.whl"))


def _run(*command: str | Path) -> None:
    if status := subprocess.run(command, check=False).returncode:
        raise SystemExit(status)


if __name__ == "__main__":
    main()
