"""Shows progress on standard error."""

import shutil
import sys
from typing import Self

from parlour.utils.formatting import format_transfer
from parlour.utils.progress import Progress

_MIN_STAGE_WIDTH = 12


class ProgressLine:
    """On a terminal, one line that is rewritten and finally erased. Elsewhere, a line for each stage."""

    def __init__(self) -> None:
        self.is_terminal = sys.stderr.isatty()
        self._shown = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.clear()

    def __call__(self, progress: Progress) -> None:
        """Show the progress of a stage."""
        if self.is_terminal:
            percent = "" if progress.fraction is None else f" {progress.fraction:.0%}"
            amount = f" · {format_transfer(progress.transfer)}" if progress.transfer else ""
            width = shutil.get_terminal_size().columns - 1
            suffix = percent + amount if len(percent + amount) + _MIN_STAGE_WIDTH < width else percent
            self._rewrite(progress.stage[: width - len(suffix)] + suffix)
        elif progress.stage != self._shown:
            self._shown = progress.stage
            print(progress.stage, file=sys.stderr, flush=True)

    def clear(self) -> None:
        """Erase the line, before other output."""
        if self.is_terminal:
            self._rewrite("")

    def _rewrite(self, text: str) -> None:
        if text != self._shown:
            print(f"\r{text.ljust(len(self._shown))}\r", end="", file=sys.stderr, flush=True)
            self._shown = text
