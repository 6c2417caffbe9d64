"""Chooses what goes in the app, from the records of the installed wheel and of all that it requires."""

import re
from collections.abc import Iterable, Iterator
from importlib.metadata import Distribution, packages_distributions
from pathlib import Path, PurePath

Entry = tuple[str, str, str]
"""As PyInstaller lists a file: its name in the app, its source and its kind."""

# These are large, and PyInstaller's hooks know what they need. Of any other library, everything is taken.
_LEFT_TO_HOOKS = re.compile("numpy|pyside6.*|shiboken6", re.IGNORECASE)
_UNUSED_DIRECTORIES = {"..", "__pycache__", "__pyinstaller", "bin", "test", "testing", "tests"}
_MODULE = re.compile(r"([\w/]+?)(/__init__)?(\.py|\.(abi3|cp[\w-]+)\.(so|pyd)|\.pyd)")
_NOT_DATA = {".a", ".c", ".cpp", ".dll", ".dylib", ".h", ".hpp", ".i", ".pxd", ".pxi", ".pyc", ".pyi", ".pyx", ".so"}
_UNUSED_STANDARD_MODULES = ("_curses", "_dbm", "_gdbm", "curses", "readline", "tkinter")

_QT_PLUGINS = re.compile(
    r"platforms/(lib)?q(cocoa|offscreen|wayland[\w-]*|windows|xcb)\."
    r"|platforminputcontexts/lib(compose|ibus)"
    r"|imageformats/(lib)?q(ico|svg)\."
    r"|(iconengines|platformthemes|styles|wayland-decoration-client)/"
    r"|wayland-shell-integration/libxdg-shell"
)
# Distributions differ in whether they have these, or in what they call them. Other system libraries are not bundled.
_BUNDLED_FROM_LINUX = re.compile(r"lib(python3|bz2|sqlite3|xcb-(cursor|icccm|image|keysyms|render-util|util))\b")
_SYSTEM_DIRECTORIES = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/")


def modules(libraries: Iterable[Distribution]) -> list[str]:
    """Every module, since many are imported by name at run time, where no analysis can follow."""
    matches = (_MODULE.fullmatch(file.as_posix()) for file, _ in _files(libraries))
    return sorted({match[1].replace("/", ".") for match in matches if match and not match[1].endswith("__main__")})


def data_files(libraries: Iterable[Distribution]) -> list[tuple[str, str]]:
    """Each file's source, and its directory in the app. The metadata is among them, for versions and entry points."""
    return [
        (str(source), str(file.parent))
        for file, source in _files(libraries)
        if not (_MODULE.fullmatch(file.as_posix()) or file.suffix == ".py" or _NOT_DATA & set(file.suffixes))
        and file.name != "direct_url.json"  # it holds a path on the building machine
    ]


def plain_libraries(libraries: Iterable[Distribution]) -> list[tuple[str, str]]:
    """The same for shared libraries that are not modules, which ctypes or cffi may open."""
    return [
        (str(source), str(file.parent))
        for file, source in _files(libraries)
        if {".so", ".dll", ".dylib"} & set(file.suffixes) and not _MODULE.fullmatch(file.as_posix())
    ]


def unwanted_modules(libraries: Iterable[Distribution]) -> list[str]:
    """The build's own tools, which a library might import if it found them, and what no command uses."""
    names = {library.name for library in libraries}
    strangers = [module for module, owners in packages_distributions().items() if names.isdisjoint(owners)]
    return [*filter(str.isidentifier, strangers), *_UNUSED_STANDARD_MODULES]


def is_unused_qt(name: str) -> bool:
    """Whether a file is a translation, or a plugin that a desktop chat has no use for."""
    _, in_plugins, plugin = PurePath(name).as_posix().partition("/plugins/")
    if not name.startswith("PySide6"):
        return False
    return not _QT_PLUGINS.match(plugin) if in_plugins else "translations" in PurePath(name).parts


def is_left_to_linux(entry: Entry) -> bool:
    """Whether a library must be the running system's own, to match its drivers and to get its security updates."""
    name, source, kind = entry
    return kind == "BINARY" and is_from_system(source) and not _BUNDLED_FROM_LINUX.match(name)


def with_pythons_own(entries: Iterable[Entry], needs: Iterable[tuple[str, str | None]]) -> list[Entry]:
    """`needs` are the name and path of each library that Python's modules link. Those replace the system's."""
    own = {name: path for name, path in needs if path and not is_from_system(path)}
    return [(name, own.get(name, source), kind) for name, source, kind in entries]


def is_from_system(source: str) -> bool:
    """Whether a file of the building machine belongs to Linux, and not to a Python package."""
    return source.startswith(_SYSTEM_DIRECTORIES) and "-packages/" not in source


def _files(libraries: Iterable[Distribution]) -> Iterator[tuple[PurePath, Path]]:
    for library in libraries:
        if not _LEFT_TO_HOOKS.fullmatch(library.name):
            for file in library.files or []:
                if _UNUSED_DIRECTORIES.isdisjoint(file.parts[:-1]):
                    yield file, Path(file.locate())
