"""How long a rank may show no progress before that is a stall, learnt from its own past."""

import math
from typing import NamedTuple

import numpy as np

from watchtrain.model.rank import Heartbeat, Rank
from watchtrain.records import tables
from watchtrain.records.hardware import Suspended
from watchtrain.records.lifecycle import Plan
from watchtrain.records.rows import Floats
from watchtrain.rules.signs_of_work import BUSY_CORES, is_amid_batches, last_sign_of_work
from watchtrain.rules.thresholds import Thresholds

# The limits are judgements, unless a comment gives their source.
# The usual pace is that of so many of the latest steps.
_USUAL_STEPS = 100
# The timeout is the largest of these multiples of what the rank has shown before.
_TIMES_MEDIAN_STEP = 5.0
_TIMES_SLOW_STEP = 2.0
_TIMES_RECURRING_GAP = 1.3
_TIMES_LONGEST_PHASE_GAP = 2.0
# A slow step is one at this percentile.
_SLOW_PERCENTILE = 95
# The first few steps may be a warm-up on small inputs, and say little about the rest.
_STEPS_FOR_A_PACE = 5
_BATCHES_FOR_A_PACE = 3

# One long call that computes, or waits for the disk, looks like a hang. These stretch the timeout for it.
_TIMES_IF_BUSY = 2.0
_TIMES_IF_ON_STORAGE = 6.0
_STORAGE_CORES = 0.3
_RECENT_SECONDS = 5.0
# Outside training, this much CPU use is computing, which the pace of the batches says nothing about.
_COMPUTING_CORES = 0.5

# A loop that never ends can look like work, so even work is mentioned after this long without a step.
_MAX_WORK_SECONDS = 3600.0

# Beyond this, a host's silence is its own and not the file system's delay.
_NEWS_SECONDS = 4.0
# The sensors report a suspended trainer each second, and may be a little late.
_SUSPENDED_NEWS_SECONDS = 3.0


class Standstill(NamedTuple):
    idle_seconds: float  # since the last step, batch or change of phase
    quiet_seconds: float  # since that, or the last sign of work
    timeout_seconds: float

    @property
    def overdue_seconds(self) -> float:
        """Below zero while it shows signs of work."""
        return self.quiet_seconds - self.timeout_seconds

    @property
    def timeout_ratio(self) -> float:
        """One or more is a stall."""
        work_timeout = max(_MAX_WORK_SECONDS, self.timeout_seconds)
        return max(self.quiet_seconds / self.timeout_seconds, self.idle_seconds / work_timeout)


def silent_seconds(rank: Rank) -> float:
    """For how long its host has not been heard from, if that is unusually long."""
    age = rank.host.presence.age_seconds
    return age if age > _NEWS_SECONDS else 0.0


def is_paused(rank: Rank) -> bool:
    """At a prompt, reading standard input, or in a debugger."""
    heartbeat = rank.heartbeat
    return heartbeat is not None and heartbeat.phase == tables.PAUSED


def is_suspended(rank: Rank) -> bool:
    return _seconds_since_suspended(rank) < _SUSPENDED_NEWS_SECONDS


def is_past_last_step(rank: Rank) -> bool:
    """Only at the total itself: a run that goes beyond it was given a wrong one."""
    plan = rank.fact(Plan)
    return bool(plan and plan.total_steps and rank.step == plan.total_steps)


def standstill(rank: Rank, thresholds: Thresholds, harmless_seconds: float = 0.0) -> Standstill:
    """`harmless_seconds` is the length of a pause that has repeatedly ended by itself."""
    heartbeat = rank.heartbeat
    if heartbeat is None or heartbeat.phase == tables.PAUSED or rank.state != "running":
        return Standstill(0.0, 0.0, math.inf)
    since_prompt = heartbeat.time - (rank.table(tables.HEARTBEATS, tables.PAUSED).last("time") or -math.inf)
    if since_prompt < heartbeat.idle_seconds and not heartbeat.fetching:
        return Standstill(0.0, 0.0, math.inf)  # a notebook's next cell need have nothing to do with training
    idle = min(heartbeat.idle_seconds, since_prompt)
    if not is_suspended(rank):
        idle = min(idle, _seconds_since_suspended(rank))
    silent = silent_seconds(rank)
    if idle + silent < thresholds.stall_seconds / 2:  # the usual case, which must be quick
        return Standstill(idle, idle, thresholds.stall_seconds)
    paced = _paced_timeout(rank, heartbeat, thresholds)
    if paced is None:
        timeout = _unpaced_timeout(rank, heartbeat, thresholds)
    else:
        timeout = paced * (_TIMES_IF_BUSY if _may_be_one_long_call(rank, heartbeat) else 1)
    timeout = max(timeout, _TIMES_RECURRING_GAP * harmless_seconds)
    quiet = min(idle, heartbeat.time - last_sign_of_work(rank, heartbeat, paced=paced is not None))
    return Standstill(idle + silent, quiet + silent, timeout)


