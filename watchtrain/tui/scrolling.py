"""Lists and text that are longer than their area. Only what is in view is ever made."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from watchtrain.charts.grid import Grid, Rect, width_of
from watchtrain.charts.inks import Ink, Paper
from watchtrain.tui.prose import Line


def draw_scrollbar(grid: Grid, track: Rect, top: int, visible: int, total: int) -> None:
    if total > visible and track.height:
        length = max(track.height * visible // total, 1)
        start = round((track.height - length) * top / (total - visible))
        grid.fill(track, "│", Ink.FAINT)
        grid.fill(track._replace(y=track.y + start, height=length), "┃", Ink.MUTED)


class Pager:
    def __init__(self) -> None:
        self.top = 0
        self.area = Rect(0, 0, 0, 0)
        self._total = 0

    @property
    def at_end(self) -> bool:
        return self.top >= self._total - self.area.height

    def move(self, rows: int) -> None:
        self.top = max(min(self.top + rows, self._total - self.area.height), 0)

    def draw(self, grid: Grid, area: Rect, lines: Sequence[Line], *, follow: bool = False) -> None:
        """The scroll bar lies just right of `area`."""
        to_end = follow and self.at_end
        self.area, self._total = area, len(lines)
        self.move(len(lines) if to_end else 0)
        grid.write_lines(area, lines[self.top : self.top + area.height])
        draw_scrollbar(grid, area._replace(x=area.right, width=1), self.top, area.height, len(lines))


class Column(NamedTuple):
    title: str
    right: bool = False
    rank: int = 0  # on a narrow screen, the highest are left out first
    most: int = 40


class Listing:
    """A table with one row chosen. The last column takes the width that is left."""

    def __init__(self, *columns: Column) -> None:
        self.chosen = 0
        self.area = Rect(0, 0, 0, 0)  # of the rows
        self._columns = columns
        self._widths = [len(column.title) for column in columns]  # they only grow, so that rows hold still
        self._top = self._count = 0

    def move(self, rows: int) -> None:
        self.chosen = max(min(self.chosen + rows, self._count - 1), 0)

    def choose_at(self, x: int, y: int) -> bool:
        hit = self.area.contains(x, y) and self._top + y - self.area.y < self._count
        if hit:
            self.chosen = self._top + y - self.area.y
        return hit

    def draw(self, grid: Grid, area: Rect, count: int, row: Callable[[int], list[Line]]) -> None:
        heading, self.area = area.cut(any(column.title for column in self._columns))
        self._count, height = count, self.area.height
        self.move(0)
        self._top = max(min(self._top, self.chosen, count - height), self.chosen - height + 1, 0)
        rows = [row(index) for index in range(self._top, min(self._top + height, count))]
        x = area.x + 2
        for index in self._fitting(rows, area.width - 3):
            column, last = self._columns[index], index == len(self._columns) - 1
            width = area.right - 1 - x if last else min(self._widths[index], area.right - 1 - x)
            title: Line = [(column.title, Ink.MUTED)]
            texts = [title] * heading.height + [cells[index] for cells in rows]
            for y, spans in enumerate(texts, area.y):
                if column.right:
                    grid.write_right(Rect(x, y, width, 1), spans)
                else:
                    grid.write(x, y, spans, width)
            x += width + 2
        if rows:
            chosen = self.area.row(self.chosen - self._top)
            grid.write(chosen.x, chosen.y, [("▸", Ink.ACCENT)])
            grid.tint(chosen._replace(width=chosen.width - 1), Paper.CHOSEN)
        draw_scrollbar(grid, self.area._replace(x=area.right - 1, width=1), self._top, height, count)

    def _fitting(self, rows: list[list[Line]], width: int) -> list[int]:
        kept = [index for index in range(len(self._columns)) if any(cells[index] for cells in rows)]
        for index in kept:
            needed = max(self._widths[index], *(width_of(cells[index]) for cells in rows))
            self._widths[index] = min(needed, self._columns[index].most)
        while sum(self._widths[index] + 2 for index in kept) - 2 > width:
            least = max(reversed(kept), key=lambda index: self._columns[index].rank)
            if not self._columns[least].rank:
                break
            kept.remove(least)
        return kept
