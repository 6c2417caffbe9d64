"""Detects a CPU that is too old for the bundled NumPy and Qt, before either can crash on it."""

import ctypes
import platform
import sys

# x86-64-v2, by its bits in register ECX of CPUID leaf 1.
_FEATURE_BITS = {"SSE3": 0, "SSSE3": 9, "CMPXCHG16B": 13, "SSE4.1": 19, "SSE4.2": 20, "POPCNT": 23}


def find_missing_features() -> list[str]:
    """Return the required features that this CPU lacks. Only x86-64 Linux is checked."""
    if sys.platform != "linux" or platform.machine() != "x86_64":
        return []
    # From glibc's <sys/platform/x86.h>. Under an emulator, /proc/cpuinfo describes the host.
    leaf = ctypes.CDLL(None)["__x86_get_cpuid_feature_leaf"]
    leaf.restype = ctypes.POINTER(ctypes.c_uint32 * 4)
    _, _, ecx, _ = leaf(0).contents
    return decode_missing_features(ecx)


def decode_missing_features(ecx: int) -> list[str]:
    """Return the required features whose bits are clear in `ecx`."""
    return [name for name, bit in _FEATURE_BITS.items() if not ecx >> bit & 1]


def format_unsupported_cpu(missing: list[str]) -> str:
    """Return the error message for a CPU without the features `missing`."""
    return (
        f"Parlour cannot run on this processor, which lacks {', '.join(missing)}.\n"
        "It needs x86-64-v2, as in Intel's Nehalem (2008), AMD's Bulldozer (2011) and later.\n"
        "In a virtual machine, set the CPU type to the host's."
    )
