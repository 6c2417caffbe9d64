"""Formats sizes, counts and durations for display."""

from parlour.utils.progress import Transfer


def format_size(size_bytes: int) -> str:
    """Such as "386 MB" or "1.8 GB", in the decimal units that model hubs use."""
    megabytes = size_bytes / 1e6
    if megabytes >= 999.5:
        return f"{megabytes / 1000:,.1f} GB"
    return f"{megabytes:.1f} MB" if 0 < megabytes < 10 else f"{megabytes:.0f} MB"


def format_count(count: int) -> str:
    """Such as "135M" or "1.7B"."""
    for unit, size in (("T", 10**12), ("B", 10**9), ("M", 10**6), ("K", 10**3)):
        if count >= size * 0.9995:
            return f"{count / size:.{1 if count < 9.95 * size else 0}f}".removesuffix(".0") + unit
    return str(count)


def format_context_length(tokens: int) -> str:
    """Such as "8K" for 8,192 and "128K" for 128,000, as the makers of models write them."""
    for unit, size in (("M", 1 << 20), ("K", 1000), ("K", 1 << 10)):
        if tokens and tokens % size == 0:
            return f"{tokens // size}{unit}"
    return f"{tokens:,}"


def format_speed(tokens_per_second: float) -> str:
    """Round an estimate to two significant digits: "7.5", "42" or "270"."""
    return f"{float(f'{tokens_per_second:.2g}'):,g}"


def format_duration(seconds: float) -> str:
    """Such as "40 s", "12 min" or "1 h 5 min"."""
    if seconds < 59.5:
        return f"{max(seconds, 1):.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def format_transfer(transfer: Transfer) -> str:
    """Such as "1.2 GB of 2.7 GB · 31 MB/s · 48 s left"."""
    parts = [
        format_size(transfer.done_bytes) + (f" of {format_size(transfer.total_bytes)}" if transfer.total_bytes else "")
    ]
    if transfer.seconds_left is not None:
        parts += [
            f"{format_size(round(transfer.bytes_per_second))}/s",
            f"{format_duration(transfer.seconds_left)} left",
        ]
    return " · ".join(parts)


def format_quantity(count: int, noun: str) -> str:
    """Such as "1 file" or "1,200 files"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
