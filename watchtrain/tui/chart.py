"""One chart on the screen: its frame, x axis and crosshair, around a plot."""

import time
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from watchtrain.charts import scales
from watchtrain.charts.buckets import Indices
from watchtrain.charts.grid import BLANK, INK_SHIFT, Cells, Grid, Rect, Span, cell, width_of
from watchtrain.charts.inks import Ink, Paper
from watchtrain.charts.plot import Picture, Plot, column_of, extends, plot
from watchtrain.tui import legend
from watchtrain.tui.panel import Panel
from watchtrain.tui.prose import wrapped
from watchtrain.tui.timeline import Marks
from watchtrain.tui.viewport import Viewport, Window

SMALLEST = Rect(0, 0, 18, 4)

# Figures follow every step, and so does a picture that the step would extend. Otherwise, and over a link,
# pictures are drawn anew less often. Either way they take at most a share of the time.
_REDRAW_SECONDS = 0.45
_HELD_REDRAW_SECONDS = 5.0
_REDRAW_SHARE, _EXTENDING_SHARE = 0.005, 0.02
_COLUMNS_PER_ROUTINE_MARK = 3
_ROWS_FOR_MARKS = 10  # a chart this high has a row for its marks; in others they share the lowest


class Lens(NamedTuple):
    """How the user wants to see a chart."""

    log: bool = False
    smoothing: float = 0.0
    outliers: bool = False


