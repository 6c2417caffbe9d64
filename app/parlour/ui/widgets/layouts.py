"""Rows and columns of widgets, without margins."""

from PySide6.QtWidgets import QHBoxLayout, QLayout, QVBoxLayout, QWidget


def create_row(*items: QWidget | QLayout | None, spacing: int = 8) -> QHBoxLayout:
    """Lay `items` out horizontally. None is a stretch."""
    layout = QHBoxLayout()
    _add_items(layout, items, spacing)
    return layout


def create_column(*items: QWidget | QLayout | None, spacing: int = 8) -> QVBoxLayout:
    """Lay `items` out vertically. None is a stretch."""
    layout = QVBoxLayout()
    _add_items(layout, items, spacing)
    return layout


def create_centred_row(widget: QWidget, width: int) -> QHBoxLayout:
    """A row that centres a widget and lets it grow to `width`."""
    widget.setMaximumWidth(width)
    layout = create_row(None, widget, None, spacing=0)
    layout.setContentsMargins(24, 0, 24, 0)
    layout.setStretchFactor(widget, 1)
    return layout


def _add_items(layout: QHBoxLayout | QVBoxLayout, items: tuple[QWidget | QLayout | None, ...], spacing: int) -> None:
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(spacing)
    for item in items:
        if item is None:
            layout.addStretch()
        elif isinstance(item, QLayout):
            layout.addLayout(item)
        else:
            layout.addWidget(item)
