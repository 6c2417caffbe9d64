"""A virtual X screen, with a keyboard and pixels to look at."""

import os
import subprocess
import time
import tomllib
from contextlib import contextmanager
from pathlib import Path

import numpy as np

WIDTH, HEIGHT = 1280, 900
COLOURS = tomllib.loads((Path(__file__).parents[1] / "resources/themes/light.toml").read_text("utf-8"))


class Screen:
    def __init__(self, display: str, folder: Path) -> None:
        self.environment = {"DISPLAY": display, "QT_QPA_PLATFORM": "xcb"}
        self._pixels = folder / "Xvfb_screen0"

    def xdotool(self, *arguments: str) -> None:
        subprocess.run(["xdotool", *arguments], env=os.environ | self.environment, check=True, timeout=120)

    def focus(self, title: str) -> None:
        """Wait for a window, and give it the keyboard, as a window manager would."""
        self.xdotool("search", "--sync", "--onlyvisible", "--name", f"^{title}$", "windowfocus", "--sync")

    def shows_window(self) -> bool:
        """Whether Parlour's sidebar has been painted."""
        return self.count(COLOURS["sidebar"]) > 10_000

    def count(self, colour: str) -> int:
        """How many pixels have a colour, given as #rrggbb."""
        pixels = np.frombuffer(self._pixels.read_bytes()[-4 * WIDTH * HEIGHT :], "<u4")
        return int(np.count_nonzero(pixels & 0xFFFFFF == int(colour[1:], 16)))


@contextmanager
def virtual_screen(folder: Path):
    command = ["Xvfb", "-displayfd", "1", "-noreset", "-screen", "0", f"{WIDTH}x{HEIGHT}x24", "-fbdir", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield Screen(f":{int(server.stdout.readline())}", folder)
        finally:
            server.terminate()


def wait_for(condition, what: str, seconds: float = 90, pause: float = 0.2):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"There is still no {what}."
        time.sleep(pause)
    return result
