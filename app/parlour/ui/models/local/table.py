"""The table of the models on this computer."""

from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import QEvent, QSignalBlocker, Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem

from parlour.library.local.model_info import REFERENCE_CONTEXT_LENGTH
from parlour.library.memory_estimate import FitStatus
from parlour.ui import theme
from parlour.ui.models.local.rows import CANNOT_RUN, COLUMNS, IN_USE, UNAVAILABLE, ModelRow
from parlour.ui.overrides import qt_override

_WIDEST_CELLS = ("", "qwen35moe", "Params", "Q4_K_XL", "999.9 GB", "Context")
_CELL_PADDING = 20


class ModelTable(QTreeWidget):
    """Shows rows in the given order. Its header holds the user's sort order."""

    def __init__(self) -> None:
        self.rows: Sequence[ModelRow] = ()
        super().__init__()
        self.setObjectName("models")
        self.setAccessibleName("Models on this computer")
        self.setHeaderLabels([column.heading for column in COLUMNS])
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self.setAllColumnsShowFocus(True)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        header = self.header()
        header.setStretchLastSection(False)
        header.setSectionsClickable(True)
        header.setSectionsMovable(False)
        header.setSortIndicator(0, Qt.SortOrder.AscendingOrder)
        header.setSortIndicatorShown(True)
        header.setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self._align(self.headerItem())
        self.headerItem().setToolTip(
            len(COLUMNS) - 1, f"In free memory, with a context of {REFERENCE_CONTEXT_LENGTH:,} tokens"
        )
        self._size_columns()

    @property
    def selected(self) -> ModelRow | None:
        """The row that is selected."""
        return next((self.rows[index.row()] for index in self.selectedIndexes()), None)

    def show_rows(self, rows: Sequence[ModelRow], selected: Path | None) -> None:
        """Rewrite the rows that differ, and select one by its path, or else the first. No signal is emitted."""
        before, self.rows = self.rows, rows
        self._size_columns()
        with QSignalBlocker(self):
            while self.topLevelItemCount() > len(rows):
                self.takeTopLevelItem(len(rows))
            for index, row in enumerate(rows):
                if index >= len(before):
                    self._align(QTreeWidgetItem(self))
                if index >= len(before) or before[index] != row:
                    self._update_row(index)
            selected_index = next((index for index, row in enumerate(rows) if row.model.path == selected), 0)
            if (item := self.topLevelItem(selected_index)) and not item.isSelected():
                self.setCurrentItem(item)

    @qt_override
    def changeEvent(self, event: QEvent) -> None:
        """Follow a change of theme or of font."""
        super().changeEvent(event)
        if event.type() in (QEvent.Type.StyleChange, QEvent.Type.FontChange) and self.columnCount() > 1:
            self._size_columns()
            for index in range(len(self.rows)):
                self._update_row(index)

    def _size_columns(self) -> None:
        states = [UNAVAILABLE, *{row.state for row in self.rows}]
        for index, widest in enumerate([*_WIDEST_CELLS, max(states, key=len)]):
            self.setColumnWidth(index, self.fontMetrics().horizontalAdvance(widest) + _CELL_PADDING)

    def _update_row(self, index: int) -> None:
        row, item, colours = self.rows[index], self.topLevelItem(index), theme.get_colours()
        assert item is not None
        for column_index, column in enumerate(COLUMNS):
            item.setText(column_index, column.text(row))
            item.setForeground(
                column_index, QColor(colours.text if column_index == 0 and row.is_usable else colours.muted)
            )
        if row.state in (IN_USE, FitStatus.FITS):
            item.setForeground(len(COLUMNS) - 1, QColor(colours.accent))
        elif row.state in (FitStatus.TOO_LARGE, CANNOT_RUN, UNAVAILABLE):
            item.setForeground(len(COLUMNS) - 1, QColor(colours.danger))
        font = self.font()
        font.setBold(row.state == IN_USE)
        item.setFont(0, font)

    @staticmethod
    def _align(item: QTreeWidgetItem) -> None:
        for column_index, column in enumerate(COLUMNS):
            side = Qt.AlignmentFlag.AlignRight if column.is_number else Qt.AlignmentFlag.AlignLeft
            item.setTextAlignment(column_index, side | Qt.AlignmentFlag.AlignVCenter)
