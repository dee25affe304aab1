"""What is inside a chart's frame: lines, bands, a limit and a forecast, beside a labelled scale."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from watchtrain.charts import raster
from watchtrain.charts.bounds import value_bounds
from watchtrain.charts.buckets import Blocks, Buckets, Indices, downsample_parts, smoothed
from watchtrain.charts.raster import Cells
from watchtrain.charts.scales import DOTS_ACROSS, DOTS_DOWN, Scale, linear_scale, log_scale
from watchtrain.charts.units import NUMBER, Unit
from watchtrain.records.rows import Floats
from watchtrain.tui.canvas import BLANK, Canvas, Rect, cell
from watchtrain.tui.theme import Color, pale

# What NaN is in a line: the user's own value, a reading that failed, or a row that is about something else.
NanMeaning = Literal["value", "unknown", "absent"]

_GUTTER_COLUMNS = 7  # the same for most charts, so that their crosshairs line up
_COLUMNS_FOR_A_POINT = 5
_COLUMNS_BETWEEN_MARKERS = 5
_RECENT_SAMPLES = 256
_ROOM_TO_GROW = 0.15


class Series(NamedTuple):
    x: Floats
    y: Floats
    color: int
    origin: float = 0.0  # the x that the axis calls zero
    nan: NanMeaning = "value"
    marker: str = ""  # drawn on some of its samples; the line itself then runs behind the others
    parts: Sequence[slice] = (slice(None),)  # the stretches to draw, along which x never falls
    blocks: Blocks | None = None


class PlotSpec(NamedTuple):
    """What is asked for, apart from the lines."""

    width: int
    height: int
    start: float
    end: float
    unit: Unit = NUMBER
    log: bool = False
    smoothing: float = 0.0  # a radius, as a share of the width
    outliers: bool = False
    reach: float | None = None  # the scale goes at least this high
    limit: float | None = None  # marked, if the scale reaches it
    forecast: tuple[float, float, float, float] | None = None  # x and y, from and to


class Plot(NamedTuple):
    cells: Cells
    gutter: int  # columns before the lines begin
    scale: Scale | None  # None if no value is in view


def plot(lines: Sequence[Series], spec: PlotSpec, earlier: Scale | None = None) -> Plot:
    """The `earlier` scale is kept for as long as it suits."""
    gutter = _GUTTER_COLUMNS
    buckets = _buckets(lines, spec, gutter)
    scale = _scale(buckets, spec, earlier)
    ticks = scale.ticks if scale else ()
    needed = min(max((len(label) + 1 for _, label in ticks), default=0), spec.width // 2)
    if needed > gutter:
        gutter = needed
        buckets = _buckets(lines, spec, needed)
    canvas = Canvas(spec.width, spec.height)
    field = Rect(gutter, 0, spec.width - gutter, spec.height)
    for row, label in ticks:
        canvas.write_right(Rect(0, spec.height - 1 - row, gutter - 1, 1), [(label, Color.MUTED)])
    if scale:
        _draw_lines(canvas[field], lines, buckets, spec, scale)
        _draw_forecast(canvas[field], spec, scale)
        _mark_outliers(canvas, field, lines, buckets, spec.unit, scale)
        _draw_limit(canvas, field, spec, scale)
    for line, part in zip(lines, buckets, strict=True):
        if line.nan == "value":
            canvas[field][0, part.non_finite // DOTS_ACROSS] = cell("×", Color.CRITICAL)
    return Plot(canvas.cells, gutter, scale)


def extends(drawn: Plot, line: Series, count: int, start: float, end: float) -> bool:
    """Whether the samples after the first `count` reach another cell, or stand out from those before."""
    new = line.y[count:]
    recent = line.y[max(count - _RECENT_SAMPLES, 0) : count]
    if not len(new) or drawn.scale is None or (line.nan == "value" and not np.isfinite(new).all()):
        return True
    width = drawn.cells.shape[1] - drawn.gutter
    was, now = column_of(line.x[[count - 1, -1]] - line.origin, start, end, width).tolist()
    bounds = [bound.reduce(values) for values in (recent, new) for bound in (np.fmin, np.fmax)]
    low, high, lowest, highest = drawn.scale.dots(np.array(bounds))
    return bool(was != now or lowest < low - 1 or highest > high + 1)


def column_of(x: Floats | float, start: float, end: float, width: int) -> Indices:
    """The cell in which each `x` is drawn, on a field that is `width` cells wide."""
    dots = np.floor((x - start) / (end - start) * (width * DOTS_ACROSS - 1) + 0.5)
    return np.asarray(dots, np.intp) // DOTS_ACROSS


def _buckets(lines: Sequence[Series], spec: PlotSpec, gutter: int) -> list[Buckets]:
    dots = (spec.width - gutter) * DOTS_ACROSS
    return [
        downsample_parts(
            line.x, line.y, line.parts, spec.start + line.origin, spec.end + line.origin, dots, line.blocks
        )
        for line in lines
    ]


def _scale(buckets: list[Buckets], spec: PlotSpec, earlier: Scale | None) -> Scale | None:
    unit = spec.unit
    bounds = value_bounds(buckets, from_zero=unit.from_zero, log=spec.log, outliers=spec.outliers)
    if bounds is None:
        return None
    low = bounds[0]
    high = max(bounds[1], spec.reach or bounds[1])
    if earlier and (earlier.rows, earlier.log) == (spec.height, spec.log):
        if earlier.suits(low, high):
            return earlier
        if not (spec.log or spec.reach):
            # Values that have outgrown one scale are likely to go on that way.
            room = (high - low) * _ROOM_TO_GROW
            if low < earlier.low:
                low = max(low - room, min(low, 0.0))
            if high > earlier.high:
                high += room
    return (log_scale if spec.log else linear_scale)(low, high, spec.height, unit)


def _draw_lines(
    cells: Cells, lines: Sequence[Series], buckets: list[Buckets], spec: PlotSpec, scale: Scale
) -> None:
    radius = spec.smoothing * cells.shape[1] * DOTS_ACROSS
    bands = []
    behind = []
    fronts = []
    markers = []
    for line, part in zip(lines, buckets, strict=True):
        gaps = part.non_finite[:0] if line.nan == "absent" else part.non_finite
        heights = scale.dots(smoothed(part, radius))
        sampled = part.counts > 0
        if radius or (part.counts > 1).any():
            band = raster.joined(part.columns, scale.dots(part.lows), scale.dots(part.highs), gaps)
            bands.append((band, pale(line.color)))
        stroke = raster.joined(part.columns, heights, heights, gaps), line.color
        if line.marker:
            behind.append(stroke)
            markers.append((line, part.columns[sampled], heights[sampled]))
            continue
        fronts.append(stroke)
        if part.counts.sum() * _COLUMNS_FOR_A_POINT <= cells.shape[1] and line.nan != "unknown":
            fronts.append((raster.knots(part.columns[sampled], scale.dots(part.means[sampled])), line.color))
    for layer in reversed(bands):
        raster.paint(cells, [layer])
    raster.paint(cells, behind)
    raster.paint(cells, fronts)
    for line, columns, heights in markers:
        _draw_markers(cells, columns // DOTS_ACROSS, heights, cell(line.marker, line.color))


def _draw_markers(cells: Cells, columns: Indices, heights: Floats, marker: int) -> None:
    """Spaced from the left, so that they stay in place as the line grows. The newest sample has one."""
    last_in_cell = np.diff(columns, append=-1) != 0
    columns = columns[last_in_cell]
    heights = heights[last_in_cell]
    rows = len(cells) - 1 - np.rint(heights).astype(np.intp) // DOTS_DOWN
    free = 0
    for column, row in zip(columns.tolist(), rows.tolist(), strict=True):
        if (column >= free or column == columns[-1]) and 0 <= row < len(cells):
            cells[row, column] = marker
            free = column + _COLUMNS_BETWEEN_MARKERS


def _draw_limit(canvas: Canvas, field: Rect, spec: PlotSpec, scale: Scale) -> None:
    """Behind the lines."""
    if spec.limit is not None:
        row = scale.rows - 1 - round(float(scale.dots(np.array(spec.limit)))) // DOTS_DOWN
        if 0 <= row < scale.rows:
            canvas.fill(Rect(0, row, field.x, 1), " ", Color.TEXT)  # a tick would read as the limit
            _label(canvas, field.row(row), 0, f"limit {spec.unit.figure(spec.limit)} ")
            cells = canvas[field][row]
            cells[cells == BLANK] = cell("╌", Color.FAINT)


def _draw_forecast(cells: Cells, spec: PlotSpec, scale: Scale) -> None:
    if spec.forecast:
        from_x, from_y, to_x, to_y = spec.forecast
        x = np.linspace(spec.start, spec.end, cells.shape[1] * DOTS_ACROSS)
        columns = np.flatnonzero((x >= from_x) & (x <= to_x))[::2]
        heights = scale.dots(np.interp(x[columns], (from_x, to_x), (from_y, to_y)))
        raster.paint(cells, [(raster.Strokes(columns, heights, heights), Color.CRITICAL)])


def _mark_outliers(
    canvas: Canvas, field: Rect, lines: Sequence[Series], buckets: list[Buckets], unit: Unit, scale: Scale
) -> None:
    """An arrow where a line leaves the chart, and the value of the one that goes furthest."""
    for arrow, row, sign in (("↑", 0, 1), ("↓", scale.rows - 1, -1)):
        furthest = []
        for line, part in zip(lines, buckets, strict=True):
            values = part.highs if sign > 0 else part.lows
            heights = scale.dots(values)
            outside = heights >= scale.rows * DOTS_DOWN - 0.5 if sign > 0 else heights < -0.5
            if outside.any():
                canvas[field][row, part.columns[outside] // DOTS_ACROSS] = cell(arrow, line.color)
                index = int((values * sign).argmax())
                furthest.append((values[index] * sign, int(part.columns[index]) // DOTS_ACROSS))
        if furthest:
            value, column = max(furthest)
            _label(canvas, field.row(row), column, unit.figure(float(value * sign)))


def _label(canvas: Canvas, row: Rect, column: int, text: str) -> None:
    """In the free cells nearest to `column`, if there are enough."""
    taken = np.append(0, np.cumsum(canvas[row][0] != BLANK))
    free = np.flatnonzero(taken[len(text) :] == taken[: -len(text)])
    if len(free):
        canvas.write(row.x + int(free[np.abs(free - column).argmin()]), row.y, [(text, Color.MUTED)])
