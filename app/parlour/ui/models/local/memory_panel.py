"""The choice of context length, with the memory that it takes and the speed to expect."""

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QGridLayout, QSlider, QWidget

from parlour.library.memory_estimate import FitStatus, MemoryEstimate, list_context_steps
from parlour.ui.models.strings import format_estimate, format_requirement
from parlour.ui.widgets.controls import Label, set_style_property
from parlour.ui.widgets.indicators import ProgressBar
from parlour.ui.widgets.layouts import create_column, create_row
from parlour.utils.formatting import format_context_length

_ROW_HEIGHT = 20


class MemoryPanel(QWidget):
    """Has a bar for each kind of memory in the estimate."""

    context_selected = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self._steps: list[int] = []
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setAccessibleName("Context length")
        self.slider.setToolTip("How much of a chat the model can keep in mind. A longer context takes more memory.")
        self.slider.setPageStep(1)
        self.context = Label()
        self.summary = Label(variant="caption", wrap=True)
        self.meters: list[tuple[Label, ProgressBar, Label]] = []
        self._grid = QGridLayout()
        self._grid.setHorizontalSpacing(14)
        self._grid.setVerticalSpacing(4)
        self._grid.setColumnStretch(1, 1)
        self._grid.setColumnMinimumWidth(2, self.fontMetrics().horizontalAdvance("32K tokens (automatic)") + 8)
        self._add_row(Label("Context", "muted"), self.slider, self.context)
        self._add_meter()
        self.setLayout(create_column(self._grid, create_row(self.summary), spacing=4))
        self.slider.valueChanged.connect(lambda step: self.context_selected.emit(self._steps[step]))

    def show_estimate(self, estimate: MemoryEstimate, trained_context: int, *, is_automatic: bool) -> None:
        """Show `estimate`, without emitting a signal."""
        self.setEnabled(True)
        if not self.slider.isSliderDown():
            self._steps = list_context_steps(trained_context, estimate.context_length)
            with QSignalBlocker(self.slider):
                self.slider.setRange(0, len(self._steps) - 1)
                self.slider.setValue(self._steps.index(estimate.context_length))
        self.context.setText(
            f"{format_context_length(estimate.context_length)} tokens{' (automatic)' if is_automatic else ''}"
        )
        while len(self.meters) < len(estimate.requirements):
            self._add_meter()
        for number, meter in enumerate(self.meters):
            for widget in meter:
                widget.setVisible(number < len(estimate.requirements))
        for (name, bar, amount), requirement in zip(self.meters, estimate.requirements, strict=False):
            name.setText(requirement.device)
            bar.set_fraction(requirement.needed_bytes / max(requirement.free_bytes, 1))
            set_style_property(bar, "word", requirement.status)
            amount.setText(format_requirement(requirement))
        self.summary.setText(format_estimate(estimate))
        set_style_property(self.summary, "word", estimate.status)

    def show_waiting(self) -> None:
        """Keep the layout, with no values in it."""
        self.setEnabled(False)
        self.context.clear()
        for _, bar, amount in self.meters:
            bar.set_fraction(0)
            amount.clear()
        self.summary.setText("Sizing it up…")
        set_style_property(self.summary, "word", FitStatus.FITS)

    def _add_meter(self) -> None:
        self.meters.append((Label("RAM", "muted"), ProgressBar("Memory needed"), Label()))
        self._add_row(*self.meters[-1])

    def _add_row(self, *widgets: QWidget) -> None:
        number = len(self.meters)
        self._grid.setRowMinimumHeight(number, _ROW_HEIGHT)
        for column_index, widget in enumerate(widgets):
            self._grid.addWidget(widget, number, column_index)
