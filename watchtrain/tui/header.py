"""The lines above every page: each run's state and progress, and what is wrong."""

from textual.app import ComposeResult

from watchtrain.common import formatting
from watchtrain.model import timing
from watchtrain.records.findings import SEVERITIES, Finding
from watchtrain.report import status
from watchtrain.report.unchecked import all_clear, in_brief, nothing_was_checked
from watchtrain.rules.crash import memory_figures
from watchtrain.tui.canvas import width_of
from watchtrain.tui.run_view import RunView
from watchtrain.tui.state import DashboardState
from watchtrain.tui.text import (
    GAP,
    Line,
    at_most,
    bar,
    finding_span,
    fitted,
    labelled,
    shortened,
    state_span,
    wrapped,
)
from watchtrain.tui.theme import Color, series_color
from watchtrain.tui.widgets import LaidOutOnce, LiveLines, TextView

_FRESH_SECONDS = 3.0
_MAX_NAME_COLUMNS = 32
_MAX_NOTICES = 2
_MAX_VERDICT_LINES = 7
_SAMPLES_SECONDS = 30.0  # that the samples a second are averaged over

_Items = list[tuple[int, Line]]  # as `fitted` takes them


class RunHeader(LaidOutOnce):
    def __init__(self, state: DashboardState) -> None:
        super().__init__()
        self.state = state
        self._status = LiveLines(state)
        self._verdict = TextView(state, id="verdict")
        self._figures: list[_Items] = []
        self._notices: list[Line] = []

    def compose(self) -> ComposeResult:
        yield self._status
        yield self._verdict

    def redraw(self) -> None:
        width, height = self.app.size
        runs = self.state.runs
        self._figures = [_figures(view, width - 2) for view in runs[: max(height // 8, 1)]]
        self._notices = _notice_lines(self.state) if runs else []
        self.show_steps()
        self._verdict.display = bool(runs) and self.state.page != "Findings"
        if self._verdict.display:
            room = min(max(height // 6, 1), _MAX_VERDICT_LINES) if self.state.page == "Overview" else 1
            self._verdict.show(_verdict_lines(runs, width - 2, room))

    def show_steps(self) -> None:
        """Brings each run's state and step count up to date, and leaves the other figures as they are."""
        runs = self.state.runs
        width = self.app.size.width - 2
        lines = [
            fitted([*_name_and_progress(view, runs, width), *figures], width)
            for view, figures in zip(runs, self._figures, strict=False)
        ]
        self._status.show(lines + self._notices)

    def on_click(self) -> None:
        if self._verdict.is_mouse_over:
            self.state.page = "Findings"
            self.state.on_change()


def age_line(state: DashboardState) -> Line:
    """How old the data is: that of the stalest live run, if any is live."""
    if not state.runs:
        return []
    if state.viewport.paused and state.viewport.live:
        return [("paused", Color.WARNING)]
    view = min(state.runs, key=lambda view: (view.state != "running", -view.run.age_seconds))
    age = view.run.age_seconds + view.reader.hung_seconds
    if view.state == "running" and age < _FRESH_SECONDS:
        return [("live", Color.GOOD)]
    color = Color.WARNING if view.state in ("running", "lost") and not view.is_log else Color.MUTED
    count, unit = formatting.duration(max(round(age), 1)).split()[:2]
    return [(f"{count}{unit[0]} old", color)]


def _name_and_progress(view: RunView, runs: list[RunView], width: int) -> _Items:
    """Padded to line up with the other overlaid `runs`."""
    label = view.label
    room = max(min(_MAX_NAME_COLUMNS, width // 4), 4)
    if len(label) > room:
        label = f"{label[: room // 2]}…{label[1 - room + room // 2 :]}"
    name: Line = [(label.ljust(min(max(len(other.label) for other in runs), room)), Color.STRONG)]
    if len(runs) > 1:
        name.insert(0, ("━ ", series_color(runs.index(view))))
    items: _Items = [(0, name)]
    for part in (_state, _progress):
        line = part(view)
        padding = max(width_of(part(other)) for other in runs) - width_of(line)
        items.append((0, [*line, (" " * padding, Color.TEXT)]))
    return items


def _state(view: RunView) -> Line:
    return [state_span(view.state, stalled=view.is_stalled(view.lead))]


def _progress(view: RunView) -> Line:
    total = view.run.total_steps
    return labelled("step", f"{view.run.step:,}") + ([(f"/{total:,}", Color.MUTED)] if total else [])


def _figures(view: RunView, width: int) -> _Items:
    run = view.run
    opening = view.lead.host.opening
    pace = timing.recent_pace(view.lead)
    samples = timing.samples_per_second(run, _SAMPLES_SECONDS)
    ranks_and_nodes = status.ranks_and_nodes(run)
    items: _Items = []
    if total := run.total_steps:
        items.append((7, bar(run.step / total, min(max(width // 8, 8), 24), Color.ACCENT)))
        items.append((4, [(f"{min(run.step * 100 // total, 999)}%", Color.TEXT)]))
    if pace:
        items.append((3, [(formatting.duration(pace.step_seconds), Color.TEXT), ("/step", Color.MUTED)]))
    if samples:
        figure = f"{samples:,.0f}" if samples >= 10 else f"{samples:.2g}"
        items.append((9, [(figure, Color.TEXT), (" samples/s", Color.MUTED)]))
    items += [(1, _time_left(view)), (2, _activity(view, pace))]
    if opening.job:
        items.append((5, labelled("job", opening.job)))
    if ranks_and_nodes:
        items.append((6, [(ranks_and_nodes, Color.MUTED)]))
    if view.is_log:
        items.append((5, [(opening.origin, Color.MUTED)]))
    return items


def _notice_lines(state: DashboardState) -> list[Line]:
    """What is wrong with the recording or with reading it."""
    readers = state.readers
    notices = [
        f"{reader.reference}: {text}" if len(readers) > 1 else text
        for reader in readers
        if (text := reader.problem or reader.waiting)
    ]
    # What is noted about another tool's log says how it was read, and is no alarm.
    color = Color.MUTED if not notices and all(view.is_log for view in state.runs) else Color.WARNING
    notices += [notice for view in state.runs for notice in view.notices]
    notices += [
        f"a newer run, {one.successor}, is live: see the Runs page" for one in readers if one.successor
    ]
    if len(notices) > _MAX_NOTICES:
        notices[_MAX_NOTICES - 1 :] = [" · ".join(notices[_MAX_NOTICES - 1 :])]
    return [[(f"! {notice}", color)] for notice in notices]


def _verdict_lines(runs: list[RunView], width: int, max_lines: int) -> list[Line]:
    """The worst finding in full, as far as the lines allow, and the others in brief."""
    found = [(view, finding) for view in runs for finding in view.active]
    found.sort(key=lambda pair: -SEVERITIES.index(pair[1].severity))
    if not found:
        return [_all_clear(runs)]
    named = len(runs) > 1
    briefs = [_brief(view, finding, named, width, 1)[0] for view, finding in found]
    if max_lines == 1:
        return [briefs[0]]
    view, worst = found[0]
    below: list[Line] = [[("  → ", Color.ACCENT), (worst.advice, Color.TEXT)]] if worst.advice else []
    if view.state not in ("running", "finished") and not view.is_log:
        below.append([GAP, *_last_moments(view, worst, width - 2)])
    spare = max_lines - len(below) - (1 if len(found) > 1 else 0)
    lines = _brief(view, worst, named, width, max(spare, 1))
    if worst.advice:
        below[:1] = at_most(wrapped(below[0], width, 4), max(spare - len(lines) + 1, 1), width)
    lines += below
    if len(found) - 1 <= max_lines - len(lines):
        return lines + briefs[1:]
    others = [
        span
        for owner, finding in found[1:]
        for span in (finding_span(finding), (f" {owner.label}" if named else "", Color.MUTED), GAP)
    ]
    return [*lines[: max_lines - 1], others]


def _all_clear(runs: list[RunView]) -> Line:
    gaps = list({gap.brief: gap for view in runs for gap in view.unchecked}.values())
    if all(nothing_was_checked(view.unchecked) for view in runs):
        return [("○ ", Color.MUTED), (f"{all_clear(runs[0].run, gaps)} {gaps[0].text}", Color.MUTED)]
    text = "No findings"
    if cleared := sum(len(view.groups) for view in runs):
        text += f" now · {cleared} cleared"
    if gaps:
        text += f" · {in_brief(gaps)}"
    return [("✓ ", Color.GOOD), (text, Color.MUTED)]


def _brief(view: RunView, finding: Finding, named: bool, width: int, max_lines: int) -> list[Line]:
    """Where the message must be cut, the place in the code is kept."""
    line = [finding_span(finding), GAP, (f"{view.label}: " if named else "", Color.STRONG)]
    if finding.where is None:
        return at_most(wrapped([*line, (finding.message, Color.TEXT)], width, 2), max_lines, width)
    before, found, after = finding.message.partition(finding.where.short_place)
    place = (finding.where.short_place, Color.ACCENT)
    line.append((before if found else f"{before} · ", Color.TEXT))
    lines = at_most(wrapped([*line, place, (after, Color.TEXT)], width, 2), max_lines, width)
    if any(place in kept for kept in lines):
        return lines
    *upper, last = at_most(wrapped(line, width, 2), max_lines, width)
    return [*upper, [*shortened(last, width - width_of([place]) - 1), (" ", Color.TEXT), place]]


def _last_moments(view: RunView, worst: Finding, width: int) -> Line:
    rank = view.run.ranks.get(worst.rank or 0, view.lead)
    figures: list[tuple[int, Line]] = [(1, [(figure, Color.MUTED)]) for figure in memory_figures(rank)]
    return fitted([(0, [(f"last step {rank.step:,}", Color.MUTED)]), *figures], width)


def _time_left(view: RunView) -> Line:
    lead = view.lead
    if view.state != "running":
        return labelled("ran", formatting.duration(timing.wall_seconds(lead))) if view.axes.timed else []
    eta = status.eta(view.run)
    end = status.job_end(view.run)
    line: Line = [(eta, Color.TEXT)] if eta else []
    if end and status.outlasts_job(view.run):
        line.append((f", but {end}", Color.WARNING))
    elif end:
        line.append((f" ({end})" if eta else end, Color.MUTED))
    return line


def _activity(view: RunView, pace: timing.Pace | None) -> Line:
    """Why the step count stands still, when it does."""
    heartbeat = view.lead.heartbeat
    last = view.lead.history.steps.last("time")
    if view.state != "running" or heartbeat is None or (last is not None and last >= heartbeat.time):
        return []
    if activity := status.activity(view.run):
        return [(activity, Color.ACCENT)]
    idle = view.lead.now - (last or view.lead.started)
    if pace and idle > max(_FRESH_SECONDS, 3 * pace.step_seconds):
        return [(f"no step for {formatting.duration(round(idle))}", Color.WARNING)]
    return []
