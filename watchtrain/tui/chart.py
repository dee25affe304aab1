"""One chart: a frame with a legend, an x axis and a crosshair, around a plot."""

import math
import time
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from watchtrain.charts import scales
from watchtrain.charts.buckets import Indices
from watchtrain.charts.raster import COLOR_SHIFT, Cells
from watchtrain.common import formatting
from watchtrain.tui.canvas import BLANK, Canvas, Rect, Span, cell, width_of
from watchtrain.tui.panels import Panel, Trace
from watchtrain.tui.plot import Plot, PlotSpec, column_of, extends, plot
from watchtrain.tui.run_view import Marks
from watchtrain.tui.text import GAP, Line, flowed, wrapped
from watchtrain.tui.theme import Background, Color
from watchtrain.tui.viewport import Viewport, Window

_MIN_WIDTH = 18
_MIN_HEIGHT = 4
_FIGURE_COLUMNS = 6
_ROWS_PER_LEGEND_ROW = 7
_MAX_LEGEND_ROWS = 4

# A plot is redrawn at once when new steps would visibly extend it, except over SSH. Otherwise it waits for
# these seconds, the longer ones while the link is busy. The shares cap the time that is spent on redrawing.
_REDRAW_SECONDS = 0.45
_HELD_REDRAW_SECONDS = 10.0
_REDRAW_SHARE = 0.005
_EXTENDING_SHARE = 0.02
_KEPT_PLOTS = 8  # so that going back to an earlier zoom, scale or size draws nothing anew
_COLUMNS_PER_ROUTINE_MARK = 3
_ROWS_FOR_MARKS = 10  # a chart this high has a row for its marks; in others they share the lowest


class ChartOptions(NamedTuple):
    """How the user wants to see a chart."""

    log: bool = False
    smoothing: float = 0.0
    outliers: bool = False


