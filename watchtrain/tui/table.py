"""A table that drops columns to fit the screen, and stays quick with a thousand rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from textual import events
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView

from watchtrain.tui.canvas import Canvas, width_of
from watchtrain.tui.state import DashboardState
from watchtrain.tui.text import GAP, Line, shortened
from watchtrain.tui.theme import Background, Color
from watchtrain.tui.widgets import CanvasView

_CURSOR_COLUMNS = 2


class TableColumn(NamedTuple):
    title: str
    right: bool = False
    drop_order: int = 0  # on a narrow screen the highest goes first; 0 always stays
    max_width: int = 40  # the last column takes all that is left


class RowTable(CanvasView, ScrollView, can_focus=False):
    """Makes only the rows in view. DataTable took five times as long to move its cursor among 1,024 ranks."""

    class Moved(Message):
        """The cursor went to another row."""

    class Opened(Message):
        """A row was double-clicked."""

    def __init__(self, state: DashboardState, columns: Sequence[TableColumn]) -> None:
        super().__init__(state)
        self.add_class("content")
        self.cursor_row = 0
        self.row_count = 0
        self._specs = columns
        self._heading_rows = 1 if any(column.title for column in columns) else 0
        self._widths: list[int] = []  # they only grow, so that rows hold still
        self._row_width = 0
        self._make_row: Callable[[int], list[Line]] = lambda index: []

    def show(self, count: int, make_row: Callable[[int], list[Line]], width: int, cursor: int) -> None:
        """`make_row` gives the cells of a row. `width` includes the scroll bar."""
        self._make_row = make_row
        row_width = max(width - 1, 1)
        if row_width != self._row_width or count < self.row_count:
            self._row_width = row_width
            self._widths = [len(column.title) for column in self._specs]
        self.row_count = count
        size = Size(row_width, self._heading_rows + count)
        if size != self.virtual_size:
            self.virtual_size = size
            self.refresh(layout=True)
        self.move_cursor(cursor)
        self.redraw()

    def move_cursor(self, row: int) -> None:
        row = max(min(row, self.row_count - 1), 0)
        if row != self.cursor_row:
            self.cursor_row = row
            self._scroll_to_cursor()
            self.post_message(self.Moved())

    def draw(self, canvas: Canvas) -> None:
        head, body = canvas.area.cut(self._heading_rows)
        top = self.scroll_offset.y
        rows = [self._make_row(index) for index in range(top, min(top + body.height, self.row_count))]
        kept = self._fit_columns(rows)
        titles: list[Line] = [[(column.title, Color.MUTED)] for column in self._specs]
        canvas.write_lines(head, [self._join(titles, kept, " ")])
        for y, cells in enumerate(rows):
            is_chosen = top + y == self.cursor_row
            canvas.write_lines(body.row(y), [self._join(cells, kept, "▸" if is_chosen else " ")])
            if is_chosen:
                canvas.tint(body.row(y)._replace(width=self._row_width), Background.SELECTED)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self.draw_when_painted()

    def on_resize(self) -> None:
        self._scroll_to_cursor()

    def on_click(self, event: events.Click) -> None:
        row = self.scroll_offset.y + event.y - self._heading_rows
        if event.y >= self._heading_rows and row < self.row_count:
            self.move_cursor(row)
            self.state.on_change()
            if event.chain == 2:
                self.post_message(self.Opened())

    def _scroll_to_cursor(self) -> None:
        rows_in_view = self.size.height - self._heading_rows
        top = max(min(self.scroll_offset.y, self.cursor_row), self.cursor_row - rows_in_view + 1)
        if rows_in_view > 0 and top != self.scroll_offset.y:
            self.scroll_to(y=top, animate=False, force=True)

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
