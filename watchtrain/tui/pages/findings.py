"""Findings, current and past, each with its evidence, advice, source and stacks."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from watchtrain.common import formatting
from watchtrain.records.findings import Finding
from watchtrain.report.unchecked import all_clear
from watchtrain.tui.keys import Hint
from watchtrain.tui.pages.base import NoticeText, TablePage
from watchtrain.tui.run_view import RunView
from watchtrain.tui.table import TableColumn
from watchtrain.tui.text import Line, finding_span, source_lines, stack_lines, wrapped
from watchtrain.tui.theme import Color
from watchtrain.tui.widgets import Details

_MAX_TEXT_COLUMNS = 120  # longer lines are hard to read


class _Entry(NamedTuple):
    view: RunView
    finding: Finding
    is_symptom: bool = False


class FindingsPage(TablePage[_Entry]):
    TITLE = "Findings"
    HAS_DETAILS = True
    COLUMNS = (
        TableColumn(""),
        TableColumn("", drop_order=2),
        TableColumn(""),
        TableColumn("", right=True, drop_order=1),
        TableColumn("", max_width=30),
    )

    def hints(self) -> list[Hint]:
        hints = [("move(1)", ""), ("open", "show on the charts"), ("move_screen(1)", "scroll details")]
        return hints if self.selected else []

    def draw(self) -> NoticeText | None:
        self.show_items([entry for view in self.state.runs for entry in _entries(view)])
        if not self.selected:
            return "No findings", *_all_clear(self.state.runs)
        view, finding, _ = self.selected
        title = [finding_span(finding), (f"  {_when(view, finding)}", Color.MUTED)]
        self.details.show(title, _details(view, finding, min(self.width - Details.MARGIN, _MAX_TEXT_COLUMNS)))
        return None

    def identity(self, item: _Entry) -> Hashable:
        return item.view.reader, item.finding.kind, item.finding.subject, item.finding.time

    def cells(self, item: _Entry) -> list[Line]:
        view, finding, is_symptom = item
        return [
            [("  ↳ " if is_symptom else "", Color.MUTED), finding_span(finding)],
            [(finding.severity if finding.active else "cleared", Color.MUTED)],
            [(view.label, Color.STRONG)] if len(self.state.runs) > 1 else [],
            [] if finding.step is None else [(f"step {finding.step:,}", Color.MUTED)],
            [(finding.message, Color.TEXT if finding.active else Color.MUTED)],
        ]

    def action_open(self) -> None:
        if self.selected:
            view, finding, _ = self.selected
            viewport = self.state.viewport
            viewport.centre_on(viewport.axis, view.axes.place_of(finding, viewport.axis))
            self.state.page = "Overview"


def _entries(view: RunView) -> Iterator[_Entry]:
    for group in view.groups:
        yield _Entry(view, group.finding)
        yield from (_Entry(view, symptom, is_symptom=True) for symptom in group.symptoms)
    yield from (_Entry(view, finding) for finding in view.earlier_findings)


def _when(view: RunView, finding: Finding) -> str:
    parts: list[str] = [finding.severity]
    if finding.step is not None:
        parts.append(f"at step {finding.step:,}")
    if finding.time is not None and view.axes.timed:
        parts.append(f"{formatting.duration(max(finding.time - view.axes.origin, 0))} into the run")
        if finding.cleared is not None and finding.cleared > finding.time:
            parts.append(f"cleared after {formatting.duration(finding.cleared - finding.time)}")
    if finding.rank is not None and len(view.run.ranks) > 1:
        parts.append(f"rank {finding.rank}")
    return " · ".join(parts)


def _all_clear(runs: list[RunView]) -> Iterator[str]:
    for view in runs:
        label = f"{view.label}: " if len(runs) > 1 else ""
        yield label + all_clear(view.run, view.unchecked)
        yield from (f"Not checked: {gap.text}" for gap in view.unchecked)


def _details(view: RunView, finding: Finding, width: int) -> list[Line]:
    lines = wrapped([(finding.message, Color.STRONG)], width)
    if finding.advice:
        lines += wrapped([("→ ", Color.ACCENT), (finding.advice, Color.TEXT)], width, 2)
    if finding.evidence:
        lines += [[], [("Evidence", Color.MUTED)]]
        for item in finding.evidence:
            for number, text in enumerate(item.splitlines()):
                lines += wrapped([("  " if number else "• ", Color.MUTED), (text, Color.TEXT)], width, 2)
    if finding.where:
        lines += [
            [],
            *wrapped(
                [(finding.where.place, Color.ACCENT), (f" in {finding.where.function}", Color.MUTED)], width
            ),
        ]
        lines += source_lines(finding.where, view.reader.excerpt(finding.where) or finding.source)
    ending = view.run.ranks.get(finding.rank or 0, view.lead).ending
    if finding.kind == "crash" and ending and ending.failure:
        lines += [[], [("Traceback", Color.MUTED)]]
        for text in ending.failure.traceback.splitlines():
            lines += wrapped([(text.expandtabs(4), Color.TEXT)], width, 4)
    elif finding.stacks:
        blamed_first = sorted(finding.stacks, key=lambda stack: stack.where != finding.where)
        lines += [[], [("Stacks, innermost first", Color.MUTED)], *stack_lines(blamed_first)]
    return lines
