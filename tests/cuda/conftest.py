import ctypes
import gc

import pytest

from tests.kernel_runner import ON_REAL_GPU, load_emulator, use_test_gpu
from tests.random_model import Shape, write_model


class Card(ctypes.Structure):
    """As in tests/emulation/cuda/runtime.cpp."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            *("driver_version", "devices", "capability", "shared_bytes", "memory_bytes", "hidden_bytes"),
            *("refuses_pinning", "failing_waits", "chosen_device"),
            *("used_bytes", "launches", "replays", "bytes_to_host"),
        )
    )


@pytest.fixture(autouse=True)
def gpu():
    with use_test_gpu():
        yield


@pytest.fixture
def card():
    """The card that the emulator plays, to be changed at will."""
    if ON_REAL_GPU:
        pytest.skip("only the emulator can play another card")
    gc.collect()
    card = Card.in_dll(ctypes.CDLL(load_emulator().__file__), "emulated_card")
    settings = {name: getattr(card, name) for name, _ in Card._fields_[:9]}
    yield card
    for name, value in settings.items():
        setattr(card, name, value)


@pytest.fixture(scope="session")
def four_layers(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("four") / "four.gguf", Shape(layers=4))