class Chart:
    """Lives from frame to frame, to hold its scale still and its picture ready."""

    def __init__(self) -> None:
        self.area = self.field = Rect(0, 0, 0, 0)
        self.window = Window("steps", 0, 1)
        self.behind = False  # the picture lacks the newest values
        self._plot: Plot | None = None
        self._axis: Cells | None = None
        self._marks: list[Marks] = []
        self._asked: Hashable = None
        self._content: tuple[tuple[int, bytes], ...] = ()  # each trace's length and last value
        self._drawn_at = self._drawing_seconds = 0.0

    def x_at(self, column: int) -> float:
        return self.window.start + (column - self.field.x) / max(self.field.width - 1, 1) * self.window.span

    def draw(
        self, grid: Grid, area: Rect, panel: Panel, viewport: Viewport, lens: Lens, chosen: bool
    ) -> None:
        self.area, self.behind = area, False
        self.window = _window(panel, viewport)
        border = Ink.MUTED if chosen else Ink.FAINT
        inside = grid.box(area, ink=border)
        self.field = inside._replace(width=0)
        crosshair = viewport.crosshair_on(self.window.axis)
        ways = [word for word, on in (("log", lens.log), ("smoothed", lens.smoothing)) if on]
        items = legend.items(panel, self.window, crosshair, viewport.paused)
        inside = inside.cut(legend.draw(grid, area, panel, items, ways, chosen))[1]
        if area.width < SMALLEST.width or area.height < SMALLEST.height:
            return
        if not panel.traces:
            grid.write_centred(inside, wrapped([(panel.empty, Ink.MUTED)], inside.width - 4))
            return
        drawn, axis = self._pictured(inside, panel, lens, viewport, border)
        self.field = Rect(inside.x + drawn.gutter, inside.y, inside.width - drawn.gutter, len(drawn.cells))
        grid.paste(inside.x, inside.y, drawn.cells)
        grid.paste(inside.x, inside.bottom, axis[1:])
        _lay_marks(grid[inside.row(inside.height - 1)][0], axis[0])
        if drawn.scale is None and (drawn.cells == BLANK).all():
            nothing = "No values above zero in view" if lens.log else "No values in view"
            grid.write_centred(inside, [[(nothing, Ink.MUTED)]])
        if crosshair is not None and self.window.start <= crosshair <= self.window.end:
            self._draw_crosshair(grid, crosshair)

    def _pictured(
        self, inside: Rect, panel: Panel, lens: Lens, viewport: Viewport, border: int
    ) -> tuple[Plot, Cells]:
        axis, start, end = self.window
        shown = panel.traces[0].shown
        rows = inside.height - (inside.height >= _ROWS_FOR_MARKS)
        forecast = None
        if panel.forecast:
            now, used, then, limit, _ = panel.forecast
            forecast = now - shown.timeline.origin, used, then - shown.timeline.origin, limit
        picture = Picture(
            inside.width, rows, start, end, panel.unit, *lens, panel.reach, panel.limit, forecast
        )
        asked = picture, axis, tuple((trace.shown.source, trace.label, trace.ink) for trace in panel.traces)
        content = tuple((len(trace.values), trace.values[-1:].tobytes()) for trace in panel.traces)
        self.behind = content != self._content
        if self._plot is None or asked != self._asked or (self.behind and self._is_due(panel, viewport)):
            used = time.thread_time()
            earlier = self._plot.scale if self._plot and not viewport.zoomed and viewport.live else None
            self._plot = plot([trace.line(axis) for trace in panel.traces], picture, earlier)
            self._asked, self._content, self.behind = asked, content, False
            self._drawn_at, self._drawing_seconds = time.monotonic(), time.thread_time() - used
            self._axis = None
        marks = viewport.runs[0].marks(axis)
        if (
            self._axis is None
            or self._axis[-1, 0] != cell("─", border)
            or _tally(marks) != _tally(self._marks)
        ):
            self._marks = marks
            self._axis = self._x_axis(inside.width, self._plot.gutter, border)
        return self._plot, self._axis

    def _is_due(self, panel: Panel, viewport: Viewport) -> bool:
        waited = time.monotonic() - self._drawn_at
        least = _HELD_REDRAW_SECONDS if viewport.link == "busy" else _REDRAW_SECONDS
        if waited >= max(least, self._drawing_seconds / _REDRAW_SHARE):
            return True
        if viewport.link or waited < self._drawing_seconds / _EXTENDING_SHARE:
            return False
        assert self._plot
        axis, start, end = self.window
        return any(
            extends(self._plot, trace.line(axis), drawn, start, end)
            for trace, (drawn, _) in zip(panel.traces, self._content, strict=True)
        )

    def _x_axis(self, width: int, gutter: int, border: int) -> Cells:
        """A row of marks, and the bottom border with the labels."""
        grid, field_width = Grid(width, 2), width - gutter
        for marks in self._marks:
            columns = self._columns(marks, field_width)
            if not marks.routine or len(columns) * _COLUMNS_PER_ROUTINE_MARK <= field_width:
                grid.cells[0, columns + gutter] = cell(marks.sign, marks.ink)
        grid.fill(grid.area.row(1), "─", border)
        axis, start, end = self.window
        ticks, free = scales.step_ticks if axis == "steps" else scales.time_ticks, 1
        for x, label in ticks(start, end, field_width):
            left = gutter + int(column_of(x, start, end, field_width)) - (len(label) + 1) // 2
            left = min(left, width - len(label) - 2)
            if left >= free:
                free = grid.write(left, 1, [(f" {label} ", Ink.MUTED)]) + 1
        return grid.cells

    def _columns(self, marks: Marks, width: int) -> Indices:
        _, start, end = self.window
        return np.unique(
            column_of(marks.places[(marks.places >= start) & (marks.places <= end)], start, end, width)
        )

    def _draw_crosshair(self, grid: Grid, x: float) -> None:
        axis, start, end = self.window
        column = int(column_of(x, start, end, self.field.width))
        line = self.field._replace(x=self.field.x + column, width=1)
        cells = grid[line]
        cells[cells == BLANK] = cell("│", Ink.MUTED)
        grid.tint(line, Paper.BAR)
        label = f"step {x:,.0f}" if axis == "steps" else scales.clock(round(x, 3 if end - start < 30 else 0))
        here = [marks.name for marks in self._marks if column in self._columns(marks, self.field.width)]
        spans: list[Span] = [(f" {' · '.join([label, *here[-1:]])} ", Ink.STRONG)]
        edge = self.area.inset(1).row(self.area.height - 1)
        left = max(min(line.x - width_of(spans) // 2, edge.right - width_of(spans)), edge.x)
        # Half of a tick's label would read as another number.
        row = grid[edge][0]
        for index, step in ((left - edge.x - 1, -1), (left - edge.x + width_of(spans), 1)):
            while 0 <= index < len(row) and row[index] & 0xFFFF < 128:
                row[index], index = row[0], index + step
        right = grid.write(left, edge.y, spans, edge.right - left)
        grid.tint(Rect(left, edge.y, right - left, 1), Paper.CHOSEN)


def _lay_marks(row: Cells, marks: Cells) -> None:
    """A grey mark, which is a routine one, gives way to a line."""
    inks = marks >> INK_SHIFT
    np.copyto(
        row, marks, where=(row == BLANK) | ((marks != BLANK) & (inks != Ink.FAINT) & (inks != Ink.MUTED))
    )


def _window(panel: Panel, viewport: Viewport) -> Window:
    window = viewport.window(viewport.axis if panel.has_steps else "time")
    if panel.forecast and panel.traces and not viewport.zoomed:
        full = panel.forecast.full_time - panel.traces[0].shown.timeline.origin
        ends = [window.start + window.span * times for times in (1, 1.5, 2, 3)]
        return window._replace(end=next((end for end in ends if end >= full), ends[2]))
    return window


def _tally(marks: list[Marks]) -> list[tuple[str, int]]:
    return [(kind.sign, len(kind.places)) for kind in marks]
