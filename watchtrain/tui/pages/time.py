"""Where the wall time went, and the hottest lines, over the range that the charts show."""

from functools import partial

from watchtrain.charts.grid import Grid, Rect
from watchtrain.charts.inks import Ink, pale, series_ink
from watchtrain.charts.scales import clock
from watchtrain.common import formatting
from watchtrain.model import timing
from watchtrain.model.hot_lines import HotLine, hot_lines
from watchtrain.records import tables
from watchtrain.records.stacks import Site
from watchtrain.tui.metric_panels import step_time_panel
from watchtrain.tui.pages.charts import ChartPage, Row
from watchtrain.tui.pages.page import Mouse, draw_notice
from watchtrain.tui.prose import Line, bar
from watchtrain.tui.scrolling import Column, Listing
from watchtrain.tui.session import Session
from watchtrain.tui.time_split import parts


class TimePage(ChartPage):
    title = "Time"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._listing = Listing(
            Column("share", right=True),
            Column("", rank=3),
            Column("time", right=True, rank=2),
            Column("line"),
            Column("in", rank=1),
            Column("calls", most=28),
            Column("code", most=16),
        )

    @property
    def hints(self) -> list[tuple[str, str]]:
        return [("down", "lines"), *(hint for hint in super().hints if hint[0] != "next")]

    def draw(self, grid: Grid, area: Rect) -> None:
        chart = [Row([partial(step_time_panel, self.session.runs[:1])])]
        if self.maximised:
            self.draw_rows(grid, area, chart)
            return
        period = self.session.period(self.session.first)
        upper, lower = area.cut(min(max(area.height * 2 // 5, 9), 16, area.height // 2 + 1))
        width = min(max(area.width // 3, 40), area.width // 2)
        self.draw_rows(grid, upper._replace(x=upper.x + width, width=upper.width - width), chart)
        viewport, scope = self.session.viewport, "the whole run"
        if viewport.zoomed:
            axis, start, end = viewport.window(viewport.axis)
            scope = (
                f"steps {start:,.0f}–{end:,.0f}"
                if axis == "steps"
                else f"{clock(round(start))}–{clock(round(end))}"
            )
        inside = grid.box(upper._replace(width=width), [("wall time", Ink.STRONG), (f"  {scope}", Ink.MUTED)])
        lines = self._split_lines(period, inside.inset(1))
        grid.write_lines(inside.inset(1), lines or [[("Not measured", Ink.MUTED)]])
        self._draw_hot_lines(grid, lower, period)

    def _split_lines(self, period: tuple[float, float], area: Rect) -> list[Line]:
        shown = self.session.first
        listed = parts(shown, period)
        total = sum(part.seconds for part in listed)
        within = timing.compute_parts(shown.lead, *period)
        rows = []
        for name, ink, _, seconds in listed:
            rows.append((name, ink, seconds))
            if name in ("compute", "steps") and len(listed) + len(within) <= area.height:
                rows += [(f"  {piece}", pale(ink), amount) for piece, amount in within.items()]
        return [
            [
                (f"{name:<12}", Ink.MUTED if name[0] == " " else Ink.TEXT),
                (f"{formatting.percent(seconds / total):>4} ", Ink.STRONG if name[0] != " " else Ink.MUTED),
                *bar(seconds / total, max(area.width - 28, 0), ink),
                (f" {formatting.duration(seconds):>10}", Ink.MUTED),
            ]
            for name, ink, seconds in rows
        ]

    def _draw_hot_lines(self, grid: Grid, area: Rect, period: tuple[float, float]) -> None:
        shown = self.session.first
        ranked = [
            (line, worker)
            for worker in (False, True)
            for line in hot_lines(shown.lead, *period, worker=worker)
        ]
        ranked.sort(key=lambda pair: -pair[0].share)
        note = "  shares of the trainer's time, or of the workers'" * any(worker for _, worker in ranked)
        inside = grid.box(area, [("hottest lines", Ink.STRONG), (note, Ink.MUTED)])
        if not ranked:
            reason = "Another tool's log does not say where the time went." if shown.is_log else ""
            draw_notice(grid, inside, "No samples in this range", reason)
            return
        # A line that runs in several phases goes by the one in which it took longest.
        sites = {(site.frame, site.worker): site for site in reversed(shown.lead.profile.seconds(*period))}

        def row(index: int) -> list[Line]:
            line, worker = ranked[index]
            return _row(line, sites[line.frame, worker])

        self.page_rows = max(inside.height - 2, 1)
        self._listing.draw(grid, inside, len(ranked), row)

    def move(self, rows: int) -> None:
        self._listing.move(rows)

    def mouse(self, event: Mouse) -> None:
        if not self.maximised and self._listing.area.contains(event.x, event.y) and event.kind == "wheel":
            self.move(event.amount)
        elif self.maximised or event.kind != "click" or not self._listing.choose_at(event.x, event.y):
            super().mouse(event)


def _row(line: HotLine, site: Site) -> list[Line]:
    part = "worker" if site.worker else "wait" if site.fetching else "step"
    if site.phase != tables.TRAINING and not site.worker:
        part = site.phase
    ink = series_ink({"step": 0, "wait": 1, "worker": 1, tables.CHECKPOINT: 3}.get(part, 2))
    return [
        [(formatting.percent(line.share), Ink.STRONG)],
        bar(line.share, 14, ink),
        [(formatting.duration(line.seconds), Ink.MUTED)],
        [(site.frame.short_place, Ink.ACCENT if site.frame.own else Ink.MUTED)],
        [(part, Ink.MUTED)],
        [(line.note, Ink.TEXT)] * bool(line.note),
        [(site.frame.text.strip() or site.frame.function, Ink.MUTED)],
    ]