def usual_step_seconds(rank: Rank) -> Floats:
    """The latest steps of this attempt, without its first, which includes warming up."""
    seconds = rank.attempt_steps["step_seconds"][-_USUAL_STEPS - 1 :]
    return np.asarray(seconds[np.isfinite(seconds)][1:])


def _seconds_since_suspended(rank: Rank) -> float:
    seen = rank.fact(Suspended)
    return rank.now - seen.time if seen and seen.time >= rank.started else math.inf


def _may_be_one_long_call(rank: Rank, heartbeat: Heartbeat) -> bool:
    """Numerical libraries release the GIL while they compute, so the trainer's sampler goes on."""
    return (
        heartbeat.variety > 0 and not is_amid_batches(heartbeat) and _recent(rank, "cpu_cores") > BUSY_CORES
    )


def _paced_timeout(rank: Rank, heartbeat: Heartbeat, thresholds: Thresholds) -> float | None:
    """None where the rank has shown no pace that it can be held to."""
    least = thresholds.stall_seconds
    if is_past_last_step(rank):
        return None
    if (
        heartbeat.phase != tables.TRAINING
        and _recent(rank, "cpu_cores", "worker_cpu_cores") > _COMPUTING_CORES
    ):
        return None
    steps = usual_step_seconds(rank)
    if heartbeat.phase in (tables.TRAINING, tables.BETWEEN_EPOCHS):
        if len(steps) < _STEPS_FOR_A_PACE:
            return None
        usual = max(
            _TIMES_MEDIAN_STEP * np.median(steps),
            _TIMES_SLOW_STEP * np.percentile(steps, _SLOW_PERCENTILE, method="lower"),
        )
        if heartbeat.phase == tables.TRAINING:
            gaps = rank.history.pace["longest_seconds"][1:]
        else:
            gaps = rank.table(tables.PHASES, heartbeat.phase)["seconds"]
        # A longer gap needs no allowance here: it showed signs of work, or counts in `harmless_seconds`.
        gaps = gaps[gaps < least]
        recurring = float(np.partition(gaps, -2)[-2]) if len(gaps) > 1 else 0.0
        return max(
            least, float(usual), _TIMES_RECURRING_GAP * recurring, _epoch_start_timeout(rank, heartbeat)
        )
    is_custom = heartbeat.phase not in (tables.CHECKPOINT, tables.STARTUP, tables.VALIDATION, tables.TEST)
    awaits_batch = heartbeat.fetching and heartbeat.phase != tables.STARTUP
    repeats = len(rank.table(tables.PHASES, heartbeat.phase)) if is_custom or awaits_batch else 0
    if max(heartbeat.batches, repeats) >= _BATCHES_FOR_A_PACE:
        return max(least, _TIMES_MEDIAN_STEP * _longest_earlier_gap(rank, heartbeat))
    return None


def _epoch_start_timeout(rank: Rank, heartbeat: Heartbeat) -> float:
    if not heartbeat.fetching or heartbeat.batches:
        return 0.0
    return _TIMES_LONGEST_PHASE_GAP * float(rank.table(tables.EPOCHS)["first_wait_seconds"].max(initial=0.0))


def _unpaced_timeout(rank: Rank, heartbeat: Heartbeat, thresholds: Thresholds) -> float:
    timeout = thresholds.phase_stall_seconds
    if _recent(rank, "storage_cores") > _STORAGE_CORES:
        timeout *= _TIMES_IF_ON_STORAGE
    elif _recent(rank, "cpu_cores", "worker_cpu_cores") > _COMPUTING_CORES:
        timeout *= _TIMES_IF_BUSY
    steps = usual_step_seconds(rank)
    usual = _TIMES_MEDIAN_STEP * float(np.median(steps)) if len(steps) else 0.0
    return max(timeout, usual, _TIMES_LONGEST_PHASE_GAP * _longest_earlier_gap(rank, heartbeat))


def _longest_earlier_gap(rank: Rank, heartbeat: Heartbeat) -> float:
    earlier = rank.table(tables.HEARTBEATS, heartbeat.phase).between(end=heartbeat.progress_time)
    return float(earlier["idle_seconds"].max(initial=0.0))


def _recent(rank: Rank, *columns: str) -> float:
    rows = rank.table(tables.PROCESSES).between(rank.now - _RECENT_SECONDS)
    return sum(rows.mean(column) or 0.0 for column in columns)
