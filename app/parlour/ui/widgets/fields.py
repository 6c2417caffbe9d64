"""Styled switches, combo boxes and spin boxes."""

from collections.abc import Mapping

from PySide6.QtCore import QPoint, QPointF, QRectF, QSignalBlocker, QSize, Qt, Signal
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen, QValidator, QWheelEvent
from PySide6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDoubleSpinBox,
    QFrame,
    QLayout,
    QPlainTextEdit,
    QScrollArea,
    QStyledItemDelegate,
    QWidget,
)

from parlour.ui import theme
from parlour.ui.overrides import qt_override

_NUMBER_WIDTH = 104


class Switch(QCheckBox):
    """On or off."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setFixedSize(QSize(42, 26))

    @qt_override
    def hitButton(self, point: QPoint) -> bool:
        """Accept a click anywhere in the widget."""
        return self.rect().contains(point)

    @qt_override
    def paintEvent(self, event: QPaintEvent) -> None:
        """Draw a track and a knob."""
        colours, track = theme.get_colours(), QRectF(self.rect()).adjusted(3, 3, -3, -3)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setOpacity(1 if self.isEnabled() else 0.4)
            if self.hasFocus():
                painter.setPen(QPen(QColor(colours.accent), 1))
                painter.drawRoundedRect(track.adjusted(-2.5, -2.5, 2.5, 2.5), 12.5, 12.5)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(QColor(colours.accent if self.isChecked() else colours.faint))
            painter.drawRoundedRect(track, 10, 10)
            painter.setBrush(QColor(colours.on_accent if self.isChecked() else colours.page))
            painter.drawEllipse(QPointF(track.right() - 10 if self.isChecked() else track.left() + 10, 13), 7.5, 7.5)


class ComboBox(QComboBox):
    """One of a few values. `selected` carries the value, and is emitted only for the user's choices."""

    selected = Signal(object)

    def __init__(self, name: str, choices: Mapping[str, object]) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.view().setAccessibleName(name)
        self.setProperty("variant", "field")
        self.setItemDelegate(QStyledItemDelegate(self))  # the default one ignores the style sheet
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.set_items(choices)
        self.activated.connect(lambda: self.selected.emit(self.currentData()))

    def set_items(self, choices: Mapping[str, object]) -> None:
        """Replace the list."""
        self.clear()
        for label, value in choices.items():
            self.addItem(label, value)

    def select_value(self, value: object) -> None:
        """Select a value."""
        self.setCurrentIndex(self.findData(value))

    @qt_override
    def wheelEvent(self, event: QWheelEvent) -> None:
        """Let the page scroll, without changing the value."""
        event.ignore()

    @qt_override
    def paintEvent(self, event: QPaintEvent) -> None:
        """Add the arrow."""
        super().paintEvent(event)
        with QPainter(self) as painter:
            theme.get_icon("expand", theme.get_colours().muted).paint(painter, self.width() - 24, 0, 16, self.height())


class SpinBox(QDoubleSpinBox):
    """A number in a range. With `unset`, an empty box means None and shows that text."""

    changed = Signal()
    """Emitted only for the user's edits."""

    def __init__(self, name: str, minimum: float, maximum: float, *, decimals: int = 0, unset: str = "") -> None:
        self._unset = unset
        self._minimum = minimum
        super().__init__()
        step = 1 if decimals == 0 else 0.05
        self.setAccessibleName(name)
        self.lineEdit().setAccessibleName(name)
        self.lineEdit().setPlaceholderText(unset)
        self.setProperty("variant", "field")
        self.setButtonSymbols(QDoubleSpinBox.ButtonSymbols.NoButtons)
        self.setAlignment(Qt.AlignmentFlag.AlignRight)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setFixedWidth(_NUMBER_WIDTH)
        self.setKeyboardTracking(False)
        self.setDecimals(decimals)
        self.setSingleStep(step)
        self.setRange(minimum - step * bool(unset), maximum)
        self.valueChanged.connect(self.changed)

    @property
    def number(self) -> float | None:
        """The value, which is an `int` if the box has no decimals."""
        if self.value() < self._minimum:
            return None
        return self.value() if self.decimals() else int(self.value())

    def set_number(self, number: float | None, *, unset: str | None = None) -> None:
        """Set the value, and optionally the placeholder."""
        if unset is not None:
            self.lineEdit().setPlaceholderText(unset)
        if number != self.number:
            with QSignalBlocker(self):
                self.setValue(self.minimum() if number is None else number)

    @qt_override
    def textFromValue(self, value: float) -> str:
        """None is an empty box."""
        return "" if value < self._minimum else super().textFromValue(value)

    @qt_override
    def valueFromText(self, text: str) -> float:
        """An empty box is None."""
        return super().valueFromText(text) if text.strip() else self.minimum()

    @qt_override
    def validate(self, text: str, position: int) -> tuple[QValidator.State, str, int]:
        """Accept an empty box."""
        if self._unset and not text.strip():
            return QValidator.State.Acceptable, text, position
        return super().validate(text, position)

    @qt_override
    def wheelEvent(self, event: QWheelEvent) -> None:
        """Let the page scroll, without changing the value."""
        event.ignore()


def get_raw_text(box: QPlainTextEdit) -> str:
    """A box's text as it was typed. `toPlainText` would replace no-break spaces."""
    return box.document().toRawText().replace("\N{PARAGRAPH SEPARATOR}", "\n")


def create_separator() -> QFrame:
    """A thin line between settings."""
    line = QFrame()
    line.setObjectName("rule")
    return line


def create_scroll_area(layout: QLayout) -> QScrollArea:
    """Return a scroll area that holds `layout`."""
    page, area = QWidget(), QScrollArea()
    page.setLayout(layout)
    area.setProperty("variant", "bare")
    area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    area.setWidgetResizable(True)
    area.setWidget(page)
    return area
