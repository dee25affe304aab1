"""A table that drops columns to fit the screen, and stays quick with a thousand rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rich.text import Text
from textual import events
from textual.coordinate import Coordinate
from textual.message import Message
from textual.widgets import DataTable

from watchtrain.tui.canvas import width_of
from watchtrain.tui.reader import RUNS_LOCK
from watchtrain.tui.state import DashboardState
from watchtrain.tui.text import GAP, Line, rich_text, shortened
from watchtrain.tui.theme import Color

_CURSOR_COLUMNS = 2


class TableColumn(NamedTuple):
    title: str
    right: bool = False
    drop_order: int = 0  # on a narrow screen the highest goes first; 0 always stays
    max_width: int = 40  # the last column takes all that is left


class RowTable(DataTable[Text], can_focus=False):
    """A DataTable with a whole row in each cell, filled only where it is in view.

    When one cell changes, DataTable renders every visible cell again: 50 ms for 40 rows of 11 columns.
    """

    class Opened(Message):
        """A row was double-clicked."""

    def __init__(self, state: DashboardState, columns: Sequence[TableColumn]) -> None:
        super().__init__(
            show_header=any(column.title for column in columns),
            cursor_type="row",
            cursor_foreground_priority="renderable",
            cell_padding=0,
            classes="content",
        )
        self.state = state
        self._specs = columns
        self._widths: list[int] = []  # they only grow, so that rows hold still
        self._row_width = 0
        self._make_row: Callable[[int], list[Line]] = lambda index: []
        self._filled: dict[int, object] = {}

    def show(self, count: int, make_row: Callable[[int], list[Line]], width: int, cursor: int) -> None:
        """`make_row` gives the cells of a row. `width` includes the scroll bar."""
        self._make_row = make_row
        row_width = max(width - 1, 1)
        if row_width != self._row_width or count < self.row_count:
            self._row_width = row_width
            self._widths = [len(column.title) for column in self._specs]
            self._filled.clear()
            self.clear(columns=True)
            self.add_column("", width=row_width)
        blank = Text()
        self.add_rows([blank] for _ in range(count - self.row_count))
        if cursor != self.cursor_row:
            self.move_cursor(row=cursor)
        self._fill()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._fill()

    def on_resize(self) -> None:
        self._fill()

    def on_click(self, event: events.Click) -> None:
        if event.chain == 2:
            self.post_message(self.Opened())

    def _fill(self) -> None:
        top = int(self.scroll_y)
        in_view = range(top, min(top + (self.size.height or self.app.size.height), self.row_count))
        with RUNS_LOCK:
            rows = {index: self._make_row(index) for index in in_view}
        kept = self._fit_columns(list(rows.values()))
        heading = self._join([[(column.title, Color.MUTED)] for column in self._specs], kept, " ")
        for index, cells in rows.items():
            line = self._join(cells, kept, "▸" if index == self.cursor_row else " ")
            content = (line, heading, self.state.palette)
            if content != self._filled.get(index):
                self._filled[index] = content
                self.ordered_columns[0].label = rich_text([heading], self.state.palette)
                self.update_cell_at(Coordinate(index, 0), rich_text([line], self.state.palette))

    def _fit_columns(self, rows: list[list[Line]]) -> list[int]:
        """The numbers of the columns that hold anything and have room."""
        kept = [number for number in range(len(self._specs)) if any(cells[number] for cells in rows)]
        for number in kept:
            needed = max(self._widths[number], *(width_of(cells[number]) for cells in rows))
            self._widths[number] = min(needed, self._specs[number].max_width)
        while kept and sum(self._widths[number] + len(GAP[0]) for number in kept) > self._row_width:
            least_needed = max(reversed(kept), key=lambda number: self._specs[number].drop_order)
            if not self._specs[least_needed].drop_order:
                break
            kept.remove(least_needed)
        return kept

    def _join(self, cells: list[Line], kept: list[int], cursor: str) -> Line:
        line: Line = [(cursor.ljust(_CURSOR_COLUMNS), Color.ACCENT)]
        room = self._row_width - _CURSOR_COLUMNS
        for number in kept:
            width = room if number == len(self._specs) - 1 else min(self._widths[number], room)
            if width <= 0:
                break
            cell = shortened(cells[number], width)
            padding = (" " * (width - width_of(cell)), Color.TEXT)
            line += [padding, *cell] if self._specs[number].right else [*cell, padding]
            room -= width + len(GAP[0])
            if room > 0:
                line.append(GAP)
        return line
