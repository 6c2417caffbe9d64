"""Writes the files in constraints/, with the latest release of each library that pyproject.toml allows."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HEADER = "# Written by `make constraints`.\n"


def main() -> None:
    """Resolve each environment that the Makefile installs."""
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    project, extras = pyproject["project"], pyproject["project"]["optional-dependencies"]
    build_tools = [*pyproject["build-system"]["requires"], "cmake", "ninja"]
    write_constraints("parlour", [*build_tools, *project["dependencies"], *extras["test"], *extras["lint"]])
    write_constraints("import-linter", pyproject["dependency-groups"]["import-linter"])


def write_constraints(name: str, requirements: list[str]) -> None:
    """Pin `requirements` and all their dependencies in constraints/`name`.txt."""
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--dry-run", "--ignore-installed", "--report", "-"]
    report = json.loads(subprocess.check_output([*command, *requirements]))
    pins = [f"{entry['metadata']['name']}=={entry['metadata']['version']}\n" for entry in report["install"]]
    (ROOT / "constraints" / f"{name}.txt").write_text(HEADER + "".join(sorted(pins, key=str.lower)), "utf-8")


if __name__ == "__main__":
    main()
