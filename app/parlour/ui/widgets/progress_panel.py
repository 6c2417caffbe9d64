"""A download's or a load's progress, with Cancel."""

from PySide6.QtWidgets import QGridLayout, QSizePolicy, QWidget

from parlour.ui.widgets.controls import Button, ElidedLabel, Label
from parlour.ui.widgets.indicators import ProgressBar
from parlour.utils.formatting import format_transfer
from parlour.utils.progress import Progress


class ProgressPanel(QWidget):
    """Hidden while nothing is in progress."""

    def __init__(self) -> None:
        super().__init__()
        self.stage = Label(variant="caption")
        self.stage.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self._percent = Label(variant="caption")
        self._bar = ProgressBar("Progress")
        self.amount = ElidedLabel(variant="caption")
        self.cancel = Button("Cancel", "icon", "close")
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setVerticalSpacing(4)
        layout.setColumnStretch(0, 1)
        layout.addWidget(self.stage, 0, 0)
        layout.addWidget(self._percent, 0, 1)
        layout.addWidget(self._bar, 1, 0, 1, 2)
        layout.addWidget(self.amount, 2, 0, 1, 2)
        layout.addWidget(self.cancel, 0, 2, 2, 1)
        self.hide()

    def show_progress(self, progress: Progress | None) -> None:
        """Show `progress`, or hide the panel if it is None."""
        self.setVisible(progress is not None)
        fraction = progress.fraction if progress else 0
        self.stage.setText(progress.stage if progress else "")
        self._percent.setText("" if fraction is None else f"{fraction:.0%}")
        self._bar.set_fraction(fraction)
        self.amount.setText(format_transfer(progress.transfer) if progress and progress.transfer else "")
        self.amount.setVisible(bool(self.amount.text()))
