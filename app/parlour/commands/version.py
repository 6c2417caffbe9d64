"""`parlour --version`."""

from argparse import Namespace
from importlib.metadata import version


def run(options: Namespace) -> None:
    """Print the installed version."""
    print(f"parlour {version('parlour')}")
