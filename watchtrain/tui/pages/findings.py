"""Findings, current and past, each with its evidence, advice, source and stacks."""

from collections.abc import Iterator

from watchtrain.charts.grid import Grid, Rect
from watchtrain.charts.inks import Ink
from watchtrain.common import formatting
from watchtrain.records.findings import Finding
from watchtrain.report.unchecked import all_clear
from watchtrain.tui.pages.lists import ListPage
from watchtrain.tui.pages.page import draw_notice
from watchtrain.tui.prose import Line, wrapped
from watchtrain.tui.scrolling import Column
from watchtrain.tui.session import Session
from watchtrain.tui.shown import ShownRun
from watchtrain.tui.signs import finding_span
from watchtrain.tui.stack_lines import source_lines, stack_lines

_WIDEST_PROSE = 120


class FindingsPage(ListPage):
    title = "Findings"
    columns = (
        Column(""),
        Column("", rank=2),
        Column(""),
        Column("", right=True, rank=1),
        Column("", most=30),
    )

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._listed: list[tuple[ShownRun, Finding, bool]] = []  # with whether it is a symptom

    @property
    def hints(self) -> list[tuple[str, str]]:
        return [("down", ""), ("open", "show on the charts"), ("page_down", "scroll details")] * bool(
            self._listed
        )

    def draw(self, grid: Grid, area: Rect) -> None:
        self._list()
        if not self._listed:
            draw_notice(grid, area, "No findings", *_all_clear(self.session.runs))
            return
        upper, lower = area.cut(min(len(self._listed), max(area.height // 4, 3)))
        self.listing.draw(grid, upper, len(self._listed), self._row)
        shown, finding, _ = self._listed[self.listing.chosen]
        inside = grid.box(lower, [finding_span(finding), (f"  {_when(shown, finding)}", Ink.MUTED)]).inset(1)
        self.details.draw(grid, inside, _details(shown, finding, min(inside.width, _WIDEST_PROSE)))

    def _list(self) -> None:
        """The choice stays with its finding when the order changes."""
        chosen = [_identity(*entry[:2]) for entry in self._listed[self.listing.chosen :][:1]]
        self._listed = []
        for shown in self.session.runs:
            for trouble in shown.troubles:
                self._listed += [
                    (shown, found, found is not trouble.finding)
                    for found in (trouble.finding, *trouble.symptoms)
                ]
            self._listed += [(shown, found, False) for found in shown.earlier_findings]
        identities = [_identity(*entry[:2]) for entry in self._listed]
        if chosen and chosen[0] in identities:
            self.listing.chosen = identities.index(chosen[0])

    def _row(self, index: int) -> list[Line]:
        shown, finding, symptom = self._listed[index]
        return [
            [("  ↳ " * symptom, Ink.MUTED), finding_span(finding)],
            [(finding.severity if finding.active else "cleared", Ink.MUTED)],
            [(shown.label, Ink.STRONG)] * (len(self.session.runs) > 1),
            [] if finding.step is None else [(f"step {finding.step:,}", Ink.MUTED)],
            [(finding.message, Ink.TEXT if finding.active else Ink.MUTED)],
        ]

    def do_open(self) -> None:
        if self._listed:
            shown, finding, _ = self._listed[self.listing.chosen]
            viewport = self.session.viewport
            viewport.centre_on(viewport.axis, shown.timeline.place_of(finding, viewport.axis))
            self.session.page = "Overview"


def _identity(shown: ShownRun, finding: Finding) -> tuple[object, ...]:
    return shown.source, finding.kind, finding.subject, finding.time


def _when(shown: ShownRun, finding: Finding) -> str:
    told: list[str] = [finding.severity]
    if finding.step is not None:
        told.append(f"at step {finding.step:,}")
    if finding.time is not None and shown.timeline.timed:
        told.append(f"{formatting.duration(max(finding.time - shown.timeline.origin, 0))} into the run")
        if finding.cleared is not None and finding.cleared > finding.time:
            told.append(f"cleared after {formatting.duration(finding.cleared - finding.time)}")
    if finding.rank is not None and len(shown.run.ranks) > 1:
        told.append(f"rank {finding.rank}")
    return " · ".join(told)


def _all_clear(runs: list[ShownRun]) -> Iterator[str]:
    for shown in runs:
        label = f"{shown.label}: " if len(runs) > 1 else ""
        yield label + all_clear(shown.run, shown.unchecked)
        yield from (f"Not checked: {gap.text}" for gap in shown.unchecked)


def _details(shown: ShownRun, finding: Finding, width: int) -> list[Line]:
    lines = wrapped([(finding.message, Ink.STRONG)], width)
    if finding.advice:
        lines += wrapped([("→ ", Ink.ACCENT), (finding.advice, Ink.TEXT)], width, 2)
    if finding.evidence:
        lines += [[], [("Evidence", Ink.MUTED)]]
        for item in finding.evidence:
            for number, text in enumerate(item.splitlines()):
                lines += wrapped([("  " if number else "• ", Ink.MUTED), (text, Ink.TEXT)], width, 2)
    if finding.where:
        lines += [
            [],
            *wrapped(
                [(finding.where.place, Ink.ACCENT), (f" in {finding.where.function}", Ink.MUTED)], width
            ),
        ]
        lines += source_lines(finding.where, shown.source.excerpt(finding.where) or finding.source)
    ending = shown.run.ranks.get(finding.rank or 0, shown.lead).ending
    if finding.kind == "crash" and ending and ending.failure:
        lines += [[], [("Traceback", Ink.MUTED)]]
        for text in ending.failure.traceback.splitlines():
            lines += wrapped([(text.expandtabs(4), Ink.TEXT)], width, 4)
    elif finding.stacks:
        blamed_first = sorted(finding.stacks, key=lambda stack: stack.where != finding.where)
        lines += [[], [("Stacks, innermost first", Ink.MUTED)], *stack_lines(blamed_first)]
    return lines
