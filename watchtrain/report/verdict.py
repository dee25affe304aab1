"""The whole report on a run, as text and as JSON. The run must have a rank."""

from collections.abc import Iterator
from typing import Any

from watchtrain.model import timing
from watchtrain.model.hot_lines import hot_lines
from watchtrain.model.rank import Rank
from watchtrain.model.run import Run
from watchtrain.records import tables
from watchtrain.records.lifecycle import Failure
from watchtrain.report import status, time_split
from watchtrain.report.findings import group_lines, groups_json
from watchtrain.report.layout import json_number
from watchtrain.report.unchecked import all_clear, unchecked, unchecked_json
from watchtrain.rules.grouping import FindingGroup


def report_lines(run: Run, found: list[FindingGroup]) -> Iterator[str]:
    assert run.lead
    gaps = unchecked(run)
    yield from status.heading(run)
    yield from (f"note: {notice}" for notice in run.notices)
    yield ""
    if not found:
        yield from (all_clear(run, gaps), "")
    for group in found:
        yield from (*group_lines(group, several_ranks=len(run.ranks) > 1), "")
    for rank in run.current_ranks:
        if failure := _fatal_exception(rank, found):
            yield from (*failure.traceback.splitlines(), "")
    if gaps:
        yield from ("Not checked:", *(f"  {gap.text}" for gap in gaps), "")
    yield from time_split.split_lines(run.lead)
    yield from time_split.hot_line_tables(run.lead)


def _fatal_exception(rank: Rank, found: list[FindingGroup]) -> Failure | None:
    """The one that the run died of, not those of ranks that only lost their connection."""
    failure = rank.ending.failure if rank.ending and rank.state == "failed" else None
    blamed = [stack for one in found if one.finding.kind == "crash" for stack in one.finding.stacks[:1]]
    is_cause = failure and any(
        (stack.rank, stack.frames) == (rank.number, failure.frames) for stack in blamed
    )
    return failure if is_cause else None


def report_json(run: Run, found: list[FindingGroup]) -> dict[str, Any]:
    lead = run.lead
    assert lead
    pace = timing.pace(lead)
    opening = lead.host.opening
    failure = next(filter(None, (_fatal_exception(rank, found) for rank in run.current_ranks)), None)
    return {
        "run": {
            "id": run.id,
            "name": run.name,
            "state": run.state,
            "steps": run.step,
            "dropped": run.dropped,
            "total_steps": run.total_steps,
            "eta_seconds": timing.eta_seconds(run),
            "job": opening.job,
            "hosts": [host.name for host in run.hosts],
            "ranks": len(run.current_ranks),
            "attempts": len({host.opening.attempt for host in run.all_hosts.values()}),
            "wall_seconds": timing.wall_seconds(lead) if opening.timed else None,
            "step_seconds": pace and pace.step_seconds,
            "wait_seconds": pace and pace.wait_seconds,
            "samples_per_second": timing.samples_per_second(run),
            "epochs": len(lead.table(tables.EPOCHS)),
            "traceback": failure and failure.traceback,
            "notices": run.notices,
        },
        "time": timing.shares(lead),
        "compute_seconds": timing.compute_parts(lead),
        "findings": groups_json(found),
        "not_checked": unchecked_json(unchecked(run)),
        "lines": [
            {
                "where": line.frame.place,
                "text": line.frame.text,
                "call": line.call,
                "share": line.share,
                "worker": worker,
            }
            for worker in (False, True)
            for line in hot_lines(lead, worker=worker)[: time_split.MAX_HOT_LINES]
        ],
        "profile": time_split.profile_json(lead),
        "metrics": {name: json_number(float(run.curve(name).values[-1])) for name in run.metrics},
    }
