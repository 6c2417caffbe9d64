"""`parlour import`: turns a Hugging Face checkpoint into a GGUF file."""

from argparse import Namespace
from pathlib import Path

from parlour.commands.progress_line import ProgressLine
from parlour.library.download import import_model


def run(options: Namespace) -> None:
    """Print the path of the file written."""
    with ProgressLine() as line:
        import_model(options.source, Path(options.output), options.quant, line)
    print(options.output)
