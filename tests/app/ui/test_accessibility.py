"""Screen readers and the Tab key reach every control."""

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QAbstractButton, QLabel, QScrollBar, QWidget

from parlour.ui.widgets.controls import Button
from parlour_engine import EngineError
from tests.app.ui.driver import RICH_MARKDOWN


@pytest.fixture
def busy_app(app, model):
    """A window with one of everything."""
    model.queue_reasoning("Hmm")
    app.exchange(model, "Hi", RICH_MARKDOWN)
    model.feed.put(EngineError("Oh"))
    app.send("More")
    app.wait_for_reply()
    app.click(app.views[1].reasoning_toggle)
    return app


def test_every_control_has_a_name_for_screen_readers(busy_app):
    window = busy_app.window
    window.open_settings()
    controls = [
        widget
        for widget in window.findChildren(QWidget)
        if isinstance(widget, QAbstractButton) or widget.focusPolicy() != Qt.FocusPolicy.NoFocus
        if not isinstance(widget, QLabel | QScrollBar) and not widget.focusProxy()
    ]
    assert len(controls) > 60
    assert [widget for widget in controls if not widget.accessibleName()] == []


def test_tab_reaches_every_button_and_goes_down_the_chat(busy_app):
    window, reached = busy_app.window, []
    busy_app.click(window.header.options)
    for _ in range(100):
        busy_app.press("Tab")
        if window.focusWidget() not in reached:
            reached.append(window.focusWidget())
    buttons = [button for button in window.findChildren(Button) if button.isVisible() and button.isEnabled()]
    assert [button.accessibleName() for button in buttons if button not in reached] == []
    texts = [view.text for view in busy_app.views if view.text.isVisible()]
    assert [widget for widget in reached if widget in texts] == texts
