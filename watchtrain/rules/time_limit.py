"""`time-limit`: the job will be ended before the run is done."""

import math
from collections.abc import Iterator

from watchtrain.common import formatting
from watchtrain.model import timing
from watchtrain.model.run import Run
from watchtrain.records import tables
from watchtrain.records.findings import Finding
from watchtrain.records.lifecycle import Deadline
from watchtrain.records.progress import InferredLength
from watchtrain.rules.rule import Context, Rule

# The limits are judgements, unless a comment gives their source.
# The first steps are slow for reasons that pass.
_MIN_STEPS = 5
_MIN_SECONDS = 5.0
# The ETA's error falls as the run goes on: it must overshoot by this much over the root of the steps seen.
_DOUBT = 0.5
# It clears only when the run needs less than this share of the time left, so that it does not flicker.
_CLEAR_SHARE = 0.95
# The advice asks for a little more time than the run seems to need.
_TIMES_NEEDED = 1.1
# A job that still runs so long after its end has been given more time.
_OVERDUE_SECONDS = 120.0


def seconds_left(run: Run) -> float | None:
    """At the latest news from the first host that knows the job's end, and on that host's clock."""
    return next((end.time - host.now for host in run.hosts if (end := host.fact(Deadline))), None)


def last_checkpoint(run: Run) -> str:
    """Words that end a sentence, such as `the last checkpoint was 5 min ago, at step 200`."""
    saved = [
        (rank.now - table.time[-1], int(table["step"][-1]))
        for rank in run.current_ranks
        if len(table := rank.table(tables.PHASES, tables.CHECKPOINT))
    ]
    if not saved:
        return "no checkpoint has been seen"
    age, step = min(saved)
    when = "ago" if run.state == "running" else "before the end"
    return f"the last checkpoint was {formatting.duration(max(round(age), 1))} {when}, at step {step:,}"


def _check(context: Context) -> Iterator[Finding]:
    run = context.run
    left = seconds_left(run)
    eta = timing.eta_seconds(run)
    if left is None or not eta or left < -_OVERDUE_SECONDS or run.lead is None or run.total_steps is None:
        return
    length = run.lead.fact(InferredLength)
    if not run.planned_steps and length and length.source != "loops":
        return  # a schedule or a bar does not rule out that the run stops early
    pace = timing.pace_in_attempt(run.lead)
    if pace is None or pace.steps < _MIN_STEPS or pace.steps * pace.step_seconds < _MIN_SECONDS:
        return
    left = max(left, 0.0)
    margin = _CLEAR_SHARE if context.is_firing("time-limit") else 1 + _DOUBT / math.sqrt(pace.steps)
    if eta > left * margin:
        reached = run.step + int((run.total_steps - run.step) * min(left / eta, 1.0))
        needed = formatting.duration((run.lead.now - run.lead.started + eta) * _TIMES_NEEDED)
        yield Finding(
            "time-limit",
            "warning",
            f"The job ends in {formatting.duration(left)}, near step {reached:,} of {run.total_steps:,}, "
            f"but the run needs {formatting.duration(eta)} more; {last_checkpoint(run)}",
            f"Save a checkpoint before then and resume from it, or ask for about {needed} in all.",
        )


RULES = (Rule("time-limit", _check, "run", fire_after_seconds=4.0, clear_after_seconds=0.0),)
