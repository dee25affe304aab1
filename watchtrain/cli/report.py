import argparse
import json
import math
from collections.abc import Iterator
from typing import Any

from watchtrain.cli import text
from watchtrain.cli.main import RUN_HELP
from watchtrain.common import metric_names
from watchtrain.model import timing, words
from watchtrain.model.hot_lines import hot_lines
from watchtrain.model.rank import Rank
from watchtrain.model.run import Run
from watchtrain.records import tables
from watchtrain.records.findings import KINDS, Finding
from watchtrain.records.lifecycle import Failure
from watchtrain.report.findings import troubles_json
from watchtrain.rules.death import memory_figures
from watchtrain.rules.verdict import Trouble, troubles
from watchtrain.runs.follower import load

_MAX_LINES = 8
_MAX_STACK_LINES = 60
_GROUPS = ("warning", "critical")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", metavar="RUN", help=RUN_HELP)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--fail-on",
        type=_kinds,
        action="extend",
        default=[],
        metavar="KIND,…",
        help="exit with status 1 if the run has or had one of these findings; "
        "'warning' stands for any warning or worse, and 'critical' likewise",
    )


def run(arguments: argparse.Namespace) -> int:
    state = load(arguments.run)
    assert state.lead
    found = troubles(state)
    if arguments.json:
        print(json.dumps(_as_json(state, state.lead, found), indent=2))
    else:
        text.say(_as_text(state, state.lead, found))
    wanted = {*arguments.fail_on, *(_GROUPS if "warning" in arguments.fail_on else ())}
    alarms = [item for one in found for item in (one.finding, *one.symptoms) if item.severity != "info"]
    return int(any(item.kind in wanted or item.severity in wanted for item in alarms))


def _kinds(given: str) -> list[str]:
    kinds = given.lower().replace("_", "-").replace(",", " ").split()
    for kind in kinds:
        if kind not in (*KINDS, *_GROUPS):
            raise argparse.ArgumentTypeError(f"there is no kind {kind!r}; there are {', '.join(KINDS)}")
    return kinds


def _fatal_exception(rank: Rank, found: list[Trouble]) -> Failure | None:
    """The one that the run died of, not those of ranks that only lost their connection."""
    failure = rank.ending.failure if rank.ending and rank.state == "failed" else None
    blamed = [stack for one in found if one.finding.kind == "crash" for stack in one.finding.stacks[:1]]
    is_cause = failure and any(
        (stack.rank, stack.frames) == (rank.number, failure.frames) for stack in blamed
    )
    return failure if is_cause else None


def _as_json(run: Run, lead: Rank, found: list[Trouble]) -> dict[str, Any]:
    pace, opening = timing.pace(lead), lead.host.opening
    failure = next(filter(None, (_fatal_exception(rank, found) for rank in run.current_ranks)), None)
    last_values = {name: float(run.curve(name).values[-1]) for name in run.metrics}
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
            "samples_per_second": timing.samples_per_second(lead),
            "epochs": len(lead.table(tables.EPOCHS)),
            "traceback": failure and failure.traceback,
            "notices": run.notices,
        },
        "time": timing.time_split(lead).shares(),
        "compute_seconds": timing.compute_parts(lead),
        "findings": troubles_json(found),
        "lines": [
            {
                "where": line.frame.place,
                "text": line.frame.text,
                "call": line.call,
                "share": line.share,
                "worker": worker,
            }
            for worker in (False, True)
            for line in hot_lines(lead, worker=worker)[:_MAX_LINES]
        ],
        "metrics": {
            name: value if math.isfinite(value) else str(value) for name, value in last_values.items()
        },
    }


def _as_text(run: Run, lead: Rank, found: list[Trouble]) -> Iterator[str]:
    yield from _heading(run, lead)
    yield from (f"note: {notice}" for notice in run.notices)
    yield ""
    if not found:
        yield "Nothing is wrong so far." if run.state == "running" else "Nothing was found wrong."
        yield ""
    for finding, symptoms in found:
        yield from _finding(finding, symptoms, len(run.ranks) > 1)
        yield ""
    for rank in run.current_ranks:
        if failure := _fatal_exception(rank, found):
            yield from (*failure.traceback.splitlines(), "")
    yield from _where_time_goes(lead)


