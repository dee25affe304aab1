"""The widget that draws a page's charts, and the keys and mouse gestures that explore them."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType

from watchtrain.tui.canvas import Canvas, Rect
from watchtrain.tui.chart import Chart, ChartOptions
from watchtrain.tui.keys import CHART_KEYS, Hint
from watchtrain.tui.pages.base import NoticeText, Page
from watchtrain.tui.panels import Panel
from watchtrain.tui.reader import RUNS_LOCK
from watchtrain.tui.run_view import Axis
from watchtrain.tui.state import DashboardState
from watchtrain.tui.text import Line
from watchtrain.tui.theme import Color
from watchtrain.tui.widgets import CanvasView

# The smoothing's radius, as a share of a chart's width.
_SMOOTHINGS = {0.0: "none", 0.008: "light", 0.02: "medium", 0.05: "heavy"}
_WHEEL_ZOOM = 0.75


class ChartRow(NamedTuple):
    """Charts side by side. A panel is made only when it is in view."""

    panels: list[Callable[[], Panel]]
    heading: Line | None = None
    weight: float = 1.0
    slots: int = 0  # where there are fewer panels than slots, the rest stay empty


class ChartLayout(NamedTuple):
    """The rows share the height, unless that gives them less than `min_height`: then they scroll."""

    rows: list[ChartRow]
    min_height: int = 0
    max_height: int = 0


class ChartGrid(CanvasView):
    """One widget for all charts, since mounting one for each of 2,000 metrics would take seconds."""

    def __init__(self, state: DashboardState, arrange: Callable[[Rect], ChartLayout]) -> None:
        super().__init__(state)
        self.add_class("content")
        self.maximised = False
        self.scrolls = False
        self.rows_in_view = 1
        self.selected_key = ""
        self.charts: dict[str, Chart] = {}  # those in view, by their panel's key
        self.pointing = False  # the mouse set the crosshair, so it goes when the mouse leaves
        self._hidden: dict[str, Chart] = {}  # behind a maximised one, with their plots
        self._arrange_charts = arrange
        self._selected = (0, 0)  # row and column
        self._counts: list[int] = []  # of panels, by row
        self._top_row = 0
        self._places: dict[str, tuple[int, int]] = {}
        self._dragged_from: int | None = None

    def redraw(self) -> None:
        if not self.size.area:
            # A key may come before the first paint, and needs to know what there is to choose from.
            self._lay_out(Rect(0, 0, *self.app.size))
        super().redraw()

    def draw(self, canvas: Canvas) -> None:
        if not self.state.runs:
            return
        area = canvas.area
        rows, _, max_height = self._lay_out(area)
        earlier = self._hidden | self.charts
        self._hidden = (self._hidden or self.charts) if self.maximised else {}
        self.charts = {}
        if not rows:
            return
        if self.maximised:
            row, column = self._selected
            self._draw_chart(canvas, area, rows[row].panels[column](), self._selected, earlier)
            return
        if self.scrolls:
            area = area._replace(width=area.width - 1)
            self._draw_scrollbar(canvas, area._replace(x=area.right, width=1))
        in_view = rows[self._top_row : self._top_row + self.rows_in_view]
        height_left = area.height - sum(1 for row in in_view if row.heading)
        weight_left = sum(row.weight for row in in_view)
        for number, (panels, heading, weight, slots) in enumerate(in_view, self._top_row):
            if heading:
                line, area = area.cut(1)
                canvas.write(line.x + 1, line.y, heading, line.width - 2)
            height = min(round(height_left * weight / weight_left), max_height or height_left)
            height_left -= height
            weight_left -= weight
            strip, area = area.cut(height)
            tiles = strip.columns(slots or len(panels))
            for column, make in enumerate(panels):
                self._draw_chart(canvas, tiles[column], make(), (number, column), earlier)

    def select(self, row: int, column: int) -> None:
        if self._counts:
            row = max(min(row, len(self._counts) - 1), 0)
            self._selected = (row, min(column, self._counts[row] - 1))

    def select_next(self, direction: int) -> None:
        if self._counts:
            row, column = self._selected
            column += direction
            if not 0 <= column < self._counts[row]:
                row = (row + direction) % len(self._counts)
                column = 0 if direction > 0 else self._counts[row] - 1
            self._selected = (row, column)

    def move(self, rows: int) -> None:
        if self.maximised:
            self.select_next(1 if rows > 0 else -1)
        else:
            self.select(self._selected[0] + rows, self._selected[1])

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._dragged_from = event.x

    def on_mouse_move(self, event: events.MouseMove) -> None:
        chart = self._plot_at(event)
        if chart and event.button and self._dragged_from is not None:
            with RUNS_LOCK:
                self.state.viewport.pan(chart.window.axis, (self._dragged_from - event.x) / chart.field.width)
            self._dragged_from = event.x
            self.state.on_change()
        elif chart:
            self._point_at(chart, event.x)
        else:
            self.on_leave()

    def on_leave(self) -> None:
        if self.pointing:
            self.pointing = False
            self.state.viewport.crosshair = None
            self.state.on_change()

    def on_click(self, event: events.Click) -> None:
        for key, chart in self.charts.items():
            if chart.area.contains(event.x, event.y):
                self._selected = self._places[key]
                if event.chain == 2:
                    self.maximised = not self.maximised
                self.state.on_change()

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._turn_wheel(event, 1)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._turn_wheel(event, -1)

    def _turn_wheel(self, event: events.MouseEvent, direction: int) -> None:
        if self.scrolls and not event.ctrl:
            self._top_row = max(min(self._top_row + direction, len(self._counts) - self.rows_in_view), 0)
            row, column = self._selected
            self.select(max(min(row, self._top_row + self.rows_in_view - 1), self._top_row), column)
            self.state.on_change()
        elif chart := self._plot_at(event):
            self._point_at(chart, event.x)
            with RUNS_LOCK:
                self.state.viewport.zoom(chart.window.axis, _WHEEL_ZOOM**-direction)

    def _plot_at(self, event: events.MouseEvent) -> Chart | None:
        charts = self.charts.values() if self.state.viewport.runs else ()
        return next((chart for chart in charts if chart.field.contains(event.x, event.y)), None)

    def _point_at(self, chart: Chart, column: int) -> None:
        with RUNS_LOCK:
            self.state.viewport.point_at(chart.window.axis, chart.x_at(column))
        self.pointing = True
        self.state.on_change()

    def _lay_out(self, area: Rect) -> ChartLayout:
        """Scrolls so that the selected chart is in view."""
        layout = self._arrange_charts(area)
        self._counts = [len(row.panels) for row in layout.rows]
        self.select(*self._selected)
        count = len(layout.rows)
        room = max(area.height // layout.min_height, 1) if layout.min_height else count
        self.rows_in_view = min(room, count)
        self.scrolls = room < count and not self.maximised
        row = self._selected[0]
        self._top_row = max(min(self._top_row, row, count - room), row - room + 1, 0)
        return layout

    def _draw_chart(
        self, canvas: Canvas, area: Rect, panel: Panel, place: tuple[int, int], earlier: dict[str, Chart]
    ) -> None:
        chart = earlier.get(panel.key) or Chart()
        self.charts[panel.key] = chart
        self._places[panel.key] = place
        if place == self._selected:
            self.selected_key = panel.key
        options = self.state.chart_options.get(panel.key, ChartOptions())
        if panel.has_steps:
            options = options._replace(smoothing=self.state.smoothing)
        marked = place == self._selected and sum(self._counts) > 1 and not self.maximised
        chart.draw(canvas, area, panel, self.state.viewport, options, marked)

    def _draw_scrollbar(self, canvas: Canvas, track: Rect) -> None:
        count = len(self._counts)
        length = max(track.height * self.rows_in_view // count, 1)
        start = round((track.height - length) * self._top_row / (count - self.rows_in_view))
        canvas.fill(track, "│", Color.FAINT)
        canvas.fill(track._replace(y=track.y + start, height=length), "┃", Color.MUTED)


class ChartPage(Page):
    """A subclass gives `arrange_charts`."""

    BINDINGS: ClassVar[list[BindingType]] = [*CHART_KEYS]
    POLLS = False

    def __init__(self, state: DashboardState) -> None:
        super().__init__(state)
        self.grid = ChartGrid(state, self.arrange_charts)

    def arrange_charts(self, area: Rect) -> ChartLayout:
        raise NotImplementedError

    def compose_content(self) -> ComposeResult:
        yield self.grid

    def draw(self) -> NoticeText | None:
        self.grid.redraw()
        return None

    def hints(self) -> list[Hint]:
        viewport = self.state.viewport
        offers = (
            ("pause", "follow", viewport.paused and viewport.live),
            ("reset", "", viewport.zoomed),
            ("filter", "", self.FILTERS),
            ("open", "restore" if self.grid.maximised else "", True),
            ("crosshair(-1)", "", True),
            ("zoom(0.5)", "", True),
            ("pan(0.25)" if viewport.zoomed else "next_chart(1)", "", True),
            ("log_scale", "", True),
            ("smooth", "", True),
            ("axis", viewport.next_axis, len(viewport.axes) > 1),
            ("pause", "", viewport.live and not viewport.paused),
            ("outliers", "", True),
        )
        return [(action, wording) for action, wording, applies in offers if applies]

    @property
    def behind(self) -> bool:
        return any(chart.behind for chart in self.grid.charts.values())

    @property
    def screen_rows(self) -> int:
        return self.grid.rows_in_view

    @property
    def _axis(self) -> Axis:
        chart = self.grid.charts.get(self.grid.selected_key)
        return chart.window.axis if chart else self.state.viewport.axis

    @property
    def _options(self) -> ChartOptions:
        return self.state.chart_options.get(self.grid.selected_key, ChartOptions())

    def back(self) -> bool:
        viewport = self.state.viewport
        if viewport.crosshair:
            viewport.crosshair = None
        elif self.grid.maximised:
            self.grid.maximised = False
        elif viewport.zoomed:
            viewport.reset()
        else:
            return super().back()
        return True

    def action_move(self, rows: int) -> None:
        self.grid.move(rows)

    def action_move_to_end(self, direction: int) -> None:
        if self.grid.scrolls and not self.state.viewport.crosshair:
            super().action_move_to_end(direction)
        else:
            self.state.viewport.go_to_edge(self._axis, last=direction > 0)

    def action_open(self) -> None:
        self.grid.maximised = not self.grid.maximised
        self.grid.draw_when_painted()  # its size may be about to change

    def action_next_chart(self, direction: int) -> None:
        self.grid.select_next(direction)

    def action_crosshair(self, columns: int) -> None:
        chart = self.grid.charts.get(self.grid.selected_key)
        width = max(chart.field.width, 10) if chart else self.width
        self.state.viewport.move_crosshair(self._axis, columns / width)
        self.grid.pointing = False

    def action_zoom(self, factor: float) -> None:
        self.state.viewport.zoom(self._axis, factor)

    def action_pan(self, share: float) -> None:
        self.state.viewport.pan(self._axis, share)

    def action_pause(self) -> None:
        self.state.viewport.toggle_pause()

    def action_reset(self) -> None:
        self.state.viewport.reset()

    def action_log_scale(self) -> None:
        self.state.chart_options[self.grid.selected_key] = self._options._replace(log=not self._options.log)

    def action_outliers(self) -> None:
        fit_all = not self._options.outliers
        self.state.chart_options[self.grid.selected_key] = self._options._replace(outliers=fit_all)
        self.state.say("This chart fits every value" if fit_all else "Huge values may run off this chart")

    def action_smooth(self) -> None:
        self.state.smoothing = next((size for size in _SMOOTHINGS if size > self.state.smoothing), 0.0)
        self.state.say(f"Smoothing: {_SMOOTHINGS[self.state.smoothing]}")

    def action_axis(self) -> None:
        viewport = self.state.viewport
        if len(viewport.axes) > 1:
            viewport.chosen_axis = viewport.next_axis
        else:
            self.state.say("This log has no clock, only steps")
