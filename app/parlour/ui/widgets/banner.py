"""An inline message, with an optional recovery action."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame

from parlour.ui.widgets.controls import Button, Label, escape_mnemonic, set_style_property
from parlour.ui.widgets.layouts import create_row

type BannerAction = tuple[str, Callable[[], object]]
"""A button's label and its callback."""


class Banner(QFrame):
    """Hidden while it has no message. A new message is added under those not yet dismissed."""

    _MAX_MESSAGES = 3

    def __init__(self, *, can_dismiss: bool = True) -> None:
        super().__init__()
        self.setObjectName("banner")
        self._can_dismiss = can_dismiss
        self._messages: list[str] = []
        self._action: BannerAction | None = None
        self.label = Label(wrap=True)
        self.label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.action = Button("Fix")
        close = Button("Dismiss", "icon", "close")
        layout = create_row(self.label, self.action, close)
        layout.setContentsMargins(16, 9, 12, 9)
        layout.setStretch(0, 1)
        self.setLayout(layout)
        close.setVisible(can_dismiss)
        close.clicked.connect(self.dismiss)
        self.action.clicked.connect(self._run_action)
        self.dismiss()

    def show_info(self, text: str, action: BannerAction | None = None) -> None:
        """Add an informational message. Of several actions, the first one is kept."""
        self._messages = [*(message for message in self._messages if message != text), text][-self._MAX_MESSAGES :]
        self.label.setText("\n\n".join(self._messages))
        if action and not self._action:
            self._action = action
            self.action.setText(escape_mnemonic(action[0]))
            self.action.setAccessibleName(action[0])
            self.action.show()
        self.show()

    def show_error(self, text: str, action: BannerAction | None = None) -> None:
        """Add an error message."""
        set_style_property(self, "error", "True")
        self.show_info(text, action)

    def dismiss(self) -> None:
        """Clear and hide."""
        self._messages, self._action = [], None
        self.label.clear()
        self.action.hide()
        set_style_property(self, "error", "False")
        self.hide()

    def _run_action(self) -> None:
        assert self._action
        _, callback = self._action
        if self._can_dismiss:
            self.dismiss()
        callback()
