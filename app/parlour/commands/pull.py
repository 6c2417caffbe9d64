"""`parlour pull`: downloads a model into the library."""

from argparse import Namespace

from parlour.commands.progress_line import ProgressLine
from parlour.library.download import pull


def run(options: Namespace) -> None:
    """Print the path of the model's file."""
    with ProgressLine() as line:
        path = pull(options.name, line)
    print(path)
