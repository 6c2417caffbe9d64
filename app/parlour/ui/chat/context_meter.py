"""Shows how full the model's context is."""

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen

from parlour.chats.records import Message
from parlour.ui import theme
from parlour.ui.overrides import qt_override
from parlour.ui.widgets.controls import Label

_RING_DIAMETER = 13
_FULL_CIRCLE = 360 * 16


class ContextMeter(Label):
    """A ring and two token counts. It is hidden until a request has started in the chat."""

    def __init__(self) -> None:
        super().__init__(variant="caption")
        self._fraction = 0.0
        self.setContentsMargins(_RING_DIAMETER + 9, 0, 0, 0)
        self.hide()

    def show_usage(self, reply: Message | None) -> None:
        """Show the context as it was at the end of this reply."""
        used, length = (reply.context_used, reply.context_length) if reply else (None, None)
        self.setVisible(bool(used and length))
        if used and length:
            self._fraction = min(max(used / length, 0), 1)
            self.setText(f"{used:,} / {length:,}")
            self.setAccessibleName(f"Context: {used:,} of {length:,} tokens used")
            self.setToolTip(f"{self.accessibleName()}.\nWhen it fills, the model stops seeing the oldest messages.")

    @qt_override
    def paintEvent(self, event: QPaintEvent) -> None:
        """Add the ring."""
        super().paintEvent(event)
        colours, ring = (
            theme.get_colours(),
            QRectF(2, (self.height() - _RING_DIAMETER) / 2, _RING_DIAMETER, _RING_DIAMETER),
        )
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for colour, fraction in ((colours.border, 1), (colours.accent, self._fraction)):
                painter.setPen(QPen(QColor(colour), 2.2, c=Qt.PenCapStyle.RoundCap))
                painter.drawArc(ring, _FULL_CIRCLE // 4, -max(round(fraction * _FULL_CIRCLE), 16))
