"""Themes, text zoom and the window's size."""

from dataclasses import replace

import pytest
from PySide6.QtGui import QColor

from parlour.settings import load_settings
from parlour.ui import theme


def test_zoom_theme_and_size_take_effect_and_are_remembered(app, launch, restore_theme):
    app.open_new(["Hi", "Hello"])
    height, size = app.views[1].text.height(), app.editor.font().pointSizeF()
    for _ in range(3):
        app.press("Ctrl+=")
    app.window.change_settings(replace(app.window.settings, theme="dark"))
    app.wait_until(lambda: app.views[1].text.height() > height * 1.3)
    assert app.editor.font().pointSizeF() == pytest.approx(size * 1.5)
    assert app.window.grab().toImage().pixelColor(700, 300).lightness() < 60
    app.window.resize(780, 610)
    app.quit()
    assert (load_settings().text_zoom, load_settings().theme) == (150, "dark")
    assert launch().window.size().toTuple() == (780, 610)


def compute_luminance(colour):
    linear = [part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in QColor(colour).getRgbF()]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_has_the_contrast_that_wcag_asks_for(themed, restore_theme, scheme):
    theme.set_theme(scheme, 100)
    colours = vars(theme.get_colours())
    pairs = [
        (foreground, background)
        for foreground in ("text", "muted", "accent")
        for background in ("page", "sidebar", "field", "raised")
    ]
    pairs += [
        (foreground, "code_surface")
        for foreground in colours
        if foreground.startswith("code_") and foreground != "code_surface"
    ]
    for pair in [*pairs, ("on_accent", "accent"), ("accent", "accent_surface"), ("text", "danger_surface")]:
        darker, lighter = sorted(compute_luminance(colours[name]) for name in pair)
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, pair
