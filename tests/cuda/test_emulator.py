import ctypes

import pytest

from tests.kernel_runner import load_emulator

COMPLAINTS = [
    "",
    "an access to global memory before wait_for_prior_grid",
    "an access outside any allocation",
    "a misaligned access",
    "an access to the host's memory",
    "an access past the end of shared memory",
    "a race on shared memory",
    "a barrier, shuffle or product that only some lanes of a warp reach",
    "a barrier that only some warps reach",
    "a launch past the limits",
    "a race on global memory",
    "a race on global memory",
    "an access to global memory before wait_for_prior_grid",
]


@pytest.mark.parametrize(("kind", "complaint"), [*enumerate(COMPLAINTS)])
def test_the_emulator_notices_what_a_gpu_would_punish(card, kind, complaint):
    misuse = ctypes.CDLL(load_emulator().__file__).emulator_misuse
    misuse.restype = ctypes.c_char_p

    assert misuse(kind).decode() == complaint
