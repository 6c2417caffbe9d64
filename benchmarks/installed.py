"""The app from the installer against the development install: size, time to a window, and tokens a second.

python -m benchmarks.installed MODEL.gguf [--program PATH] [--packages FOLDER]. It needs Xvfb.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.tables import print_table, rate
from tests.screen import Screen, virtual_screen, wait_for

_ROUNDS = 5


def main() -> None:
    """The two take turns, so that a drift in the machine's speed falls on both."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--program", type=Path, default="build/app/unpacked/usr/bin/parlour")
    parser.add_argument("--packages", type=Path, default="dist")
    options = parser.parse_args()
    app = options.program.resolve().parent
    sizes = {path.name: path.stat().st_size for path in sorted(options.packages.glob("parlour*"))}
    sizes["unpacked"] = sum(path.lstat().st_size for path in app.rglob("*") if not path.is_dir())
    print_table("Size", ["file", "MB"], ([name, f"{size / 1e6:.1f}"] for name, size in sizes.items()))

    commands = {"development": [sys.executable, "-m", "parlour"], "installed": [str(options.program)]}
    results: dict[str, list[tuple[float, ...]]] = {name: [] for name in commands}
    with tempfile.TemporaryDirectory() as folder, virtual_screen(Path(folder)) as screen:
        os.environ.update(screen.environment, PARLOUR_HOME=folder)
        for _ in range(_ROUNDS):
            for name, command in commands.items():
                results[name].append((_seconds_to_window(command, screen), *_speeds(command, options.model)))
    medians = {
        name: [statistics.median(column) for column in zip(*rows, strict=True)] for name, rows in results.items()
    }
    rows = [[name, f"{seconds:.2f}", *map(rate, speeds)] for name, (seconds, *speeds) in medians.items()]
    rows.append(["ratio", *(f"{ours / theirs:.3f}" for theirs, ours in zip(*medians.values(), strict=True))])
    headings = ["install", "seconds to a window", "prompt tokens/s", "decode tokens/s"]
    print_table(f"{options.model.stem}, medians of {_ROUNDS}", headings, rows)


def _seconds_to_window(command: list[str], screen: Screen) -> float:
    """From the launch until the sidebar has been painted."""
    wait_for(lambda: not screen.shows_window(), "empty screen")
    start = time.perf_counter()
    with subprocess.Popen(command) as process:
        try:
            wait_for(screen.shows_window, "window", pause=0.02)
            return time.perf_counter() - start
        finally:
            process.kill()


def _speeds(command: list[str], model: Path) -> tuple[float, float]:
    speed = json.loads(subprocess.check_output([*command, "bench", "-m", model, "--json"]))
    return speed["prompt_tokens_per_second"], speed["decode_tokens_per_second"]


if __name__ == "__main__":
    main()
