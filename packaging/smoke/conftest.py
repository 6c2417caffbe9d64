"""Fixtures for trying an installed Parlour from outside, through its commands and its window."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

TIMEOUT_SECONDS = 600
SOURCES = {
    "chat": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "embedding": "sentence-transformers/all-MiniLM-L6-v2",
    "speech": "openai/whisper-tiny",
}


def pytest_addoption(parser):
    parser.addoption("--program", required=True, help="the installed `parlour` command")
    parser.addoption("--models", default="build/app/models", help="keeps the models from one run to the next")


class Parlour:
    """The program, with a home of its own and nothing of this Python's."""

    def __init__(self, program, home):
        self.program, self.home = Path(program).absolute(), home
        self.command = [self.program]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "QT_"))}
        self.environment = inherited | {"PARLOUR_HOME": str(home)}

    def run(self, *arguments):
        return subprocess.run(
            [*self.command, *arguments],
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=TIMEOUT_SECONDS,
        )

    def output(self, *arguments):
        result = self.run(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    @contextmanager
    def running(self, *arguments):
        command = [*self.command, *arguments]
        with subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.terminate()


@pytest.fixture
def parlour(pytestconfig, tmp_path):
    return Parlour(pytestconfig.getoption("program"), tmp_path / "home")


@pytest.fixture
def model(pytestconfig, parlour):
    """Gives a real model, which the program itself downloads and converts."""

    def fetch(purpose):
        path = Path(pytestconfig.getoption("models"), f"{purpose}.gguf").absolute()
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            parlour.output("import", SOURCES[purpose], "-o", path)
        return path

    return fetch
