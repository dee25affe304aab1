"""A chart's title, with each line's name and value: the latest, or the one under the crosshair."""

import math

from watchtrain.charts.grid import Grid, Rect, width_of
from watchtrain.charts.inks import Ink
from watchtrain.common import formatting
from watchtrain.tui.panel import Panel, Trace
from watchtrain.tui.prose import GAP, Line, flowed
from watchtrain.tui.viewport import Window

_FIGURE_COLUMNS = 6
_ROWS_PER_LEGEND_ROW = 7
_MAX_LEGEND_ROWS = 4


def items(panel: Panel, window: Window, crosshair: float | None, paused: bool) -> list[Line]:
    """One for each trace."""
    listed = []
    for trace in panel.traces:
        elsewhere = ""
        if crosshair is not None or paused:
            x = window.end if crosshair is None else crosshair
            index = trace.nearest(trace.shown.timeline.time_at(window.axis, x))
            value = float(trace.values[index])
            if crosshair is not None and window.axis == "steps" and trace.steps is not None:
                elsewhere = f" @{trace.steps[index]:,.0f}" * bool(trace.steps[index] != x)
        else:
            value = float(trace.values[-1]) if trace.latest is None else trace.latest
        figure = panel.unit.figure(value) if crosshair is None else panel.unit.exact(value)
        name = "".join(f"{part} " for part in (trace.marker, trace.label) if part)
        listed.append([(name, trace.ink), _figure(panel, trace, value, figure), (elsewhere, Ink.MUTED)])
    return listed


def draw(grid: Grid, area: Rect, panel: Panel, listed: list[Line], ways: list[str], chosen: bool) -> int:
    """In the top border of `area`, and below it if need be. Returns the rows that it took below.

    A trace without a label goes by the title. `ways` say how the chart is being looked at.
    """
    top, sign = area.inset(2).row(0), "▸ " * chosen
    width = top.width - 2
    title: Line = [(sign, Ink.ACCENT), (panel.title, Ink.STRONG)]
    if listed and not panel.traces[0].label:
        # The figure matters more than the start of a long name.
        room = max(width - len(sign) - width_of(listed[0]) - 1, 5)
        name = panel.title if len(panel.title) <= room else f"…{panel.title[1 - room :]}"
        title, listed = [title[0], (name, panel.traces[0].ink), (" ", Ink.TEXT), *listed[0]], listed[1:]
    most = 1 + min(area.height // _ROWS_PER_LEGEND_ROW, _MAX_LEGEND_ROWS)
    if (
        len({trace.shown for trace in panel.traces}) > 1
        and len(flowed([title, *listed], width, most + 1)) > most
    ):
        # The status lines give each run's colour, so its figure matters more here than its name.
        listed = [[("━ ", run_ink), (figure.rstrip(), ink)] for (_, run_ink), (figure, ink), _ in listed]
    lines = flowed([title, *filter(None, [panel.alert]), *listed], width, most)
    right = grid.write(top.x, top.y, [(" ", Ink.TEXT), *lines[0], (" ", Ink.TEXT)], top.width)
    note, mode = panel.note, [(" · ".join(ways), Ink.ACCENT)] * bool(ways)
    for corner in ([*note, GAP, *mode] if note and mode else [], mode, note):
        if corner and right + width_of(corner) + 3 <= top.right:
            grid.write_right(top, [(" ", Ink.TEXT), *corner, (" ", Ink.TEXT)])
            break
    grid.write_lines(area.inset(3, 1), lines[1:])
    return len(lines) - 1


def _figure(panel: Panel, trace: Trace, value: float, figure: str) -> tuple[str, int]:
    if trace.nan != "value":
        return formatting.UNKNOWN if math.isnan(value) else figure, Ink.STRONG
    # Padded, or all that follows would jump about whenever the last digit is a zero.
    padded = figure if trace is panel.traces[-1] and not panel.alert else figure.ljust(_FIGURE_COLUMNS)
    return padded, Ink.STRONG if math.isfinite(value) else Ink.CRITICAL
