"""What a chart is of."""

from dataclasses import dataclass, field
from typing import NamedTuple

from watchtrain.charts.grid import Span
from watchtrain.charts.plot import Line, NanMeaning
from watchtrain.charts.units import NUMBER, Unit
from watchtrain.model.table import Table
from watchtrain.records.findings import Forecast
from watchtrain.records.rows import Floats
from watchtrain.tui.shown import ShownRun
from watchtrain.tui.timeline import Axis


class Trace(NamedTuple):
    """One line. A metric has steps; a reading of the hardware has times only."""

    label: str
    shown: ShownRun
    ink: int
    times: Floats
    values: Floats
    steps: Floats | None = None
    metric: str = ""
    marker: str = ""
    nan: NanMeaning = "value"
    latest: float | None = None  # a steadier figure for the legend than the last value

    @classmethod
    def of_metric(cls, label: str, shown: ShownRun, ink: int, metric: str) -> "Trace":
        curve = shown.run.curve(metric)
        return cls(label, shown, ink, curve.times, curve.values, curve.steps, metric)

    @classmethod
    def of_column(cls, label: str, shown: ShownRun, ink: int, table: Table, column: str) -> "Trace":
        return cls(label, shown, ink, table.time, table[column], nan="unknown")

    def line(self, axis: Axis) -> Line:
        if axis == "time":
            return Line(self.times, self.values, self.ink, self.shown.timeline.origin, self.nan, self.marker)
        assert self.steps is not None
        parts = self.shown.run.history_of(self.metric).lineage_parts(self.metric)
        return Line(self.steps, self.values, self.ink, 0.0, self.nan, self.marker, parts)

    def nearest(self, time: float) -> int:
        after = min(int(self.times.searchsorted(time)), len(self.times) - 1)
        return after - bool(after and time - self.times[after - 1] < self.times[after] - time)


@dataclass
class Panel:
    key: str  # the same from frame to frame, and unique on its page
    title: str
    traces: list[Trace]
    unit: Unit = NUMBER
    reach: float | None = None
    limit: float | None = None
    forecast: Forecast | None = None
    alert: list[Span] = field(default_factory=list)  # ahead of the other lines' figures
    note: list[Span] = field(default_factory=list)  # at the right of the title, where there is room
    empty: str = "Nothing recorded yet"

    def __post_init__(self) -> None:
        self.traces = [trace for trace in self.traces if len(trace.values)]

    @property
    def has_steps(self) -> bool:
        return all(trace.steps is not None for trace in self.traces)
