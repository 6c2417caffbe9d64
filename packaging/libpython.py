"""Fails with the reason if this Python lacks the shared library that PyInstaller puts in an app."""

import ctypes.util
import sys
import sysconfig
from pathlib import Path


def check() -> None:
    """Some builds for Linux link it into the program, and leave the library to another package."""
    name = f"python{sysconfig.get_config_var('LDVERSION')}"
    directories = (sysconfig.get_config_var("LIBDIR"), Path(sys.base_prefix, "lib"))
    if sys.platform != "linux" or any(any(Path(directory).glob(f"lib{name}.so*")) for directory in directories):
        return
    if not ctypes.util.find_library(name):
        raise SystemExit(
            f"An installer needs lib{name}.so, which {sys.executable} lacks. "
            "Install its libpython package, or use a Python that was built with --enable-shared."
        )


if __name__ == "__main__":
    check()
