"""Where a rank's wall time went, how fast it goes, and when it will be done."""

import math
from typing import NamedTuple

import numpy as np

from watchtrain.model.rank import COMPUTE_PARTS, Rank
from watchtrain.model.run import Run
from watchtrain.records import tables
from watchtrain.records.hardware import GPU_TIMED, GPU_WAIT

# These are judgements.
# The ETA looks far enough back to take in validations and checkpoints, and over several steps at least.
_ETA_WINDOW_SECONDS = 900.0
_MIN_ETA_STEPS = 10
# Beyond this, adding up the steps themselves is slow, and their sums by the second are as good.
_MAX_ROWS_SUMMED = 50_000
# The GPU's timer covers only some steps, and less time than this is too small a sample.
_MIN_GPU_TIMED_SECONDS = 0.5
# The dashboard asks at every frame, so in a larger job some ranks stand for all.
_MAX_RANKS_SUMMED = 17


class TimeSplit(NamedTuple):
    """Seconds of wall time, with zero for what was not measured. Show `measured_seconds` instead."""

    data_wait: float
    compute: float
    validation: float
    checkpoint: float
    other: float
    rollout: float = 0.0


class Pace(NamedTuple):
    """Means for a step."""

    step_seconds: float  # the wait included
    wait_seconds: float | None
    steps: int


def wall_seconds(rank: Rank, start: float = -math.inf, end: float = math.inf) -> float:
    """The time for which the rank ran; time in the queue between attempts does not count."""
    spans = [(trainer.time, host.now) for trainer, host in rank.attempts[:-1]] + [(rank.started, rank.now)]
    return sum(max(min(last, end) - max(first, start), 0.0) for first, last in spans)


def pace(rank: Rank, start: float = -math.inf, end: float = math.inf) -> Pace | None:
    """Over the steps that ended in `start < time <= end`; None if none was timed."""
    rows = rank.history.steps.between(start, end)
    if not rank.history.steps.keep and len(rows) <= _MAX_ROWS_SUMMED:
        count = float(np.isfinite(rows["step_seconds"]).sum())
    else:
        rows = rank.history.pace.between(start, end)
        count = rows.total("steps")
    if not count:
        return None
    wait = rows.total("wait_seconds") / count if np.isfinite(rows["wait_seconds"]).any() else None
    return Pace(rows.total("step_seconds") / count, wait, round(count))


def pace_in_attempt(rank: Rank, start: float = -math.inf, end: float = math.inf) -> Pace | None:
    """As `pace`, for the latest attempt's steps, and with times on its host's clock."""
    return pace(rank, max(start, rank.started) + rank.clock_shift, end + rank.clock_shift)


def gpu_wait_share(rank: Rank, since: float) -> float | None:
    """The share of its time in which the GPU itself stood idle for want of a batch, if that was timed."""
    timed = rank.counter_total(GPU_TIMED, since) or 0.0
    if timed < _MIN_GPU_TIMED_SECONDS:
        return None
    return min((rank.counter_total(GPU_WAIT, since) or 0.0) / timed, 1.0)


def recent_pace(rank: Rank, seconds: float = 10.0) -> Pace | None:
    """Over the last seconds in which the rank made steps."""
    last = rank.history.pace.last("time")
    return None if last is None else pace(rank, last - seconds)


def phase_seconds(rank: Rank, start: float = -math.inf, end: float = math.inf) -> dict[str, float]:
    """The time outside steps, by phase, with the phase still under way."""
    seconds = {}
    for name, table in rank.tables(tables.PHASES).items():
        rows = table.between(start)
        overlap = np.minimum(rows.time, end) - np.maximum(rows.time - rows["seconds"], start)
        seconds[name] = float(np.nansum(overlap.clip(0)))
    heartbeat = rank.heartbeat
    if heartbeat and heartbeat.phase in (tables.VALIDATION, tables.TEST, tables.CHECKPOINT, tables.ROLLOUT):
        began = heartbeat.time - heartbeat.phase_seconds
        if not len(rank.table(tables.PHASES, heartbeat.phase).between(began)):
            under_way = max(min(heartbeat.time, end) - max(began, start), 0.0)
            seconds[heartbeat.phase] = seconds.get(heartbeat.phase, 0.0) + under_way
    return seconds


