"""Draws the one icon source in each system's format."""

from importlib.resources import files
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QImage, QPainter
from PySide6.QtSvg import QSvgRenderer


def source() -> bytes:
    """The SVG that the window shows too."""
    return (files("parlour") / "resources/icons/parlour.svg").read_bytes()


def draw(path: Path, side: int) -> Path:
    """Write a PNG, ICO or ICNS file, by the path's suffix."""
    image = QImage(side, side, QImage.Format.Format_ARGB32)
    image.fill(Qt.GlobalColor.transparent)
    with QPainter(image) as painter:
        QSvgRenderer(source()).render(painter)
    path.parent.mkdir(parents=True, exist_ok=True)
    if not image.save(str(path)):
        raise SystemExit(f"Qt cannot write {path}.")
    return path
