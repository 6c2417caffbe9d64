"""The first code that the installed app runs."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from collections.abc import MutableMapping
from pathlib import Path

from parlour import cli
from parlour.bundle import portable, processor

_MESSAGE_PROGRAMS = (("zenity", "--error", "--text"), ("kdialog", "--error"), ("xmessage", "-center"))


def main() -> int:
    """Run the `parlour` command, and return its exit status."""
    if sys.platform == "linux":
        restore_environment(os.environ)
    multiprocessing.freeze_support()  # a document reader's process never returns from this
    if missing := processor.find_missing_features():
        _show_fatal_error(processor.format_unsupported_cpu(missing))
        return 1
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # the window's program on Windows has no console
            setattr(sys, name, Path(os.devnull).open("w", encoding="utf-8"))  # noqa: SIM115
    portable.use_portable_directory(Path(sys.executable))
    return cli.main()


def restore_environment(environment: MutableMapping[str, str]) -> None:
    """Keep the bundled libraries from the programs that Parlour starts, such as a browser, which they could crash."""
    environment.pop("LD_LIBRARY_PATH", None)
    if original := environment.pop("LD_LIBRARY_PATH_ORIG", None):
        environment["LD_LIBRARY_PATH"] = original
    # Parlour's own child processes then have to set their paths up again.
    environment["PYINSTALLER_RESET_ENVIRONMENT"] = "1"


def _show_fatal_error(message: str) -> None:
    """After a click on an icon there is no terminal to read, and Qt cannot run."""
    print(message, file=sys.stderr)
    if len(sys.argv) == 1 and not sys.stderr.isatty():
        for command in _MESSAGE_PROGRAMS:
            if shutil.which(command[0]):
                subprocess.run([*command, message], check=False)
                return
