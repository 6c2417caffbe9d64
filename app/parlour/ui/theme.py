"""Colours, style sheet and icons, in light or dark, and the size of the text."""

import tomllib
from dataclasses import asdict, dataclass
from functools import cache
from importlib.resources import files
from itertools import product
from string import Template

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QFont, QGuiApplication, QIcon, QPainter, QPalette, QPixmap
from PySide6.QtSvg import QSvgRenderer
from PySide6.QtWidgets import QApplication

COLUMN_WIDTH = 720
"""The widest that the reading column gets, in pixels, before zooming."""
ZOOMS = (80, 90, 100, 110, 125, 150, 175, 200)

_RESOURCES = files("parlour") / "resources"
_POINT_SIZE = 10.5
_READING_SCALE = 1.05
_CAPTION_POINT_SIZE = 9
_PIXEL_RATIOS = (1, 2, 3)
_OPACITIES = {QIcon.Mode.Normal: 1.0, QIcon.Mode.Disabled: 0.45}
_SCHEMES = {"light": Qt.ColorScheme.Light, "dark": Qt.ColorScheme.Dark}


@dataclass(frozen=True)
class Colours:
    """One theme's colours, as `#rrggbb`."""

    page: str
    sidebar: str
    field: str
    raised: str
    selected: str
    border: str
    text: str
    muted: str
    accent: str
    on_accent: str
    danger: str
    danger_surface: str
    faint: str
    accent_surface: str
    code_surface: str
    code_keyword: str
    code_string: str
    code_number: str
    code_name: str
    code_comment: str


@dataclass
class _ThemeState:
    theme: str = "system"
    scheme: str = ""
    zoom: int = 100


_state = _ThemeState()


def install_theme(application: QApplication, theme_name: str = "system", zoom: int = 100) -> None:
    """Style the application now, and again whenever the system changes between light and dark."""
    application.setStyle("Fusion")
    font = application.font()
    font.setPointSizeF(max(font.pointSizeF(), _POINT_SIZE))
    application.setFont(font)
    application.styleHints().colorSchemeChanged.connect(lambda: set_theme(_state.theme, _state.zoom))
    set_theme(theme_name, zoom)


def set_theme(theme_name: str, zoom: int) -> None:
    """Set the theme to `light`, `dark` or else the system's, and the text zoom in per cent."""
    application = QApplication.instance()
    assert isinstance(application, QApplication)
    hints, zoom = application.styleHints(), min(max(zoom, ZOOMS[0]), ZOOMS[-1])
    before = _state.scheme, _state.zoom
    if theme_name != _state.theme:
        _state.theme = theme_name
        # Where the platform can, this brings title bars and native dialogs into line.
        hints.setColorScheme(_SCHEMES.get(theme_name, Qt.ColorScheme.Unknown))
    scheme, _state.zoom = _SCHEMES.get(theme_name, hints.colorScheme()), zoom
    if (_get_scheme_name(scheme), zoom) != before:
        apply_scheme(application, scheme)


def apply_scheme(application: QApplication, scheme: Qt.ColorScheme) -> None:
    """Apply `scheme`. Widgets that paint with `get_colours` receive a StyleChange event."""
    _state.scheme = _get_scheme_name(scheme)
    theme = get_colours()
    palette = QPalette(QColor(theme.field), QColor(theme.page))
    role = QPalette.ColorRole
    for colour, roles in (
        (theme.field, [role.Base]),
        (theme.text, [role.Text, role.WindowText, role.ButtonText]),
        (theme.muted, [role.PlaceholderText]),
        (theme.accent, [role.Highlight, role.Accent, role.Link]),
        (theme.on_accent, [role.HighlightedText]),
    ):
        for each in roles:
            palette.setColor(each, QColor(colour))
    application.setPalette(palette)
    # The general sheet comes first, so that the others can override it.
    sheets = [file for file in (_RESOURCES / "themes").iterdir() if file.name.endswith(".qss")]
    sheets.sort(key=lambda file: (file.name != "widgets.qss", file.name))
    sheet = Template("\n".join(file.read_text(encoding="utf-8") for file in sheets))
    application.setStyleSheet(sheet.substitute(asdict(theme)))


def get_colours() -> Colours:
    """The colours in use."""
    return _read_colours(_state.scheme)


def apply_zoom(pixels: int) -> int:
    """Scale `pixels` by the text zoom."""
    return pixels * _state.zoom // 100


def get_message_font() -> QFont:
    """Return the font of messages and of the composer."""
    font = QGuiApplication.font()
    font.setPointSizeF(font.pointSizeF() * _READING_SCALE * _state.zoom / 100)
    return font


def get_caption_font() -> QFont:
    """Return the font of captions."""
    font = QGuiApplication.font()
    font.setPointSizeF(_CAPTION_POINT_SIZE)
    return font


@cache
def get_icon(name: str, colour: str = "", size: int = 16) -> QIcon:
    """An icon from the resources, drawn in one colour."""
    source = (_RESOURCES / "icons" / f"{name}.svg").read_text(encoding="utf-8")
    renderer = QSvgRenderer(source.replace("currentColor", colour).encode())
    result = QIcon()
    for ratio, (mode, opacity) in product(_PIXEL_RATIOS, _OPACITIES.items()):
        pixmap = QPixmap(size * ratio, size * ratio)
        pixmap.fill(Qt.GlobalColor.transparent)
        with QPainter(pixmap) as painter:
            painter.setOpacity(opacity)
            renderer.render(painter)
        result.addPixmap(pixmap, mode)
    return result


def _get_scheme_name(scheme: Qt.ColorScheme) -> str:
    return "dark" if scheme == Qt.ColorScheme.Dark else "light"


@cache
def _read_colours(scheme: str) -> Colours:
    return Colours(**tomllib.loads((_RESOURCES / "themes" / f"{scheme}.toml").read_text(encoding="utf-8")))
