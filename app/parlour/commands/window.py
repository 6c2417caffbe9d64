"""`parlour [MODEL]`: opens the window. No other command imports Qt."""

from argparse import Namespace

from parlour.chats.database import StoreError
from parlour.ui.system_libraries import format_startup_error
from parlour.utils.errors import CommandError


def run(options: Namespace) -> None:
    """Return when the window has closed."""
    try:
        from parlour.ui import application
    except ImportError as error:
        raise CommandError(format_startup_error(str(error))) from error
    try:
        application.run(options.model)
    except StoreError as error:
        raise CommandError(str(error)) from error
