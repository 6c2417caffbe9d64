"""Typesets LaTeX as images, on a thread of its own: one formula can take longer than a frame."""

import math
import threading
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate

from PySide6.QtCore import QCoreApplication, QObject, QRectF, Qt, Signal
from PySide6.QtGui import QImage, QPainter
from PySide6.QtSvg import QSvgRenderer
lazy from ziamath.config import config
lazy from ziamath.zmath import Latex

from parlour.ui.tasks import create_dispatcher
from parlour.utils.tasks import SerialWorker

_MAX_CACHED_IMAGES = 1000
_MAX_NESTING = 12
_MAX_PIXELS = 3000


@dataclass(frozen=True)
class Formula:
    """What to typeset, and how. Lengths are in logical pixels."""

    latex: str
    is_displayed: bool
    colour: str
    size: float
    axis: float
    """How far above the baseline Qt puts the middle of an image."""
    pixel_ratio: float


class FormulaRenderer(QObject):
    """Caches the latest formulas. `ready` is emitted when no formula is pending."""

    ready = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._images: dict[Formula, QImage] = {}
        self._pending: set[Formula] = set()
        self._dispatch = create_dispatcher(self)
        self._worker = SerialWorker("formulas")
        self._is_quitting = threading.Event()
        if application := QCoreApplication.instance():
            application.aboutToQuit.connect(self._is_quitting.set)

    def get_image(self, formula: Formula) -> QImage | None:
        """The formula, or a null image if it cannot be typeset, or None until `ready`."""
        if formula not in self._images and formula not in self._pending:
            if len(self._images) >= _MAX_CACHED_IMAGES and not self._pending:
                self._images = dict(list(self._images.items())[_MAX_CACHED_IMAGES // 2 :])
            self._pending.add(formula)
            self._worker.submit(self._render_in_background, formula)
        return self._images.get(formula)

    def _render_in_background(self, formula: Formula) -> None:
        if not self._is_quitting.is_set():
            self._dispatch(partial(self._on_rendered, formula, _render_formula(formula)))

    def _on_rendered(self, formula: Formula, image: QImage) -> None:
        self._images[formula] = image
        self._pending.remove(formula)
        if not self._pending:
            self.ready.emit()


@cache
def get_formula_renderer() -> FormulaRenderer:
    """The one that all messages share."""
    return FormulaRenderer()


def _render_formula(formula: Formula) -> QImage:
    if max(accumulate((letter == "{") - (letter == "}") for letter in formula.latex), default=0) > _MAX_NESTING:
        return QImage()
    try:
        config.svg2 = False  # Qt does not draw SVG 2's symbols
        drawing = Latex(formula.latex, size=formula.size, inline=not formula.is_displayed, color=formula.colour)
        renderer = QSvgRenderer(drawing.svg().encode())
    except Exception:  # the library has no one error for LaTeX that it cannot read
        return QImage()
    box = renderer.viewBoxF()  # its y is 0 on the baseline
    half_height = math.ceil(max(-box.top() - formula.axis, box.bottom() + formula.axis))
    if not (0 < box.width() < _MAX_PIXELS and 0 < half_height < _MAX_PIXELS / 2):
        return QImage()
    width, height = (math.ceil(length * formula.pixel_ratio) for length in (math.ceil(box.width()), 2 * half_height))
    image = QImage(width, height, QImage.Format.Format_ARGB32_Premultiplied)
    image.setDevicePixelRatio(formula.pixel_ratio)
    image.fill(Qt.GlobalColor.transparent)
    with QPainter(image) as painter:
        renderer.render(painter, QRectF(0, half_height + formula.axis + box.top(), box.width(), box.height()))
    return image
