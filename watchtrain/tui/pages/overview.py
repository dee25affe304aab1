"""The first screen."""

from collections.abc import Callable
from functools import partial

from watchtrain.charts.grid import Grid, Rect, width_of
from watchtrain.charts.inks import Ink
from watchtrain.model import words
from watchtrain.records import tables
from watchtrain.records.hardware import GpuTrouble
from watchtrain.tui import hardware_panels as hardware
from watchtrain.tui.metric_panels import family_panel, loss_panel, step_time_panel
from watchtrain.tui.pages.charts import ChartPage, Row
from watchtrain.tui.panel import Panel
from watchtrain.tui.prose import Line, fitted, labelled
from watchtrain.tui.shown import ShownRun
from watchtrain.tui.time_split import split_line

_ROWS_FOR_METRICS = 34
_ROWS_FOR_HARDWARE = 12
_METRIC_COLUMNS = 38
_COLUMNS_FOR_TWO = 60


class Overview(ChartPage):
    title = "Overview"

    def draw(self, grid: Grid, area: Rect) -> None:
        runs = self.session.runs
        below = [] if self.maximised else self._summary_lines(area.width - 2)
        area, rest = area.cut(area.height - len(below))
        grid.write_lines(rest.inset(1), below)
        logs_only = all(shown.is_log for shown in runs)
        main: list[Callable[[], Panel]] = [partial(loss_panel, runs), partial(step_time_panel, runs)]
        if logs_only:
            has_loss = any(shown.metrics.training_loss or shown.metrics.validation_loss for shown in runs)
            has_pace = any(len(shown.lead.history.pace) for shown in runs)
            main = [make for make, known in zip(main, (has_loss, has_pace), strict=True) if known]
        rows = [Row(main, weight=1.25)] if main else []
        if area.width < _COLUMNS_FOR_TWO:
            rows = [Row([make]) for make in main]
        elif area.height >= _ROWS_FOR_HARDWARE:
            rows += [] if logs_only else [Row([partial(self._hardware, kind) for kind in range(2)])]
        others, across = self._other_metrics(), max(area.width // _METRIC_COLUMNS, 1)
        for _ in range(
            (area.height >= _ROWS_FOR_METRICS)
            + (logs_only and area.height >= _ROWS_FOR_HARDWARE)
            + (not rows)
        ):
            rows += [Row(others[:across], weight=0.75)] if others else []
            others = others[across:]
        self.draw_rows(grid, area, rows or [Row([partial(loss_panel, runs)])])

    def _other_metrics(self) -> list[Callable[[], Panel]]:
        runs = self.session.runs
        charted = {
            name for shown in runs for name in (shown.metrics.training_loss, shown.metrics.validation_loss)
        }
        others = [family for family in self.session.families[:64] if family.members[0][1] not in charted]
        others.sort(key=lambda family: all(label == "train" for label, _ in family.members))
        return [partial(family_panel, family, runs) for family in others]

    def _hardware(self, kind: int) -> Panel:
        """Memory, or use: of the GPUs if any run has one, else of the host."""
        runs = self.session.runs
        cards = [hardware.own_cards(shown, shown.lead.host) for shown in runs]
        panels = []
        for number, (shown, own) in enumerate(zip(runs, cards, strict=True)):
            host = shown.lead.host
            if own and kind:
                panels.append((number, hardware.gpu_use_panel(shown, host, own)))
            elif own:
                card = hardware.fullest_card(host, own)
                title = f"{hardware.card_name(host, card) if len(own) > 1 else 'GPU'} memory"
                panels.append((number, hardware.gpu_memory_panel(shown, host, card, title)))
            elif not any(cards) and not shown.is_log:
                panels.append(
                    (number, (hardware.cpu_panel if kind else hardware.host_memory_panel)(shown, host))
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
            return []
        host = _host_line(first)
        room = width - width_of(host) - 4
        if room >= 72:
            split = split_line(first, self.session.period(first), room)
            return [[*split, (" " * (width - width_of(split) - width_of(host)), Ink.TEXT), *host]]
        return [split_line(first, self.session.period(first), width), host]


def _host_line(shown: ShownRun) -> Line:
    """What the charts leave out: the host's figures, or why there is no GPU."""
    host = shown.lead.host
    if not hardware.own_cards(shown, host):
        trouble = host.fact(GpuTrouble)
        return [(f"GPU: {(trouble and trouble.reason) or 'this run uses none'}", Ink.MUTED)]
    table = host.table(tables.HOST)
    memory = f"{words.size(table.last('memory_bytes'))} of {words.size(table.last('memory_limit_bytes'))}"
    cores = [
        words.UNKNOWN
        if (value := table.last(name)) is None
        else f"{value:.2g}"
        if value < 10
        else f"{value:.0f}"
        for name in ("cpu_cores", "cpu_limit_cores")
    ]
    return fitted([(0, labelled("RAM", memory)), (0, labelled("CPU", " of ".join(cores)))], 80)
