"""The app on emulated older CPUs. It is slow, so it runs only when it is named."""

import pytest

from tests.random_model import write_model
from tests.screen import virtual_screen, wait_for


def emulate(parlour, cpu):
    # PyInstaller's launcher sets the library path and executes itself again, which would leave the emulator.
    # These are the values with which it starts the second time.
    program = parlour.program.resolve()
    settings = (
        f"LD_LIBRARY_PATH={program.parent / '_internal'}",
        f"_PYI_ARCHIVE_FILE={program}",
        "_PYI_PARENT_PROCESS_LEVEL=-1",
    )
    parlour.command = ["qemu-x86_64", "-cpu", cpu, *(part for each in settings for part in ("-E", each)), program]


@pytest.mark.parametrize(("cpu", "kernels"), [("Nehalem", "portable"), ("IvyBridge", "portable"), ("Haswell", "avx2")])
def test_it_picks_and_names_kernels_that_run(parlour, tmp_path, cpu, kernels):
    emulate(parlour, cpu)
    assert f", {kernels}, " in parlour.output("bench", "-m", write_model(tmp_path / "tiny.gguf"), "-p8", "-n2")


def test_the_window_opens_on_the_oldest(parlour, tmp_path):
    emulate(parlour, "Nehalem")
    with virtual_screen(tmp_path) as screen:
        parlour.environment |= screen.environment
        with parlour.running():
            wait_for(screen.shows_window, "window", seconds=300)


@pytest.mark.parametrize(("cpu", "lacking"), [("Penryn", "SSE4.2, POPCNT."), ("qemu64", "SSSE3, SSE4.1, SSE4.2")])
def test_below_that_a_message_names_what_is_lacking(parlour, cpu, lacking):
    emulate(parlour, cpu)
    result = parlour.run("models")
    assert result.returncode == 1
    assert f"lacks {lacking}" in result.stderr
