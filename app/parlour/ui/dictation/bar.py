"""The microphone button, and the widgets that replace it during dictation."""

from enum import Enum, auto

from PySide6.QtCore import Signal
from PySide6.QtGui import QKeySequence
from PySide6.QtWidgets import QApplication, QFrame, QSizePolicy, QWidget

from parlour.speech.models import DOWNLOAD_BYTES
from parlour.ui.dictation.level_meter import LevelMeter
from parlour.ui.widgets.controls import Button, ElidedLabel, set_style_property
from parlour.ui.widgets.indicators import ProgressBar
from parlour.ui.widgets.layouts import create_row
from parlour.utils.formatting import format_size

SHORTCUT = "Ctrl+D"

_HEIGHT = 32
_BAR_WIDTH = 80


class DictationStage(Enum):
    """The state of dictation."""

    IDLE = auto()
    AWAITING_APPROVAL = auto()
    DOWNLOADING = auto()
    RECORDING = auto()
    TRANSCRIBING = auto()


class DictationBar(QFrame):
    """Displays a `DictationStage`."""

    expanded = Signal(bool)
    """Whether it shows more than the microphone button."""

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("dictation")
        self.setFixedHeight(_HEIGHT)
        self.setSizePolicy(QSizePolicy.Policy.Maximum, QSizePolicy.Policy.Fixed)
        self.microphone = Button("Dictate", "icon", "microphone")
        self.done = Button("Finish dictating", "icon", "check")
        self.dismiss = Button("Cancel dictation", "icon", "close")
        keys = QKeySequence(SHORTCUT).toString(QKeySequence.SequenceFormat.NativeText)
        for button, shortcut in ((self.microphone, keys), (self.done, keys), (self.dismiss, "Esc")):
            button.setToolTip(f"{button.accessibleName()} ({shortcut})")
        # The size is on the button, because a narrow window shortens the caption.
        self.download = Button(f"Download {format_size(DOWNLOAD_BYTES)}", "primary")
        self.download.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        self.caption = ElidedLabel(variant="caption")
        self.caption.setContentsMargins(12, 0, 2, 0)
        self.meter = LevelMeter()
        self.bar = ProgressBar("Dictation's progress")
        self.bar.setFixedWidth(_BAR_WIDTH)
        self._visible_stages: dict[QWidget, tuple[DictationStage, ...]] = {
            self.caption: tuple(stage for stage in DictationStage if stage is not DictationStage.IDLE),
            self.meter: (DictationStage.RECORDING,),
            self.bar: (DictationStage.DOWNLOADING, DictationStage.TRANSCRIBING),
            self.download: (DictationStage.AWAITING_APPROVAL,),
            self.dismiss: tuple(stage for stage in DictationStage if stage is not DictationStage.IDLE),
            # It takes the microphone's place, so that a second click there finishes and a third cancels nothing.
            self.done: (DictationStage.RECORDING, DictationStage.TRANSCRIBING),
            self.microphone: (DictationStage.IDLE,),
        }
        layout = create_row(*self._visible_stages, spacing=4)
        layout.setContentsMargins(2, 0, 2, 0)
        self.setLayout(layout)
        self.stage = DictationStage.IDLE
        self.show_stage(DictationStage.IDLE)

    def show_stage(self, stage: DictationStage, caption: str = "", fraction: float | None = None) -> None:
        """A `fraction` of None shows a busy indicator."""
        self.stage = stage
        self.expanded.emit(stage is not DictationStage.IDLE)
        self.caption.setText(caption)
        self.bar.set_fraction(fraction if stage in self._visible_stages[self.bar] else 0)
        focused = QApplication.focusWidget()
        for widget, stages in self._visible_stages.items():
            widget.setVisible(stage in stages)
        self.done.setEnabled(stage is DictationStage.RECORDING)
        set_style_property(self, "stage", stage.name.lower())
        # Qt would pass the focus on to Send, where the next key could send the text unread.
        if focused in self._visible_stages and (focused.isHidden() or not focused.isEnabled()):
            (self.done if stage is DictationStage.RECORDING else self.parentWidget() or self).setFocus()
