"""Runs seeded random cases: a fixed few, or as many as fit in PARLOUR_FUZZ_SECONDS of CPU time."""

import faulthandler
import math
import os
import random
import sys
import time

SECONDS = float(os.environ.get("PARLOUR_FUZZ_SECONDS", "0"))
FIRST_SEED = int(os.environ.get("PARLOUR_FUZZ_SEED", "0"))
HANG_SECONDS = 120

INTEGERS = [-(2**63), -1, 0, 1, 2, 3, 7, 8, 31, 32, 33, 64, 511, 512, 513, 1024, 2**16, 2**24, 2**31, 2**63 - 1]
NUMBERS = [0.0, -1.0, 1e-300, 1e-45, 1e-9, 0.5, 1.0, 1.0000001, 2.0, 1e9, 3e38, 1e308, math.inf, -math.inf, math.nan]


def fuzz(case, count):
    """Call `case(generator)` once for each seed, and return what it returned."""
    end = time.process_time() + SECONDS
    results = []
    while time.process_time() < end if SECONDS else len(results) < count:
        seed = FIRST_SEED + len(results)
        if SECONDS:  # a sanitizer's report or a hang ends the process, so the seed is shown first
            print(f"\rseed {seed} ", end="", file=sys.__stderr__)
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True, file=sys.__stderr__)
        try:
            results.append(case(random.Random(seed)))
        except BaseException as error:
            error.add_note(f"To start with this case, set PARLOUR_FUZZ_SEED={seed}.")
            raise
        finally:
            faulthandler.cancel_dump_traceback_later()
    return results


def mutate_bytes(generator, data, within=None):
    """The bytes with a few changed, or a stretch left out or repeated. `within` keeps that to their start."""
    data = bytearray(data)
    for _ in range(generator.choice([1, 1, 2, 8])):
        place = generator.randrange(min(within or len(data), len(data)) or 1)
        size = generator.choice([1, 1, 4, 8, 64])
        stretch = data[place : place + size]
        number = (generator.choice(INTEGERS) % 256**size).to_bytes(size, "little")
        data[place : place + size] = generator.choices(
            [generator.randbytes(size), number, b"\xff" * size, b"", stretch * 2], [4, 4, 2, 1, 1]
        )[0]
    return bytes(data[: generator.randrange(len(data) + 1)] if generator.random() < 0.05 else data)
