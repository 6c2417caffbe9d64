"""Shows the microphone's level over the last second."""

from collections import deque

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from parlour.ui import theme
from parlour.ui.overrides import qt_override

_BAR_COUNT = 18
_BAR_WIDTH = 3
_PITCH = 5
_HEIGHT = 22


class LevelMeter(QWidget):
    """A row of bars that moves to the left."""

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Microphone level")
        self.setFixedSize(_BAR_COUNT * _PITCH, _HEIGHT)
        self.levels: deque[float] = deque(maxlen=_BAR_COUNT)
        self.clear()

    def clear(self) -> None:
        """Show silence."""
        self.levels.extend([0.0] * _BAR_COUNT)

    def add_level(self, level: float) -> None:
        """Append a level, from 0 to 1."""
        self.levels.append(level)
        self.update()

    @qt_override
    def paintEvent(self, event: QPaintEvent) -> None:
        """Draw the bars."""
        colours = theme.get_colours()
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(Qt.PenStyle.NoPen)
            for index, level in enumerate(self.levels):
                height = _BAR_WIDTH + level * (_HEIGHT - _BAR_WIDTH)
                painter.setBrush(QColor(colours.accent if level else colours.faint))
                bar = QRectF(index * _PITCH, (_HEIGHT - height) / 2, _BAR_WIDTH, height)
                painter.drawRoundedRect(bar, _BAR_WIDTH / 2, _BAR_WIDTH / 2)
