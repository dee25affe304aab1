"""Every logged metric."""

from functools import partial

from watchtrain.charts.grid import Grid, Rect
from watchtrain.charts.inks import Ink
from watchtrain.common import formatting
from watchtrain.tui.metric_panels import Family, family_panel
from watchtrain.tui.pages.charts import ChartPage, Row
from watchtrain.tui.pages.page import draw_notice
from watchtrain.tui.panel import Panel
from watchtrain.tui.prose import Line
from watchtrain.tui.session import Session

_MIN_COLUMNS, _MIN_ROWS = 39, 9
_MAX_ROWS = 28


class MetricsPage(ChartPage):
    title = "Metrics"
    filter = ""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._rows: list[Row] = []
        self._made_for: object = None
        self._filtered_by = self.filter

    def draw(self, grid: Grid, area: Rect) -> None:
        asked = self.session.families, self.filter, area
        if self.filter != self._filtered_by:
            self._filtered_by = self.filter
            self.choose(0, 0)
        if asked != self._made_for:
            self._rows, self._made_for = self._arrange(area), asked
        self.draw_rows(
            grid, area, self._rows, _MIN_ROWS + (area.height > 30) * 3, _MAX_ROWS * (len(self._rows) > 1)
        )
        if not self._rows and self.filter:
            draw_notice(grid, area, f"No metric matches “{self.filter}”")
        elif not self._rows:
            draw_notice(
                grid, area, "No metrics yet", "watch.step(loss, lr=lr) and watch.log(accuracy=…) record them."
            )

    def _arrange(self, area: Rect) -> list[Row]:
        matching = [
            family
            for family in self.session.families
            if self.matches(" ".join(name for _, name in family.members))
        ]
        by_prefix: dict[str, list[Family]] = {}
        for family in matching:
            by_prefix.setdefault(family.prefix, []).append(family)
        groups: dict[str, list[Family]] = {"": []}
        for prefix, group in by_prefix.items():
            groups.setdefault(prefix if len(group) > 1 else "", []).extend(group)
        most = max(min(area.width // _MIN_COLUMNS, 4), 1)
        # A few charts get more width each.
        across = next((count for count in range(1, most) if len(matching) <= count * count), most)
        rows = []
        for prefix, group in groups.items():
            for start in range(0, len(group), across):
                heading: Line = [
                    (prefix, Ink.ACCENT),
                    (f"  {formatting.counted(len(group), 'chart')}", Ink.MUTED),
                ]
                panels = [partial(self._panel, family) for family in group[start : start + across]]
                rows.append(Row([*panels], heading if prefix and not start else None, slots=across))
        return rows

    def _panel(self, family: Family) -> Panel:
        return family_panel(family, self.session.runs)
