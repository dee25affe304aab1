"""A page of charts: choosing one, and the keys and mouse gestures that explore them."""

from collections.abc import Callable
from typing import NamedTuple

from watchtrain.charts.grid import Grid, Rect
from watchtrain.tui.chart import Chart, Lens
from watchtrain.tui.pages.page import Mouse, Page
from watchtrain.tui.panel import Panel
from watchtrain.tui.prose import Line
from watchtrain.tui.scrolling import draw_scrollbar
from watchtrain.tui.session import Session
from watchtrain.tui.timeline import Axis

_SMOOTHINGS = {0.0: "none", 0.008: "light", 0.02: "medium", 0.05: "heavy"}
_ZOOM_FACTOR, _WHEEL_FACTOR = 0.5, 0.75
_PAN_SHARE = 0.25
_FAR_COLUMNS = 8


class Row(NamedTuple):
    """Charts side by side. A panel is made only when it is in view."""

    panels: list[Callable[[], Panel]]
    heading: Line | None = None
    weight: float = 1.0
    slots: int = 0  # where there are fewer panels than slots, the rest stay empty


class ChartPage(Page):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.maximised = False
        self._chosen = (0, 0)  # row and column
        self._chosen_key = ""
        self._counts: list[int] = []  # of panels, by row
        self._top = 0
        self._scrolls = self._hovering = False
        self._charts: dict[str, Chart] = {}
        self._places: dict[str, tuple[int, int]] = {}

    @property
    def hints(self) -> list[tuple[str, str]]:
        viewport = self.session.viewport
        return [
            *[("pause", "follow")] * (viewport.paused and viewport.live),
            *[("reset", "")] * viewport.zoomed,
            *[("filter", "")] * (self.filter is not None),
            ("open", "restore" if self.maximised else ""),
            ("left", ""),
            ("zoom_in", ""),
            ("pan_right", "") if viewport.zoomed else ("next", ""),
            ("log", ""),
            ("smooth", ""),
            *[("axis", "steps" if viewport.axis == "time" else "time")] * viewport.timed,
            *[("pause", "")] * (not viewport.paused and viewport.live),
            ("outliers", ""),
        ]

    @property
    def behind(self) -> bool:
        return any(chart.behind for chart in self._charts.values())

    def draw_rows(
        self, grid: Grid, area: Rect, rows: list[Row], least_height: int = 0, most_height: int = 0
    ) -> None:
        """All rows share the height, unless that gives them less than `least_height`: then they scroll."""
        self._counts = [len(row.panels) for row in rows]
        earlier, self._charts, self._places = self._charts, {}, {}
        self.choose(*self._chosen)
        if not rows:
            return
        visible = min(max(area.height // least_height, 1), len(rows)) if least_height else len(rows)
        chosen_row, chosen_column = self._chosen
        self._top = max(min(self._top, chosen_row, len(rows) - visible), chosen_row - visible + 1, 0)
        self.page_rows, self._scrolls = visible, visible < len(rows) and not self.maximised
        if self.maximised:
            self._draw_chart(grid, area, rows[chosen_row].panels[chosen_column](), self._chosen, earlier)
            return
        if self._scrolls:
            area = area._replace(width=area.width - 1)
            draw_scrollbar(grid, area._replace(x=area.right, width=1), self._top, visible, len(rows))
        shown = rows[self._top : self._top + visible]
        left, weights = (
            area.height - sum(bool(row.heading) for row in shown),
            sum(row.weight for row in shown),
        )
        for number, row in enumerate(shown, self._top):
            if row.heading:
                heading, area = area.cut(1)
                grid.write(heading.x + 1, heading.y, row.heading, heading.width - 2)
            height = min(round(left * row.weight / weights), most_height or left)
            left, weights = left - height, weights - row.weight
            strip, area = area.cut(height)
            for column, (make, tile) in enumerate(
                zip(row.panels, strip.columns(row.slots or len(row.panels)), strict=False)
            ):
                self._draw_chart(grid, tile, make(), (number, column), earlier)

    def _draw_chart(
        self, grid: Grid, area: Rect, panel: Panel, place: tuple[int, int], earlier: dict[str, Chart]
    ) -> None:
        chart = self._charts[panel.key] = earlier.get(panel.key) or Chart()
        self._places[panel.key] = place
        if place == self._chosen:
            self._chosen_key = panel.key
        smoothing = self.session.smoothing * panel.has_steps
        lens = self.session.lenses.get(panel.key, Lens())._replace(smoothing=smoothing)
        marked = place == self._chosen and sum(self._counts) > 1 and not self.maximised
        chart.draw(grid, area, panel, self.session.viewport, lens, marked)

    def choose(self, row: int, column: int) -> None:
        if self._counts:
            row = max(min(row, len(self._counts) - 1), 0)
            self._chosen = row, min(column, self._counts[row] - 1)

    @property
    def _axis(self) -> Axis:
        chart = self._charts.get(self._chosen_key)
        return chart.window.axis if chart else self.session.viewport.axis

    def move(self, rows: int) -> None:
        if self.maximised:
            self._advance(1 if rows > 0 else -1)
        else:
            self.choose(self._chosen[0] + rows, self._chosen[1])

    def _advance(self, direction: int) -> None:
        if self._counts:
            row, column = self._chosen[0], self._chosen[1] + direction
            if not 0 <= column < self._counts[row]:
                row = (row + direction) % len(self._counts)
                column = 0 if direction > 0 else self._counts[row] - 1
            self._chosen = row, column

    def back(self) -> bool:
        viewport = self.session.viewport
        if viewport.crosshair:
            viewport.crosshair = None
        elif self.maximised:
            self.maximised = False
        elif viewport.zoomed:
            viewport.reset()
        else:
            return super().back()
        return True

    def mouse(self, event: Mouse) -> None:
        viewport = self.session.viewport
        key = next(
            (key for key, chart in self._charts.items() if chart.area.contains(event.x, event.y)), None
        )
        if event.kind == "wheel" and self._scrolls:
            self._top = max(min(self._top + event.amount, len(self._counts) - self.page_rows), 0)
            self.choose(max(min(self._chosen[0], self._top + self.page_rows - 1), self._top), self._chosen[1])
            return
        chart = self._charts[key] if key else None
        if chart and chart.field.contains(event.x, event.y):
            axis = chart.window.axis
            if event.kind == "drag":
                viewport.pan(axis, -event.amount / chart.field.width)
                return
            viewport.point_at(axis, chart.x_at(event.x))
            self._hovering = True
            if event.kind in ("wheel", "zoom"):
                viewport.zoom(axis, _WHEEL_FACTOR**-event.amount)
        elif self._hovering:
            viewport.crosshair, self._hovering = None, False
        if key and event.kind in ("click", "double"):
            self._chosen = self._places[key]
            self.maximised ^= event.kind == "double"

    def do_next(self) -> None:
        self._advance(1)

    def do_previous(self) -> None:
        self._advance(-1)

    def do_open(self) -> None:
        self.maximised = not self.maximised

    def _move_crosshair(self, columns: int) -> None:
        if chart := self._charts.get(self._chosen_key):
            self.session.viewport.move_crosshair(chart.window.axis, columns / max(chart.field.width, 10))
            self._hovering = False

    def do_left(self) -> None:
        self._move_crosshair(-1)

    def do_right(self) -> None:
        self._move_crosshair(1)

    def do_far_left(self) -> None:
        self._move_crosshair(-_FAR_COLUMNS)

    def do_far_right(self) -> None:
        self._move_crosshair(_FAR_COLUMNS)

    def do_first(self) -> None:
        if self._scrolls and not self.session.viewport.crosshair:
            super().do_first()
        else:
            self.session.viewport.go_to_edge(self._axis, last=False)

    def do_last(self) -> None:
        if self._scrolls and not self.session.viewport.crosshair:
            super().do_last()
        else:
            self.session.viewport.go_to_edge(self._axis, last=True)

    def do_zoom_in(self) -> None:
        self.session.viewport.zoom(self._axis, _ZOOM_FACTOR)

    def do_zoom_out(self) -> None:
        self.session.viewport.zoom(self._axis, 1 / _ZOOM_FACTOR)

    def do_pan_left(self) -> None:
        self.session.viewport.pan(self._axis, -_PAN_SHARE)

    def do_pan_right(self) -> None:
        self.session.viewport.pan(self._axis, _PAN_SHARE)

    def do_pause(self) -> None:
        self.session.viewport.toggle_pause()

    def do_reset(self) -> None:
        self.session.viewport.reset()

    def do_log(self) -> None:
        lens = self.session.lenses.get(self._chosen_key, Lens())
        self.session.lenses[self._chosen_key] = lens._replace(log=not lens.log)

    def do_outliers(self) -> None:
        lens = self.session.lenses.get(self._chosen_key, Lens())
        self.session.lenses[self._chosen_key] = lens._replace(outliers=not lens.outliers)
        self.session.say(
            "Huge values may run off this chart" if lens.outliers else "This chart fits every value"
        )

    def do_smooth(self) -> None:
        self.session.smoothing = next((size for size in _SMOOTHINGS if size > self.session.smoothing), 0.0)
        self.session.say(f"Smoothing: {_SMOOTHINGS[self.session.smoothing]}")

    def do_axis(self) -> None:
        viewport = self.session.viewport
        if viewport.timed:
            viewport.prefers_time = not viewport.prefers_time
        else:
            self.session.say("This log has no clock, only steps")
