"""The lines above every page: each run's state and progress, and what is wrong."""

from watchtrain.charts.grid import width_of
from watchtrain.charts.inks import Ink, series_ink
from watchtrain.common import formatting
from watchtrain.model import timing
from watchtrain.records.findings import SEVERITIES, Finding
from watchtrain.report import status
from watchtrain.report.unchecked import all_clear, in_brief, nothing_was_checked
from watchtrain.rules.crash import memory_figures
from watchtrain.tui.prose import GAP, Line, at_most, bar, fitted, labelled, shortened, wrapped
from watchtrain.tui.shown import ShownRun
from watchtrain.tui.signs import finding_span, state_span

_FRESH_SECONDS = 3.0
_LONGEST_NAME = 32


def status_line(shown: ShownRun, runs: list[ShownRun], width: int) -> Line:
    """`runs` are all that are overlaid."""
    run = shown.run
    label = shown.label
    most = max(min(_LONGEST_NAME, width // 4), 4)
    label = label if len(label) <= most else f"{label[: most // 2]}…{label[1 - most + most // 2 :]}"
    name: Line = [(label, Ink.STRONG)]
    state, state_ink = state_span(shown.state)
    if len(runs) > 1:
        longest = min(max(len(other.label) for other in runs), most)
        name = [("━ ", series_ink(runs.index(shown))), (label.ljust(longest), Ink.STRONG)]
        state = state.ljust(max(len(state_span(other.state)[0]) for other in runs))
    step = run.step
    total = run.total_steps
    progress = _progress(shown)
    progress.append(
        (" " * (max(width_of(_progress(other)) for other in runs) - width_of(progress)), Ink.TEXT)
    )
    gauge: Line = []
    share: Line = []
    if total:
        gauge = bar(step / total, min(max(width // 8, 8), 24), Ink.ACCENT)
        share = [(f"{min(step * 100 // total, 999)}%", Ink.TEXT)]
    pace = timing.recent_pace(shown.lead)
    last = shown.lead.history.pace.last("time") or 0.0
    samples = timing.samples_per_second(shown.lead, last - 30)
    job = shown.lead.host.opening.job
    ranks_and_nodes = status.ranks_and_nodes(run)
    items: list[tuple[int, Line]] = [
        (0, name),
        (0, [(state, state_ink)]),
        (0, progress),
        (7, gauge),
        (4, share),
        (3, [(formatting.duration(pace.step_seconds), Ink.TEXT), ("/step", Ink.MUTED)] if pace else []),
        (
            9,
            [(f"{samples:,.0f}" if samples >= 10 else f"{samples:.2g}", Ink.TEXT), (" samples/s", Ink.MUTED)]
            if samples and not ranks_and_nodes
            else [],
        ),
        (1, _time_left(shown)),
        (2, _doing(shown, pace)),
        (5, labelled("job", job) if job else []),
        (6, [(ranks_and_nodes, Ink.MUTED)] if ranks_and_nodes else []),
        (5, [(shown.lead.host.opening.origin, Ink.MUTED)] if shown.is_log else []),
    ]
    return fitted(items, width)


def _progress(shown: ShownRun) -> Line:
    total = shown.run.total_steps
    return labelled("step", f"{shown.run.step:,}") + ([(f"/{total:,}", Ink.MUTED)] if total else [])


def freshness(shown: ShownRun) -> Line:
    """The age of the data."""
    age = shown.run.age_seconds + shown.source.hung_seconds
    if shown.state == "running" and age < _FRESH_SECONDS:
        return [("live", Ink.GOOD)]
    ink = Ink.WARNING if shown.state in ("running", "lost") and not shown.is_log else Ink.MUTED
    count, unit = formatting.duration(max(round(age), 1)).split()[:2]
    return [(f"{count}{unit[0]} old", ink)]


def verdict_lines(runs: list[ShownRun], width: int, most: int) -> list[Line]:
    """The worst finding in full, as far as `most` lines allow, and the others in brief."""
    found = [(shown, finding) for shown in runs for finding in shown.active]
    found.sort(key=lambda pair: -SEVERITIES.index(pair[1].severity))
    if not found:
        return [_all_clear(runs)]
    briefs = [_brief(shown, finding, len(runs) > 1, width, 1)[0] for shown, finding in found]
    shown, worst = found[0]
    below: list[Line] = [[("  → ", Ink.ACCENT), (worst.advice, Ink.TEXT)]] if worst.advice else []
    if shown.state not in ("running", "finished") and not shown.is_log:
        below.append([GAP, *_last_moments(shown, worst, width - 2)])
    if most == 1:
        return [briefs[0]]
    spare = most - len(below) - (len(found) > 1)
    lines = _brief(shown, worst, len(runs) > 1, width, max(spare, 1))
    if worst.advice:
        below[:1] = at_most(wrapped(below[0], width, 4), max(spare - len(lines) + 1, 1))
    lines += below
    if len(found) - 1 <= most - len(lines):
        return lines + briefs[1:]
    others = [
        span
        for owner, finding in found[1:]
        for span in (finding_span(finding), (f" {owner.label}" * (len(runs) > 1), Ink.MUTED), GAP)
    ]
    return [*lines[: most - 1], others]


def _all_clear(runs: list[ShownRun]) -> Line:
    gaps = list({gap.brief: gap for shown in runs for gap in shown.unchecked}.values())
    if all(nothing_was_checked(shown.unchecked) for shown in runs):
        return [("○ ", Ink.MUTED), (f"{all_clear(runs[0].run, gaps)} {gaps[0].text}", Ink.MUTED)]
    text = "No findings"
    if cleared := sum(len(shown.troubles) for shown in runs):
        text += f" now · {cleared} cleared"
    if gaps:
        text += f" · {in_brief(gaps)}"
    return [("✓ ", Ink.GOOD), (text, Ink.MUTED)]


def _brief(shown: ShownRun, finding: Finding, named: bool, width: int, most: int) -> list[Line]:
    """On `most` lines. Where the message must be cut, the place in the code is kept."""
    line = [finding_span(finding), GAP, *[(f"{shown.label}: ", Ink.STRONG)] * named]
    if finding.where is None:
        return at_most(wrapped([*line, (finding.message, Ink.TEXT)], width, 2), most)
    before, found, after = finding.message.partition(finding.where.short_place)
    place = finding.where.short_place, Ink.ACCENT
    line.append((before if found else f"{before} · ", Ink.TEXT))
    lines = wrapped([*line, place, (after, Ink.TEXT)], width, 2)
    if len(wrapped([*line, place], width, 2)) <= most:
        return at_most(lines, most)
    *upper, last = at_most(lines, most)
    return [*upper, [*shortened(last, width - width_of([place]) - 2), ("… ", Ink.TEXT), place]]


def _last_moments(shown: ShownRun, worst: Finding, width: int) -> Line:
    rank = shown.run.ranks.get(worst.rank or 0, shown.lead)
    figures: list[tuple[int, Line]] = [(1, [(figure, Ink.MUTED)]) for figure in memory_figures(rank)]
    return fitted([(0, [(f"last step {rank.step:,}", Ink.MUTED)]), *figures], width)


def _time_left(shown: ShownRun) -> Line:
    lead = shown.lead
    if shown.state != "running":
        return labelled("ran", formatting.duration(timing.wall_seconds(lead))) if shown.timeline.timed else []
    eta = status.eta(shown.run)
    end = status.job_end(shown.run)
    line: Line = [(eta, Ink.TEXT)] if eta else []
    if end and status.outlasts_job(shown.run):
        line.append((f", but {end}", Ink.WARNING))
    elif end:
        line.append((f" ({end})" if eta else end, Ink.MUTED))
    return line


def _doing(shown: ShownRun, pace: timing.Pace | None) -> Line:
    """Why the step count stands still, when it does."""
    pulse = shown.lead.pulse
    last = shown.lead.history.steps.last("time")
    if shown.state != "running" or pulse is None or (last is not None and last >= pulse.time):
        return []
    if activity := status.activity(shown.run):
        return [(activity, Ink.ACCENT)]
    idle = shown.lead.now - (last or shown.lead.started)
    if pace and idle > max(_FRESH_SECONDS, 3 * pace.step_seconds):
        return [(f"no step for {formatting.duration(round(idle))}", Ink.WARNING)]
    return []
