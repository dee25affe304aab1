"""Every logged metric."""

from functools import partial

from watchtrain.common import formatting
from watchtrain.tui.canvas import Rect
from watchtrain.tui.pages.base import NoticeText
from watchtrain.tui.pages.charts import ChartLayout, ChartPage, ChartRow
from watchtrain.tui.panels import MetricFamily, Panel, family_panel
from watchtrain.tui.state import DashboardState
from watchtrain.tui.text import Line
from watchtrain.tui.theme import Color

_MIN_COLUMNS = 39
_MIN_ROWS = 9
_MIN_ROWS_WHEN_TALL = 12
_TALL_ROWS = 30
_MAX_ROWS = 28


class MetricsPage(ChartPage):
    TITLE = "Metrics"
    FILTERS = True

    def __init__(self, state: DashboardState) -> None:
        super().__init__(state)
        self._matching: list[MetricFamily] = []
        self._matched: tuple[list[MetricFamily], str] = ([], "")  # from which families, by which filter
        self._rows: dict[int, list[ChartRow]] = {}  # by width

    def draw(self) -> NoticeText | None:
        if self.filter != self._matched[1]:
            self.grid.select(0, 0)
        if (self.state.families, self.filter) != self._matched:
            self._matched = (self.state.families, self.filter)
            self._rows.clear()
            self._matching = [
                family
                for family in self.state.families
                if self.matches(" ".join(name for _, name in family.members))
            ]
        if self._matching:
            return super().draw()
        if self.filter:
            return (f"No metric matches “{self.filter}”",)
        return "No metrics yet", "watch.step(loss, lr=lr) and watch.log(accuracy=…) record them."

    def arrange_charts(self, area: Rect) -> ChartLayout:
        if area.width not in self._rows:
            self._rows[area.width] = self._group_into_rows(self._matching, area.width)
        rows = self._rows[area.width]
        min_height = _MIN_ROWS_WHEN_TALL if area.height > _TALL_ROWS else _MIN_ROWS
        return ChartLayout(rows, min_height, _MAX_ROWS if len(rows) > 1 else 0)

    def _group_into_rows(self, matching: list[MetricFamily], width: int) -> list[ChartRow]:
        by_prefix: dict[str, list[MetricFamily]] = {}
        for family in matching:
            by_prefix.setdefault(family.prefix, []).append(family)
        groups: dict[str, list[MetricFamily]] = {"": []}
        for prefix, group in by_prefix.items():
            groups.setdefault(prefix if len(group) > 1 else "", []).extend(group)
        max_across = max(min(width // _MIN_COLUMNS, 4), 1)
        # A few charts get more width each.
        across = next((count for count in range(1, max_across) if len(matching) <= count * count), max_across)
        rows = []
        for prefix, group in groups.items():
            for start in range(0, len(group), across):
                heading: Line = [
                    (prefix, Color.ACCENT),
                    (f"  {formatting.counted(len(group), 'chart')}", Color.MUTED),
                ]
                panels = [partial(self._panel, family) for family in group[start : start + across]]
                rows.append(ChartRow([*panels], heading if prefix and not start else None, slots=across))
        return rows

    def _panel(self, family: MetricFamily) -> Panel:
        return family_panel(family, self.state.runs)
