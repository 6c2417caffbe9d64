# The PyInstaller recipe for every system. installers.py runs it where the wheel is installed.

import sys
import tempfile
from pathlib import Path

from PyInstaller.depend.bindepend import get_imports

sys.path.insert(0, SPECPATH)
import contents
import icons
import identity
import notices
from parlour.licences import BUNDLED_DIRECTORY
from parlour.licences import list_with_requirements

scratch = Path(tempfile.mkdtemp(dir=workpath))
libraries = list_with_requirements("parlour")

analysis = Analysis(
    [str(identity.HERE / "entry.py")],
    hiddenimports=contents.modules(libraries),
    binaries=contents.plain_libraries(libraries),
    datas=contents.data_files(libraries),
    excludes=contents.unwanted_modules(libraries),
    module_collection_mode={"parlour_engine.survey": "pyz+py"},  # its file's date tells the survey cache of an upgrade
)

files = [entry for entry in analysis.binaries + analysis.datas if not contents.is_unused_qt(entry[0])]
scripts = analysis.scripts
if sys.platform == "linux":
    # This hook would load Qt for every command, and before the CPU has been checked. Qt finds its plugins without it.
    scripts = [script for script in scripts if script[0] != "pyi_rth_pyside6"]

    # Some builds of Python come with newer libraries than the system's, and the first of each name was taken.
    needs = (need for name, source, _ in files if "lib-dynload/" in name for need in get_imports(source))
    files = contents.with_pythons_own(files, needs)

    # Drop the libraries that only the unused plugins need. `get_imports` lists indirect needs too.
    def is_only_linked(name, source):
        return contents.is_from_system(source) or name.startswith("PySide6/Qt/lib/")

    binaries = [(name, source) for name, source, kind in files if kind in ("BINARY", "EXTENSION")]
    needed = {need for name, source in binaries if not is_only_linked(name, source) for need, _ in get_imports(source)}
    unneeded = {name for name, source in binaries if is_only_linked(name, source) and Path(name).name not in needed}
    unneeded -= {name for name, _ in binaries if name.startswith("libpython")}
    files = [entry for entry in files if entry[0] not in unneeded and not contents.is_left_to_linux(entry)]
    kept = {name for name, _, _ in files}
    files = [(name, source, kind) for name, source, kind in files if kind != "SYMLINK" or "/" in name or source in kept]

from_system = [source for _, source, kind in files if kind == "BINARY" and contents.is_from_system(source)]
notices.write(scratch / BUNDLED_DIRECTORY, libraries, from_system)
files += Tree(str(scratch / BUNDLED_DIRECTORY), prefix=BUNDLED_DIRECTORY)

archive = PYZ(analysis.pure)


def program(name, **options):
    return EXE(archive, scripts, exclude_binaries=True, name=name, upx=False, **options)


if sys.platform == "win32":
    icon = str(icons.draw(scratch / "parlour.ico", 256))
    programs = [program("parlour", icon=icon), program("parlour-window", icon=icon, console=False)]
else:
    programs = [program("parlour", console=sys.platform != "darwin")]
directory = COLLECT(*programs, files, name="parlour", upx=False)

if sys.platform == "darwin":
    BUNDLE(
        directory,
        name="Parlour.app",
        icon=str(icons.draw(scratch / "parlour.icns", 1024)),
        bundle_identifier=identity.APP_ID,
        version=identity.VERSION,
        info_plist={
            "NSMicrophoneUsageDescription": "Parlour listens while you dictate. The sound never leaves this computer.",
            "NSHighResolutionCapable": True,
        },
    )