def time_split(rank: Rank, start: float = -math.inf, end: float = math.inf) -> TimeSplit:
    """Wait that was not measured counts as compute: `pace` tells whether it was."""
    steps = pace(rank, start, end) or Pace(0.0, None, 0)
    stepping = steps.step_seconds * steps.steps
    wait = (steps.wait_seconds or 0.0) * steps.steps
    heartbeat = rank.heartbeat
    if (
        heartbeat
        and heartbeat.fetching
        and heartbeat.phase == tables.TRAINING
        and not rank.history.steps.between(heartbeat.time)
    ):
        still_waiting = max(min(heartbeat.time, end) - max(heartbeat.progress_time, start), 0.0)
        stepping += still_waiting
        wait += still_waiting
    phases = phase_seconds(rank, start, end)
    validation = phases.get(tables.VALIDATION, 0.0) + phases.get(tables.TEST, 0.0)
    checkpoint = phases.get(tables.CHECKPOINT, 0.0)
    rollout = phases.get(tables.ROLLOUT, 0.0)
    other = wall_seconds(rank, start, end) - stepping - validation - checkpoint - rollout
    if stepping and rank.host.is_log:
        other = 0.0  # another tool's log times only some of its steps
    return TimeSplit(wait, max(stepping - wait, 0.0), validation, checkpoint, max(other, 0.0), rollout)


def measured_seconds(rank: Rank, start: float = -math.inf, end: float = math.inf) -> dict[str, float]:
    """The parts of the time split that were measured; none if only whole steps were timed.

    Where waiting and compute cannot be told apart, `steps` stands for both. Without the hooks, validation
    and checkpoints are known only once the script has marked one.
    """
    split = time_split(rank, start, end)
    if not sum(split):
        return {}
    if rank.has_waits or split.data_wait:
        seconds = {"data_wait": split.data_wait, "compute": split.compute}
    else:
        seconds = {"steps": split.compute}
    if rank.host.is_log:
        return seconds if rank.has_waits else {}
    if split.rollout:
        seconds["rollout"] = split.rollout
    phases = rank.tables(tables.PHASES).keys() - {tables.STARTUP}
    if rank.is_hooked or split.validation or phases & {tables.VALIDATION, tables.TEST}:
        seconds["validation"] = split.validation
    if rank.is_hooked or split.checkpoint or tables.CHECKPOINT in phases:
        seconds["checkpoint"] = split.checkpoint
    is_split = len(seconds) > 1 or phases or compute_parts(rank)
    return seconds | {"other": split.other} if is_split else {}


def shares(rank: Rank) -> dict[str, float | None]:
    """Of the whole run, for each field of `TimeSplit`. None is unknown. Most runs have no rollouts."""
    seconds = measured_seconds(rank)
    total = sum(seconds.values())
    names = [name for name in TimeSplit._fields if name != "rollout" or name in seconds]
    return {name: seconds[name] / total if name in seconds else None for name in names}


def compute_parts(rank: Rank, start: float = -math.inf, end: float = math.inf) -> dict[str, float]:
    """Seconds of compute by part, for the parts that are known."""
    parts = {name: rank.counter_total(f"{name}_seconds", start, end) for name in COMPUTE_PARTS}
    return {name: seconds for name, seconds in parts.items() if seconds is not None}


def samples_per_second(run: Run, recent_seconds: float = math.inf) -> float | None:
    """While training, of all ranks together. Those that count no samples, as in a pipeline, add none."""
    ranks = run.current_ranks
    some = ranks[:: len(ranks) // _MAX_RANKS_SUMMED + 1]
    rates = [_samples_per_second(rank, recent_seconds) or 0.0 for rank in some]
    return sum(rates) * len(ranks) / len(some) if any(rates) else None


def _samples_per_second(rank: Rank, recent_seconds: float) -> float | None:
    start = (rank.history.pace.last("time") or 0.0) - recent_seconds
    samples = rank.counter_total("samples", start)
    steps = pace(rank, start) if samples else None
    return samples / (steps.step_seconds * steps.steps) if samples and steps and steps.step_seconds else None


def wall_seconds_per_step(rank: Rank) -> float | None:
    """Lately, with validation and checkpoints spread over the steps, and without the slow first step."""
    steps = rank.history.steps
    if not rank.host.opening.timed or len(steps) < 2:
        return None
    resumed = max([rank.started + rank.clock_shift, *(time for time, _ in rank.history.resumes[-1:])])
    earliest = int(steps.time.searchsorted(resumed))
    if earliest < len(steps) and not steps["step"][earliest]:
        earliest += 1  # values logged before training have the step 0
    window_start = int(steps.time.searchsorted(steps.time[-1] - _ETA_WINDOW_SECONDS))
    first = max(earliest, min(window_start, len(steps) - _MIN_ETA_STEPS))
    if first >= len(steps) - 1 or steps["step"][-1] <= steps["step"][first]:
        return None
    return float((steps.time[-1] - steps.time[first]) / (steps["step"][-1] - steps["step"][first]))


def eta_seconds(run: Run) -> float | None:
    if not run.lead or not run.total_steps or run.state != "running" or run.step > run.total_steps:
        return None
    seconds = wall_seconds_per_step(run.lead)
    return None if seconds is None else (run.total_steps - run.step) * seconds