def _heading(run: Run, lead: Rank) -> Iterator[str]:
    opening, eta = lead.host.opening, timing.eta_seconds(run)
    parts = [f"{run.name}: {run.state}", f"step {text.progress(run.step, run.total_steps)}"]
    parts += [words.duration(timing.wall_seconds(lead))] if opening.timed else []
    parts += [f"ETA {words.duration(eta)}"] if eta is not None else []
    yield " · ".join(parts)
    parts = [f"id {run.id}"] + ([f"job {opening.job}"] if opening.job else [])
    if len(run.ranks) > 1:
        parts.append(
            f"{words.counted(len(run.current_ranks), 'rank')} on {words.counted(len(run.hosts), 'node')}"
        )
    elif opening.host:
        parts.append(opening.host)
    parts += [f"started {text.clock(lead.lives[0][0].time)}"] if opening.timed and lead.lives else []
    yield " · ".join(parts)
    losses = metric_names.training_losses(run.metrics)[:1] + metric_names.validation_losses(run.metrics)[:1]
    parts = [f"{name} {words.number(run.curve(name).values[-1])}" for name in losses]
    if pace := timing.recent_pace(lead, 60):
        waits = "" if pace.wait_seconds is None else f" (wait {words.duration(pace.wait_seconds)})"
        parts.append(f"{words.duration(pace.step_seconds)}/step{waits}")
    if samples := timing.samples_per_second(lead):
        parts.append(f"{words.number(samples)} samples/s")
    yield from filter(None, [" · ".join(parts), " · ".join(memory_figures(lead))])


def _finding(finding: Finding, symptoms: tuple[Finding, ...], several_ranks: bool) -> Iterator[str]:
    onset = "" if finding.step is None else f", from step {finding.step:,}"
    yield f"{finding.severity.upper()} {finding.kind}{onset}{'' if finding.active else ' (cleared)'}"
    yield f"  {finding.message}"
    if finding.where:
        yield f"  at {finding.where.place}: {finding.where.text}".rstrip(": ")
    yield from (f"  - {line}" for line in finding.evidence)
    yield from (f"  - So also {symptom.kind}: {symptom.message}" for symptom in symptoms)
    if finding.advice:
        yield f"  Try: {finding.advice}"
    lines = list(text.stack_lines(finding.stacks if finding.active else (), several_ranks=several_ranks))
    yield from (f"  {line}" for line in lines[:_MAX_STACK_LINES])
    if len(lines) > _MAX_STACK_LINES:
        yield "  … the other stacks are in report --json"


def _where_time_goes(lead: Rank) -> Iterator[str]:
    pace = timing.pace(lead)
    if pace is None:
        return
    split = timing.time_split(lead)
    shares = {name.replace("_", " "): words.percent(share) for name, share in split.shares().items()}
    if pace.wait_seconds is None:
        shares["data wait"] = "unknown"
    if parts := timing.compute_parts(lead):
        listed = ", ".join(f"{name} {words.percent(seconds / sum(split))}" for name, seconds in parts.items())
        shares["compute"] += f" ({listed})"
    yield "Time: " + " · ".join(f"{name} {share}" for name, share in shares.items())
    for worker, title in ((False, "Lines, by share of the trainer's time:"), (True, "In loader workers:")):
        lines = [line for line in hot_lines(lead, worker=worker)[:_MAX_LINES] if line.share >= 0.01]
        if lines:
            yield from ("", title)
            yield from text.columns(
                [
                    (
                        f"{words.percent(line.share):>6}",
                        line.frame.short_place,
                        line.frame.text[:60],
                        line.note,
                    )
                    for line in lines
                ]
            )
