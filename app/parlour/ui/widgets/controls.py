"""Labels and buttons in the styles that `widgets.qss` defines. Their text is never parsed as markup."""

import html
from collections.abc import Callable

from PySide6.QtCore import QEvent, QPoint, QSize, Qt, QTimer
from PySide6.QtGui import QGuiApplication, QPainter, QPaintEvent, QShowEvent
from PySide6.QtWidgets import QLabel, QMenu, QPushButton, QWidget

from parlour.ui import theme
from parlour.ui.overrides import qt_override

_ICON_BUTTON_SIZES = {"icon": 28, "round": 32, "floating": 32}
_MENU_GAP = 4
_CONFIRM_MILLISECONDS = 1200


class Label(QLabel):
    """Plain text."""

    def __init__(self, text: str = "", variant: str = "", *, wrap: bool = False) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setProperty("variant", variant)
        self.setWordWrap(wrap)
        self.setText(text)


class ElidedLabel(Label):
    """One line of text that is elided when it does not fit."""

    def __init__(
        self, text: str = "", variant: str = "", *, elide_mode: Qt.TextElideMode = Qt.TextElideMode.ElideMiddle
    ) -> None:
        super().__init__(text, variant)
        self._elide_mode = elide_mode

    @qt_override
    def minimumSizeHint(self) -> QSize:
        """Allow any width."""
        return QSize(0, super().minimumSizeHint().height())

    @qt_override
    def paintEvent(self, event: QPaintEvent) -> None:
        """Draw the elided text."""
        area = self.contentsRect()
        text = self.fontMetrics().elidedText(self.text(), self._elide_mode, area.width() + 1)
        with QPainter(self) as painter:
            painter.drawText(area, Qt.AlignmentFlag.AlignVCenter | Qt.TextFlag.TextSingleLine, text)


class Button(QPushButton):
    """A button whose icon follows the theme. The round and square looks show the name only as a tooltip."""

    def __init__(self, name: str, variant: str = "", icon: str = "") -> None:
        self._icon = icon
        self._is_transparent = False
        super().__init__()
        self.setProperty("variant", variant)
        self.setAutoDefault(False)
        # A click leaves the focus in the composer.
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setAccessibleName(name)
        if variant in _ICON_BUTTON_SIZES:
            self.setToolTip(name)
            self.setFixedSize(_ICON_BUTTON_SIZES[variant], _ICON_BUTTON_SIZES[variant])
        else:
            self.setText(f" {name}" if icon else name)
            self._update_icon()  # it counts towards the size

    def set_icon_name(self, icon: str) -> None:
        """Change the icon."""
        if icon != self._icon:
            self._icon = icon
            self._update_icon()

    def set_transparent(self, is_faded: bool) -> None:
        """Skip painting, except while the button has the focus."""
        self._is_transparent = is_faded
        self.update()

    @qt_override
    def paintEvent(self, event: QPaintEvent) -> None:
        """Draw the button, unless it is transparent."""
        if not self._is_transparent or self.hasFocus():
            super().paintEvent(event)

    @qt_override
    def showEvent(self, event: QShowEvent) -> None:
        """Render the icon only now, since many buttons are never shown."""
        self._update_icon()

    @qt_override
    def changeEvent(self, event: QEvent) -> None:
        """Redraw the icon in a new theme."""
        if event.type() in (QEvent.Type.StyleChange, QEvent.Type.EnabledChange) and self.isVisible():
            self._update_icon()
        super().changeEvent(event)

    def _update_icon(self) -> None:
        if self._icon:
            colours = theme.get_colours()
            on_round = colours.on_accent if self.isEnabled() else colours.text
            self.setIcon(theme.get_icon(self._icon, on_round if self.property("variant") == "round" else colours.muted))


class CopyButton(Button):
    """Puts text on the clipboard, and shows a tick for a moment."""

    def __init__(self, name: str, text: Callable[[], str]) -> None:
        super().__init__(name, "icon", "copy")
        self._get_text = text
        self.clicked.connect(self._copy)

    def _copy(self) -> None:
        QGuiApplication.clipboard().setText(self._get_text())
        self.set_icon_name("check")
        QTimer.singleShot(_CONFIRM_MILLISECONDS, self, self._reset_icon)

    def _reset_icon(self) -> None:
        self.set_icon_name("copy")


class Menu(QMenu):
    """A menu that is shown once."""

    def __init__(self, parent: QWidget, name: str) -> None:
        super().__init__(parent)
        self.setAccessibleName(name)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)

    def add_item(self, text: str, action: Callable[[], object] | None = None, icon: str = "") -> None:
        """Add an entry. Without an action it is only a caption."""
        entry = self.addAction(escape_mnemonic(text))
        entry.setEnabled(action is not None)
        if action:
            entry.triggered.connect(lambda: action())
        if icon:
            entry.setIcon(theme.get_icon(icon, theme.get_colours().muted))

    def open_under(self, button: QWidget) -> None:
        """Open under `button`, or above it if the window is too short."""
        corner, bounds, size = button.mapToGlobal(QPoint()), button.window().geometry(), self.sizeHint()
        top = corner.y() + button.height() + _MENU_GAP
        if top + size.height() > bounds.bottom():
            top = corner.y() - size.height() - _MENU_GAP
        self.popup(QPoint(min(corner.x(), bounds.right() - size.width() - 2 * _MENU_GAP), top))


def escape_mnemonic(text: str) -> str:
    """Text for a button or a menu, where a single "&" would mark a shortcut key."""
    return text.replace("&", "&&")


def escape_tooltip(text: str) -> str:
    """Text for a tooltip, which Qt would read as markup if it looked like it."""
    return f"<qt>{html.escape(text)}</qt>" if text else ""


def set_style_property(widget: QWidget, name: str, value: str) -> None:
    """Change a property that the style sheet selects by."""
    if widget.property(name) != str(value):
        widget.setProperty(name, str(value))
        widget.style().unpolish(widget)
        widget.style().polish(widget)
