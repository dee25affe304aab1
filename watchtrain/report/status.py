"""How a run stands: its progress, losses, pace and time left."""

from collections.abc import Iterator

from watchtrain.common import formatting, metric_names
from watchtrain.model import timing
from watchtrain.model.progress import epoch_place
from watchtrain.model.run import Run
from watchtrain.records import tables
from watchtrain.report import layout
from watchtrain.rules.crash import memory_figures
from watchtrain.rules.time_limit import seconds_left

# Judgements: when silence is worth a mention, and over how long the pace is averaged.
_STALE_SECONDS = 5.0
_STATUS_PACE_SECONDS = 10.0
_HEADING_PACE_SECONDS = 60.0


def status_line(run: Run) -> str:
    parts = [run.name, progress(run), *_losses_and_pace(run, _STATUS_PACE_SECONDS)]
    if run.state == "running":
        parts += filter(None, [eta(run), job_end(run), activity(run)])
        if run.age_seconds > _STALE_SECONDS:
            parts.append(f"no news for {formatting.duration(run.age_seconds)}")
    return "  ".join(parts)


def heading(run: Run) -> Iterator[str]:
    """The first lines of a report."""
    lead = run.lead
    assert lead
    opening = lead.host.opening
    ran = formatting.duration(timing.wall_seconds(lead)) if opening.timed else ""
    job = f"job {opening.job}" if opening.job else ""
    started = f"started {layout.clock(lead.attempts[0][0].time)}" if opening.timed and lead.attempts else ""
    samples = timing.samples_per_second(run)
    throughput = f"{formatting.number(samples)} samples/s" if samples else ""
    for parts in (
        [f"{run.name}: {run.state}", progress(run), ran, eta(run)],
        [f"id {run.id}", job, ranks_and_nodes(run) or opening.host, started],
        [*_losses_and_pace(run, _HEADING_PACE_SECONDS), throughput],
        memory_figures(lead),
    ):
        if line := " · ".join(filter(None, parts)):
            yield line


def progress(run: Run) -> str:
    return f"step {layout.progress(run.step, run.total_steps)}"


def eta(run: Run) -> str:
    """The time to the run's end, or else the place in the epoch and the time to its end."""
    seconds = timing.eta_seconds(run)
    return _epoch(run) if seconds is None else f"ETA {formatting.duration(round(seconds))}"


def _epoch(run: Run) -> str:
    lead = run.lead
    place = epoch_place(lead) if lead and run.state == "running" and not run.total_steps else None
    if lead is None or place is None:
        return ""
    text = f"epoch {place.number:,} at {int(100 * place.share)}%"
    pace = timing.recent_pace(lead, _HEADING_PACE_SECONDS)
    if pace is None or not place.steps_left:
        return text
    return f"{text}, ends in {formatting.duration(max(round(place.steps_left * pace.step_seconds), 1))}"


def job_end(run: Run) -> str:
    """When the scheduler will end the job; "" if that is unknown or past."""
    left = seconds_left(run)
    return f"job ends in {formatting.duration(round(left))}" if left is not None and left > 0 else ""


def outlasts_job(run: Run) -> bool:
    needed = timing.eta_seconds(run)
    left = seconds_left(run)
    return needed is not None and left is not None and needed > left


def activity(run: Run) -> str:
    """What the run is doing instead of making steps, or ""."""
    heartbeat = run.lead.heartbeat if run.lead else None
    if heartbeat and heartbeat.compiling:
        return "compiling"
    return heartbeat.phase if heartbeat and heartbeat.phase != tables.TRAINING else ""


def ranks_and_nodes(run: Run) -> str:
    """Empty for a single process."""
    if len(run.ranks) < 2:
        return ""
    ranks = formatting.counted(len(run.current_ranks), "rank")
    return f"{ranks} on {formatting.counted(len(run.hosts), 'node')}"


def _losses_and_pace(run: Run, pace_seconds: float) -> Iterator[str]:
    assert run.lead
    metrics = run.metrics
    for name in metric_names.training_losses(metrics)[:1] + metric_names.validation_losses(metrics)[:1]:
        yield f"{name} {formatting.number(run.curve(name).values[-1])}"
    if pace := timing.recent_pace(run.lead, pace_seconds):
        wait = "" if pace.wait_seconds is None else f" (wait {formatting.duration(pace.wait_seconds)})"
        yield f"{formatting.duration(pace.step_seconds)}/step{wait}"
