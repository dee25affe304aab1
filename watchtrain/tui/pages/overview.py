"""The first screen."""

from collections.abc import Callable
from functools import partial

from textual.app import ComposeResult

from watchtrain.charts.units import CORES
from watchtrain.common import formatting, metric_names
from watchtrain.model import timing
from watchtrain.records import tables
from watchtrain.records.hardware import GpuError
from watchtrain.tui import panels
from watchtrain.tui.canvas import Rect, width_of
from watchtrain.tui.pages.charts import ChartLayout, ChartPage, ChartRow
from watchtrain.tui.panels import Panel
from watchtrain.tui.run_view import RunView, split_line
from watchtrain.tui.state import DashboardState
from watchtrain.tui.text import Line, fitted, labelled
from watchtrain.tui.theme import Color
from watchtrain.tui.widgets import LiveLines

_HEIGHTS_FOR_ROWS = (0, 12, 34)  # from which there are one, two and three rows of charts
_MAX_CANDIDATES = 64
_METRIC_COLUMNS = 38
_COLUMNS_FOR_TWO = 60
_COLUMNS_FOR_SPLIT = 70


class OverviewPage(ChartPage):
    TITLE = "Overview"

    def __init__(self, state: DashboardState) -> None:
        super().__init__(state)
        self._summary = LiveLines(state)

    def compose_content(self) -> ComposeResult:
        yield self.grid
        yield self._summary

    def draw(self) -> None:
        self._summary.show([] if self.grid.maximised else self._summary_lines(self.width - 2))
        self.grid.redraw()

    def arrange_charts(self, area: Rect) -> ChartLayout:
        return ChartLayout(self._rows(area) or [ChartRow([partial(panels.loss_panel, self.state.runs)])])

    def _rows(self, area: Rect) -> list[ChartRow]:
        """For another tool's log, other metrics stand in for what it lacks."""
        runs = self.state.runs
        ours = not all(view.is_log for view in runs)
        validated = any(view.metrics.validation_loss for view in runs)
        rewarded = any(view.metrics.reward for view in runs)
        wanted = (
            (panels.reward_panel, rewarded),
            (panels.loss_panel, ours or validated or any(view.metrics.training_loss for view in runs)),
            (panels.validation_loss_panel, validated and len(runs) > 1),
            (panels.step_time_panel, ours or any(len(view.lead.history.pace) for view in runs)),
        )
        main: list[Callable[[], Panel]] = [partial(make, runs) for make, known in wanted if known]
        if area.width < _COLUMNS_FOR_TWO and main:
            return [ChartRow([make]) for make in main]
        count = sum(1 for height in _HEIGHTS_FOR_ROWS if area.height >= height)
        across = max(area.width // _METRIC_COLUMNS, 1)
        second: list[Callable[[], Panel]] = []
        if ours and count > 1:
            second = [partial(self._hardware, use=False), partial(self._hardware, use=True)]
            if rewarded and len(main) > across:
                second.insert(0, main.pop())  # the step time makes room for the reward
        rows = [ChartRow(row, weight=weight) for row, weight in ((main, 1.25), (second, 1.0)) if row]
        others = self._other_metrics() if len(rows) < count else []
        rows += [
            ChartRow(others[start : start + across], weight=0.8) for start in range(0, len(others), across)
        ]
        return rows[:count]

    def _other_metrics(self) -> list[Callable[[], Panel]]:
        runs = self.state.runs
        charted = {
            name
            for names in (view.metrics for view in runs)
            for name in (names.reward, names.training_loss, names.validation_loss)
        }
        if len(runs) == 1:
            charted.add(runs[0].metrics.validation_reward)
        others = [
            family for family in self.state.families[:_MAX_CANDIDATES] if family.members[0][1] not in charted
        ]
        others.sort(key=lambda family: not metric_names.is_score(family.members[-1][1]))
        return [partial(panels.family_panel, family, runs) for family in others]

    def _hardware(self, *, use: bool) -> Panel:
        """Memory, or use: of the GPUs if any run has one, else of the host."""
        runs = self.state.runs
        uuids = [panels.own_gpus(view, view.lead.host) for view in runs]
        made = []
        for number, (view, own) in enumerate(zip(runs, uuids, strict=True)):
            host = view.lead.host
            if own and use:
                made.append((number, panels.gpu_use_panel(view, host, own)))
            elif own:
                uuid = panels.fullest_gpu(host, own)
                title = f"{panels.gpu_name(host, uuid) if len(own) > 1 else 'GPU'} memory"
                made.append((number, panels.gpu_memory_panel(view, host, uuid, title)))
            elif not any(uuids) and not view.is_log:
                made.append((number, (panels.cpu_panel if use else panels.host_memory_panel)(view, host)))
        return made[0][1] if len(runs) == 1 else panels.overlaid(made)

    def _summary_lines(self, width: int) -> list[Line]:
        runs = self.state.runs
        first = self.state.first
        if len(runs) > 1:
            longest = min(max(len(view.label) for view in runs), 20)
            lines = [
                split_line(view, self.state.period(view), width, view.label[:longest].ljust(longest))
                for view in runs[:3]
            ]
            return [line for line in lines if line]
        if first.is_log:
            pace = timing.recent_pace(first.lead)
            waits = pace is not None and pace.wait_seconds is not None
            return [split_line(first, self.state.period(first), width)] if waits else []
        host = _host_line(first)
        room = width - width_of(host) - 4
        if room >= _COLUMNS_FOR_SPLIT:
            split = split_line(first, self.state.period(first), room)
            return [[*split, (" " * (width - width_of(split) - width_of(host)), Color.TEXT), *host]]
        return [split_line(first, self.state.period(first), width), host]


def _host_line(view: RunView) -> Line:
    """What the charts leave out: the host's figures, or why there is no GPU."""
    host = view.lead.host
    if not panels.own_gpus(view, host):
        error = host.fact(GpuError)
        return [(f"GPU: {(error and error.reason) or 'none seen in use'}", Color.MUTED)]
    table = host.table(tables.HOST)
    used = formatting.size(table.last("memory_bytes"))
    memory = f"{used} of {formatting.size(table.last('memory_limit_bytes'))}"
    cores = [
        formatting.UNKNOWN if (value := table.last(name)) is None else CORES.figure(value)
        for name in ("cpu_cores", "cpu_limit_cores")
    ]
    return fitted([(0, labelled("RAM", memory)), (0, labelled("CPU", " of ".join(cores)))], 80)
