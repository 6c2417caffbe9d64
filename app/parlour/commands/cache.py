"""`parlour cache`: shows or clears the disk cache."""

from argparse import Namespace

from parlour.settings import get_kv_cache_directory, load_settings
from parlour.utils.formatting import format_size
from parlour_engine import DiskCache


def run(options: Namespace) -> None:
    """Print the cache's size and directory, after clearing it if asked."""
    directory, settings = get_kv_cache_directory(), load_settings()
    with DiskCache(directory, settings.cache_limit_bytes) as cache:
        if options.clear:
            cache.clear()
        size_bytes = cache.size_bytes
    print(f"{format_size(size_bytes)} in {directory}{'' if settings.disk_cache else ' (turned off)'}")
