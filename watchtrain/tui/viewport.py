"""The stretch of the run that all charts show, and the crosshair that they share."""

from typing import Literal, NamedTuple

from watchtrain.charts.scales import round_sizes
from watchtrain.model import timing
from watchtrain.tui.run_view import AXES, Axis, RunView

_MIN_SPAN: dict[Axis, float] = {"steps": 4, "script steps": 4, "time": 0.01}
_ROOM_AHEAD_SECONDS = 30.0
# As multiples of the run so far. Each new end redraws every chart, which a link can seldom afford.
_MAX_ROOM = 0.2
_MAX_ROOM_OVER_A_LINK = 4.0
_ROUND_ENDS = (1, 1.2, 1.4, 1.6, 1.8, 2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 7, 8, 9)


class Window(NamedTuple):
    axis: Axis
    start: float
    end: float

    @property
    def span(self) -> float:
        return self.end - self.start


class Point(NamedTuple):
    axis: Axis
    x: float


class Viewport:
    """A window or point keeps the axis that it was set on; the first run converts it for other charts."""

    def __init__(self) -> None:
        self.runs: list[RunView] = []
        self.chosen_axis: Axis | None = None
        self.paused = False
        self.link: Literal["free", "busy"] | None = None  # over SSH, where plots are redrawn less often
        self.crosshair: Point | None = None
        self._zoom: Window | None = None
        self._whole_when_resumed = False
        self._whole_run_windows: dict[Axis, Window] = {}

    @property
    def axes(self) -> list[Axis]:
        """Those that every run has."""
        return [axis for axis in AXES if all(view.axes.has(axis) for view in self.runs)]

    @property
    def axis(self) -> Axis:
        """Many episodes may end between two updates, so an agent's run opens on the script's steps."""
        has_reward = any(view.metrics.reward for view in self.runs)
        wanted: Axis = self.chosen_axis or ("script steps" if has_reward else "steps")
        return wanted if wanted in self.axes else "steps"

    @property
    def next_axis(self) -> Axis:
        axes = self.axes
        return axes[(axes.index(self.axis) + 1) % len(axes)]

    @property
    def zoomed(self) -> bool:
        return self._zoom is not None

    @property
    def live(self) -> bool:
        return any(view.state == "running" for view in self.runs)

    def show(self, runs: list[RunView]) -> None:
        self.runs = runs
        # A run that is added to the charts may lack the axis that these were set on.
        if any(
            place and place.axis == "script steps" and place.axis not in self.axes
            for place in (self._zoom, self.crosshair)
        ):
            self.reset()
        if runs and self._zoom and not self.paused:
            last = self._extent(self._zoom.axis).end
            if not self._zoom.start <= last <= self._zoom.end:
                room = self._zoom.span * 0.25 if self.live else 0.0
                # A page at a time: a plot that slid with every step would have to be sent anew each time.
                self._zoom = self._placed(self._zoom, last + room)

    def window(self, axis: Axis) -> Window:
        if self._zoom is None:
            return self._whole_run(axis)
        if self._zoom.axis == axis:
            return self._zoom
        own, start, end = self._zoom
        convert = self.runs[0].axes.convert
        start = convert(start, own, axis)
        end = convert(end, own, axis)
        if not self.paused:
            end = max(end, self._extent(axis).end)
        return Window(axis, start, max(end, start + _MIN_SPAN[axis]))

    def crosshair_on(self, axis: Axis) -> float | None:
        point = self.crosshair
        return self.runs[0].axes.convert(point.x, point.axis, axis) if point else None

    def point_at(self, axis: Axis, x: float) -> None:
        extent = self._extent(axis)
        x = min(max(x, extent.start), extent.end)
        self.crosshair = Point(axis, x if axis == "time" else round(x))

    def move_crosshair(self, axis: Axis, share: float) -> None:
        """By a share of the window, and by one step at least. The window follows."""
        window = self.window(axis)
        x = self.crosshair_on(axis)
        if x is None:
            self.point_at(axis, window.end)
            return
        distance = max(abs(share) * window.span, 0.0 if axis == "time" else 1.0)
        self.point_at(axis, x + (distance if share > 0 else -distance))
        self._keep_crosshair_in_view()

    def go_to_edge(self, axis: Axis, *, last: bool) -> None:
        extent = self._extent(axis)
        self.point_at(axis, extent.end if last else extent.start)
        self._keep_crosshair_in_view()

    def zoom(self, axis: Axis, factor: float) -> None:
        """Around the crosshair; without one, around the newest step while that is followed."""
        window = self.window(axis)
        extent = self._extent(axis)
        anchor = self.crosshair_on(axis)
        if anchor is None or not window.start <= anchor <= window.end:
            anchor = (window.start + window.end) / 2 if self.paused else extent.end
        span = max(min(window.span, extent.span) * factor, _MIN_SPAN[axis])
        if span >= extent.span:
            self._zoom = None
            self.paused = False
        else:
            self._look_at(Window(axis, 0, span), anchor + (window.end - anchor) / window.span * span)

    def pan(self, axis: Axis, share: float) -> None:
        if self._zoom:
            window = self.window(axis)
            self._look_at(window, window.end + share * window.span)

    def centre_on(self, axis: Axis, x: float) -> None:
        span = max(self._extent(axis).span / 4, 5 * _MIN_SPAN[axis])
        self._look_at(Window(axis, 0, span), x + span / 2)
        self.point_at(axis, x)

    def toggle_pause(self) -> None:
        self.paused = not self.paused
        if self.paused and not self._zoom:
            self._zoom = self._extent(self.axis)
            self._whole_when_resumed = True
        elif not self.paused:
            self.crosshair = None
            if self._whole_when_resumed:
                self.reset()

    def reset(self) -> None:
        self._zoom = None
        self.crosshair = None
        self.paused = False
        self._whole_when_resumed = False

    def _keep_crosshair_in_view(self) -> None:
        assert self.crosshair
        window = self.window(self.crosshair.axis)
        x = self.crosshair.x
        if self._zoom and not window.start <= x <= window.end:
            self._look_at(window, x + window.span * (0.25 if x > window.end else 0.75))

    def _look_at(self, size: Window, end: float) -> None:
        last = self._extent(size.axis).end
        self._zoom = self._placed(size, min(end, last))
        self.paused = end < last
        self._whole_when_resumed = False

    def _placed(self, size: Window, end: float) -> Window:
        start = max(end - size.span, self._extent(size.axis).start)
        return Window(size.axis, start, start + size.span)

    def _extent(self, axis: Axis) -> Window:
        firsts, lasts = zip(*(view.axes.extent(axis) for view in self.runs), strict=True)
        return Window(axis, min(firsts), max(*lasts, min(firsts) + 1))

    def _whole_run(self, axis: Axis) -> Window:
        """A live run's axis has room to grow into, so that only the tip of each line changes."""
        extent = self._extent(axis)
        held = self._whole_run_windows.get(axis)
        if not self.live:
            return extent
        if not (held and held.start == extent.start and held.span / 12 <= extent.span <= held.span):
            if axis == "steps":
                seconds = timing.wall_seconds_per_step(self.runs[0].lead)
            else:
                seconds = self._extent("time").span / extent.span
            most = extent.span * (_MAX_ROOM_OVER_A_LINK if self.link else _MAX_ROOM)
            ahead = min(_ROOM_AHEAD_SECONDS / seconds, most) if seconds else 0.0
            end = extent.start + next(
                round_sizes(max(extent.span * 1.04, extent.span + ahead, 10), _ROUND_ENDS)
            )
            total = max(view.run.total_steps or 0 for view in self.runs) if axis == "steps" else 0
            held = extent._replace(end=total if extent.end <= total < end else end)
            self._whole_run_windows[axis] = held
        return held
