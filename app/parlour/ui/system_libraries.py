"""Diagnoses a failure to start Qt, and names the command that installs the missing libraries."""

import ctypes
import shutil
import sys

_DEBIAN_PACKAGES = {
    "libEGL.so.1": "libegl1",
    "libGL.so.1": "libgl1",
    "libX11-xcb.so.1": "libx11-xcb1",
    "libX11.so.6": "libx11-6",
    "libdbus-1.so.3": "libdbus-1-3",
    "libfontconfig.so.1": "libfontconfig1",
    "libglib-2.0.so.0": "libglib2.0-0",
    "libxcb-cursor.so.0": "libxcb-cursor0",
    "libxcb-icccm.so.4": "libxcb-icccm4",
    "libxcb-image.so.0": "libxcb-image0",
    "libxcb-keysyms.so.1": "libxcb-keysyms1",
    "libxcb-randr.so.0": "libxcb-randr0",
    "libxcb-render-util.so.0": "libxcb-render-util0",
    "libxcb-shape.so.0": "libxcb-shape0",
    "libxcb-shm.so.0": "libxcb-shm0",
    "libxcb-sync.so.1": "libxcb-sync1",
    "libxcb-util.so.1": "libxcb-util1",
    "libxcb-xfixes.so.0": "libxcb-xfixes0",
    "libxcb-xkb.so.1": "libxcb-xkb1",
    "libxkbcommon-x11.so.0": "libxkbcommon-x11-0",
    "libxkbcommon.so.0": "libxkbcommon0",
}


def format_startup_error(cause: str) -> str:
    """One message for a window that cannot open. `cause` is used unless a library is missing."""
    missing = [name for name in _DEBIAN_PACKAGES if not _can_load(name)] if sys.platform == "linux" else []
    if not missing:
        return f"The window cannot open: {cause}"
    if shutil.which("apt-get"):
        command = "sudo apt-get install " + " ".join(_DEBIAN_PACKAGES[name] for name in missing)
    elif shutil.which("dnf"):
        command = "sudo dnf install " + " ".join(f"'{name}()(64bit)'" for name in missing)
    else:
        return f"The window needs system libraries that are missing. Install the packages for: {', '.join(missing)}"
    return f"The window needs system libraries that are missing. Install them with:\n\n    {command}"


def _can_load(name: str) -> bool:
    try:
        ctypes.CDLL(name)
    except OSError:
        return False
    return True