class Chart:
    """Lives from frame to frame, to hold its scale still and its plot ready."""

    def __init__(self) -> None:
        self.area = Rect(0, 0, 0, 0)
        self.field = Rect(0, 0, 0, 0)
        self.window = Window("steps", 0, 1)
        self.behind = False  # the plot lacks the newest values
        self._plot: Plot | None = None
        self._kept_plots: dict[Hashable, Plot] = {}  # of the present content, the last one shown last
        self._axis: Cells | None = None
        self._marks: list[Marks] = []
        self._asked: Hashable = None
        self._content: tuple[tuple[int, bytes], ...] = ()  # each trace's length and last value
        self._drawn_at = 0.0
        self._drawing_seconds = 0.0

    def x_at(self, column: int) -> float:
        return self.window.start + (column - self.field.x) / max(self.field.width - 1, 1) * self.window.span

    def draw(
        self,
        canvas: Canvas,
        area: Rect,
        panel: Panel,
        viewport: Viewport,
        options: ChartOptions,
        selected: bool,
    ) -> None:
        self.area = area
        self.behind = False
        self.window = _window(panel, viewport)
        border = Color.MUTED if selected else Color.FAINT
        inside = canvas.box(area, color=border)
        self.field = inside._replace(width=0)
        crosshair = viewport.crosshair_on(self.window.axis)
        modes = [word for word, on in (("log", options.log), ("smoothed", options.smoothing)) if on]
        if self.window.axis == "script steps":
            modes.append("by script step")  # or the axis would seem to contradict the header's step count
        items = _legend_items(panel, self.window, crosshair, viewport.paused)
        inside = inside.cut(_draw_legend(canvas, area, panel, items, modes, selected))[1]
        if area.width < _MIN_WIDTH or area.height < _MIN_HEIGHT:
            return
        if not panel.traces:
            canvas.write_centred(inside, wrapped([(panel.empty, Color.MUTED)], inside.width - 4))
            return
        drawn, axis = self._plotted(inside, panel, options, viewport, border)
        self.field = Rect(inside.x + drawn.gutter, inside.y, inside.width - drawn.gutter, len(drawn.cells))
        canvas.paste(inside.x, inside.y, drawn.cells)
        canvas.paste(inside.x, inside.bottom, axis[1:])
        _lay_marks(canvas[inside.row(inside.height - 1)][0], axis[0])
        if drawn.scale is None and (drawn.cells == BLANK).all():
            nothing = "No values above zero in view" if options.log else "No values in view"
            canvas.write_centred(inside, [[(nothing, Color.MUTED)]])
        if crosshair is not None and self.window.start <= crosshair <= self.window.end:
            self._draw_crosshair(canvas, crosshair)

    def _plotted(
        self, inside: Rect, panel: Panel, options: ChartOptions, viewport: Viewport, border: int
    ) -> tuple[Plot, Cells]:
        axis, start, end = self.window
        view = panel.traces[0].view
        rows = inside.height - 1 if inside.height >= _ROWS_FOR_MARKS else inside.height
        forecast = None
        if panel.forecast:
            now, used, then, limit, _ = panel.forecast
            forecast = now - view.axes.origin, used, then - view.axes.origin, limit
        spec = PlotSpec(
            inside.width, rows, start, end, panel.unit, *options, panel.reach, panel.limit, forecast
        )
        asked = spec, axis, tuple((trace.view.reader, trace.label, trace.color) for trace in panel.traces)
        content = tuple((len(trace.values), trace.values[-1:].tobytes()) for trace in panel.traces)
        self.behind = content != self._content
        if self._plot is None or asked != self._asked or (self.behind and self._is_due(panel, viewport)):
            used = time.thread_time()
            earlier = self._plot.scale if self._plot and not viewport.zoomed and viewport.live else None
            if self.behind:
                self._kept_plots.clear()
            kept = self._kept_plots.pop(asked, None)
            self._plot = kept or plot([trace.series(axis) for trace in panel.traces], spec, earlier)
            self._kept_plots[asked] = self._plot
            if len(self._kept_plots) > _KEPT_PLOTS:
                del self._kept_plots[next(iter(self._kept_plots))]
            self._asked = asked
            self._content = content
            self.behind = False
            self._drawn_at = time.monotonic()
            if not kept:
                self._drawing_seconds = time.thread_time() - used
            self._axis = None
        marks = viewport.runs[0].marks(axis)
        if (
            self._axis is None
            or self._axis[-1, 0] != cell("─", border)
            or _mark_counts(marks) != _mark_counts(self._marks)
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
            extends(self._plot, trace.series(axis), drawn, start, end)
            for trace, (drawn, _) in zip(panel.traces, self._content, strict=True)
        )

    def _x_axis(self, width: int, gutter: int, border: int) -> Cells:
        """A row of marks, and the bottom border with the labels."""
        canvas = Canvas(width, 2)
        field_width = width - gutter
        for marks in self._marks:
            columns = self._columns(marks, field_width)
            if not marks.routine or len(columns) * _COLUMNS_PER_ROUTINE_MARK <= field_width:
                canvas.cells[0, columns + gutter] = cell(marks.icon, marks.color)
        canvas.fill(canvas.area.row(1), "─", border)
        axis, start, end = self.window
        ticks = scales.time_ticks if axis == "time" else scales.step_ticks
        free = 1
        for x, label in ticks(start, end, field_width):
            left = gutter + int(column_of(x, start, end, field_width)) - (len(label) + 1) // 2
            left = min(left, width - len(label) - 2)
            if left >= free:
                free = canvas.write(left, 1, [(f" {label} ", Color.MUTED)]) + 1
        return canvas.cells

    def _columns(self, marks: Marks, width: int) -> Indices:
        if not len(marks.places):
            return np.empty(0, np.intp)
        _, start, end = self.window
        in_view = marks.places[(marks.places >= start) & (marks.places <= end)]
        # Not np.unique, whose first call imports numpy.ma and so delays the first screen.
        return np.flatnonzero(np.bincount(column_of(in_view, start, end, width)))

    def _draw_crosshair(self, canvas: Canvas, x: float) -> None:
        axis, start, end = self.window
        column = int(column_of(x, start, end, self.field.width))
        line = self.field._replace(x=self.field.x + column, width=1)
        cells = canvas[line]
        cells[cells == BLANK] = cell("│", Color.MUTED)
        canvas.tint(line, Background.BAR)
        if axis == "time":
            label = scales.clock(round(x, 3 if end - start < 30 else 0))
        else:
            label = f"{axis.removesuffix('s')} {x:,.0f}"
        here = [marks.name for marks in self._marks if column in self._columns(marks, self.field.width)]
        spans: list[Span] = [(f" {' · '.join([label, *here[-1:]])} ", Color.STRONG)]
        edge = self.area.inset(1).row(self.area.height - 1)
        left = max(min(line.x - width_of(spans) // 2, edge.right - width_of(spans)), edge.x)
        # Half of a tick's label would read as another number.
        row = canvas[edge][0]
        for index, step in ((left - edge.x - 1, -1), (left - edge.x + width_of(spans), 1)):
            while 0 <= index < len(row) and row[index] & 0xFFFF < 128:
                row[index] = row[0]
                index += step
        right = canvas.write(left, edge.y, spans, edge.right - left)
        canvas.tint(Rect(left, edge.y, right - left, 1), Background.SELECTED)


def _lay_marks(row: Cells, marks: Cells) -> None:
    """A grey mark, which is a routine one, gives way to a line."""
    colors = marks >> COLOR_SHIFT  # compared with plain ints, since NumPy is slow to take an enum
    np.copyto(
        row,
        marks,
        where=(row == BLANK)
        | ((marks != BLANK) & (colors != int(Color.FAINT)) & (colors != int(Color.MUTED))),
    )


def _window(panel: Panel, viewport: Viewport) -> Window:
    window = viewport.window(viewport.axis if panel.has_steps else "time")
    if panel.forecast and panel.traces and not viewport.zoomed:
        full = panel.forecast.full_time - panel.traces[0].view.axes.origin
        ends = [window.start + window.span * times for times in (1, 1.5, 2, 3)]
        return window._replace(end=next((end for end in ends if end >= full), ends[2]))
    return window


def _mark_counts(marks: list[Marks]) -> list[tuple[str, int]]:
    return [(kind.icon, len(kind.places)) for kind in marks]


def _legend_items(panel: Panel, window: Window, crosshair: float | None, paused: bool) -> list[Line]:
    """One for each trace."""
    listed = []
    for trace in panel.traces:
        elsewhere = ""
        if crosshair is not None or paused:
            x = window.end if crosshair is None else crosshair
            index = trace.nearest(trace.view.axes.time_at(window.axis, x))
            value = float(trace.values[index])
            if crosshair is not None and window.axis != "time":
                step = trace.steps_on(window.axis)[index]
                elsewhere = "" if step == x else f" @{step:,.0f}"
        else:
            value = float(trace.values[-1]) if trace.latest is None else trace.latest
        figure = panel.unit.figure(value) if crosshair is None else panel.unit.exact(value)
        name = "".join(f"{part} " for part in (trace.marker, trace.label) if part)
        listed.append([(name, trace.color), _figure(panel, trace, value, figure), (elsewhere, Color.MUTED)])
    return listed


def _draw_legend(
    canvas: Canvas, area: Rect, panel: Panel, listed: list[Line], modes: list[str], selected: bool
) -> int:
    """In the top border of `area`, and below it if need be. Returns the rows that it took below.

    A trace without a label goes by the title. `modes` say how the chart is being looked at.
    """
    top = area.inset(2).row(0)
    icon = "▸ " if selected else ""
    width = top.width - 2
    title: Line = [(icon, Color.ACCENT), (panel.title, Color.STRONG)]
    if listed and not panel.traces[0].label:
        # The figure matters more than the start of a long name.
        room = max(width - len(icon) - width_of(listed[0]) - 1, 5)
        name = panel.title if len(panel.title) <= room else f"…{panel.title[1 - room :]}"
        title = [title[0], (name, panel.traces[0].color), (" ", Color.TEXT), *listed[0]]
        listed = listed[1:]
    max_lines = 1 + min(area.height // _ROWS_PER_LEGEND_ROW, _MAX_LEGEND_ROWS)
    if (
        len({trace.view for trace in panel.traces}) > 1
        and len(flowed([title, *listed], width, max_lines + 1)) > max_lines
    ):
        # The status lines give each run's colour, so its figure matters more here than its name.
        listed = [
            [("━ ", run_color), (figure.rstrip(), color)] for (_, run_color), (figure, color), _ in listed
        ]
    lines = flowed([title, *filter(None, [panel.alert]), *listed], width, max_lines)
    right = canvas.write(top.x, top.y, [(" ", Color.TEXT), *lines[0], (" ", Color.TEXT)], top.width)
    note = panel.note
    mode = [(" · ".join(modes), Color.ACCENT)] if modes else []
    for corner in ([*note, GAP, *mode] if note and mode else [], mode, note):
        if corner and right + width_of(corner) + 3 <= top.right:
            canvas.write_right(top, [(" ", Color.TEXT), *corner, (" ", Color.TEXT)])
            break
    canvas.write_lines(area.inset(3, 1), lines[1:])
    return len(lines) - 1


def _figure(panel: Panel, trace: Trace, value: float, figure: str) -> tuple[str, int]:
    if trace.nan != "value":
        return formatting.UNKNOWN if math.isnan(value) else figure, Color.STRONG
    # Padded, or all that follows would jump about whenever the last digit is a zero.
    padded = figure if trace is panel.traces[-1] and not panel.alert else figure.ljust(_FIGURE_COLUMNS)
    return padded, Color.STRONG if math.isfinite(value) else Color.CRITICAL
