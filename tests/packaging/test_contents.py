"""What the recipe takes from a wheel, and what it leaves."""

from importlib.metadata import PathDistribution
from pathlib import Path

import pytest

import contents

FILES = """
    oak/__init__.py oak/__main__.py oak/lazy/leaf.py oak/_cuda.cpython-311-x86_64-linux-gnu.so oak/_fast.abi3.so
    oak/_win.cp312-win_amd64.pyd oak/libpdf.so oak.libs/libz-1a.so.1.2 oak/fonts/maths.ttf oak/_fast.pyi oak/tests/a.py
    oak/tests/big.bin oak-1.dist-info/METADATA oak-1.dist-info/direct_url.json
""".split()  # noqa: SIM905


@pytest.fixture
def wheel(tmp_path):
    for name in FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("Name: oak\n")
    (tmp_path / "oak-1.dist-info/RECORD").write_text("".join(f"{name},,\n" for name in FILES))
    return [PathDistribution(tmp_path / "oak-1.dist-info")]


def placed(files):
    return sorted(Path(directory, Path(source).name).as_posix() for source, directory in files)


def test_every_module_that_was_built_is_taken(wheel):
    assert contents.modules(wheel) == ["oak", "oak._cuda", "oak._fast", "oak._win", "oak.lazy.leaf"]


def test_data_and_plain_libraries_keep_their_places(wheel):
    assert placed(contents.data_files(wheel)) == ["oak-1.dist-info/METADATA", "oak/fonts/maths.ttf"]
    assert placed(contents.plain_libraries(wheel)) == ["oak.libs/libz-1a.so.1.2", "oak/libpdf.so"]


@pytest.mark.parametrize(
    ("name", "is_unused"),
    [
        ("PySide6/Qt/plugins/platforms/libqwayland.so", False),
        ("PySide6/plugins/platforms/qwindows.dll", False),
        ("PySide6/Qt/plugins/platforminputcontexts/libibusplatforminputcontextplugin.so", False),
        ("PySide6/Qt/plugins/platforms/libqvnc.so", True),
        ("PySide6/Qt/translations/qt_de.qm", True),
        ("oak/plugins/acorn.so", False),
    ],
)
def test_only_unused_parts_of_qt_are_left_out(name, is_unused):
    assert contents.is_unused_qt(name) == is_unused


def test_drivers_and_tls_come_from_the_running_system():
    names = ("libGL.so.1", "libstdc++.so.6", "libssl.so.3", "libpython3.11.so.1.0", "libxcb-cursor.so.0")
    left = [name for name in names if contents.is_left_to_linux((name, f"/usr/lib/{name}", "BINARY"))]
    assert left == ["libGL.so.1", "libstdc++.so.6", "libssl.so.3"]


def test_a_library_that_came_with_python_is_bundled_in_place_of_the_systems():
    entries = [(name, f"/usr/lib/{name}", "BINARY") for name in ("libssl.so.3", "libz.so.1", "libGL.so.1")]
    needs = [("libssl.so.3", "/opt/conda/lib/libssl.so.3"), ("libz.so.1", "/lib/libz.so.1"), ("libtk.so", None)]
    bundled = [entry for entry in contents.with_pythons_own(entries, needs) if not contents.is_left_to_linux(entry)]
    assert bundled == [("libssl.so.3", "/opt/conda/lib/libssl.so.3", "BINARY")]
