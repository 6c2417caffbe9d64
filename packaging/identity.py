"""What every installer says of the app. The version and the summary come from the installed wheel."""

from importlib.metadata import metadata
from pathlib import Path

HERE = Path(__file__).resolve().parent
APP_ID = "local.parlour.Parlour"
"""In the reverse-domain form that AppStream and macOS ask for. `local` is a name that nobody can own."""
AUTHORS = "The Parlour authors"
VERSION: str = metadata("parlour")["Version"]
SUMMARY: str = metadata("parlour")["Summary"]
