"""The first screen."""

from collections.abc import Callable
from functools import partial

from watchtrain.charts.grid import Grid, Rect, width_of
from watchtrain.charts.inks import Ink
from watchtrain.charts.units import CORES
from watchtrain.common import formatting, metric_names
from watchtrain.model import timing
from watchtrain.records import tables
from watchtrain.records.hardware import GpuTrouble
from watchtrain.tui import hardware_panels as hardware
from watchtrain.tui.metric_panels import (
    family_panel,
    loss_panel,
    step_time_panel,
    validation_loss_panel,
)
from watchtrain.tui.pages.charts import ChartPage, Row
from watchtrain.tui.panel import Panel
from watchtrain.tui.prose import Line, fitted, labelled
from watchtrain.tui.shown import ShownRun
from watchtrain.tui.time_split import split_line

_ROWS_FOR_TWO, _ROWS_FOR_THREE = 12, 34
_MAX_CANDIDATES = 64
_METRIC_COLUMNS = 38
_COLUMNS_FOR_TWO = 60
_COLUMNS_FOR_SPLIT = 70


class Overview(ChartPage):
    title = "Overview"

    def draw(self, grid: Grid, area: Rect) -> None:
        runs = self.session.runs
        below = [] if self.maximised else self._summary_lines(area.width - 2)
        area, rest = area.cut(area.height - len(below))
        grid.write_lines(rest.inset(1), below)
        self.draw_rows(grid, area, self._rows(area) or [Row([partial(loss_panel, runs)])])

    def _rows(self, area: Rect) -> list[Row]:
        """For another tool's log, other metrics stand in for what it lacks."""
        runs = self.session.runs
        ours = not all(shown.is_log for shown in runs)
        validated = any(shown.metrics.validation_loss for shown in runs)
        wanted = (
            (loss_panel, ours or validated or any(shown.metrics.training_loss for shown in runs)),
            (validation_loss_panel, validated and len(runs) > 1),
            (step_time_panel, ours or any(len(shown.lead.history.pace) for shown in runs)),
        )
        main: list[Callable[[], Panel]] = [partial(make, runs) for make, known in wanted if known]
        if area.width < _COLUMNS_FOR_TWO and main:
            return [Row([make]) for make in main]
        rows = [Row(main, weight=1.25)] if main else []
        count = 1 + (area.height >= _ROWS_FOR_TWO) + (area.height >= _ROWS_FOR_THREE)
        if ours and count > 1:
            rows.append(Row([partial(self._hardware, use=False), partial(self._hardware, use=True)]))
        across = max(area.width // _METRIC_COLUMNS, 1)
        others = self._other_metrics() if len(rows) < count else []
        rows += [Row(others[start : start + across], weight=0.8) for start in range(0, len(others), across)]
        return rows[:count]

    def _other_metrics(self) -> list[Callable[[], Panel]]:
        runs = self.session.runs
        charted = {
            name for shown in runs for name in (shown.metrics.training_loss, shown.metrics.validation_loss)
        }
        others = [
            family
            for family in self.session.families[:_MAX_CANDIDATES]
            if family.members[0][1] not in charted
        ]
        others.sort(key=lambda family: not metric_names.is_score(family.members[-1][1]))
        return [partial(family_panel, family, runs) for family in others]

    def _hardware(self, *, use: bool) -> Panel:
        """Memory, or use: of the GPUs if any run has one, else of the host."""
        runs = self.session.runs
        cards = [hardware.own_cards(shown, shown.lead.host) for shown in runs]
        panels = []
        for number, (shown, own) in enumerate(zip(runs, cards, strict=True)):
            host = shown.lead.host
            if own and use:
                panels.append((number, hardware.gpu_use_panel(shown, host, own)))
            elif own:
                card = hardware.fullest_card(host, own)
                title = f"{hardware.card_name(host, card) if len(own) > 1 else 'GPU'} memory"
                panels.append((number, hardware.gpu_memory_panel(shown, host, card, title)))
            elif not any(cards) and not shown.is_log:
                panels.append(
                    (number, (hardware.cpu_panel if use else hardware.host_memory_panel)(shown, host))
                )
        return panels[0][1] if len(runs) == 1 else hardware.overlaid(panels)

    def _summary_lines(self, width: int) -> list[Line]:
        runs, first = self.session.runs, self.session.first
        if len(runs) > 1:
            longest = min(max(len(shown.label) for shown in runs), 20)
            lines = [
                split_line(shown, self.session.period(shown), width, shown.label[:longest].ljust(longest))
                for shown in runs[:3]
            ]
            return [line for line in lines if line]
        if first.is_log:
            pace = timing.recent_pace(first.lead)
            waits = pace is not None and pace.wait_seconds is not None
            return [split_line(first, self.session.period(first), width)] if waits else []
        host = _host_line(first)
        room = width - width_of(host) - 4
        if room >= _COLUMNS_FOR_SPLIT:
            split = split_line(first, self.session.period(first), room)
            return [[*split, (" " * (width - width_of(split) - width_of(host)), Ink.TEXT), *host]]
        return [split_line(first, self.session.period(first), width), host]


def _host_line(shown: ShownRun) -> Line:
    """What the charts leave out: the host's figures, or why there is no GPU."""
    host = shown.lead.host
    if not hardware.own_cards(shown, host):
        trouble = host.fact(GpuTrouble)
        return [(f"GPU: {(trouble and trouble.reason) or 'none seen in use'}", Ink.MUTED)]
    table = host.table(tables.HOST)
    used = formatting.size(table.last("memory_bytes"))
    memory = f"{used} of {formatting.size(table.last('memory_limit_bytes'))}"
    cores = [
        formatting.UNKNOWN if (value := table.last(name)) is None else CORES.figure(value)
        for name in ("cpu_cores", "cpu_limit_cores")
    ]
    return fitted([(0, labelled("RAM", memory)), (0, labelled("CPU", " of ".join(cores)))], 80)
