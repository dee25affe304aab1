"""How long a rank may show no progress before that is a stall, learnt from its own past."""

import math
from typing import NamedTuple

import numpy as np

from watchtrain.model.rank import Pulse, Rank
from watchtrain.records import tables
from watchtrain.records.decoder import Floats
from watchtrain.records.lifecycle import Plan
from watchtrain.rules.thresholds import Thresholds

_USUAL_STEPS = 100
_TIMES_MEDIAN_STEP = 5.0
_TIMES_SLOW_STEP = 2.0  # of the 95th percentile
_TIMES_RECURRING_GAP = 1.3
_TIMES_LONGEST_PHASE_GAP = 2.0
_BATCHES_FOR_A_PACE = 3

# Where there is no pace, these stretch the limit: a long call may compute, or wait for the disk.
_BUSY_CORES, _TIMES_IF_BUSY = 0.5, 2.0
_STORAGE_CORES, _TIMES_IF_ON_STORAGE = 0.3, 6.0

# Signs of life restart the clock, but not for ever: a loop that retries can look lively.
_LIVELY_VARIETY = 6
_VARIETY_MEMORY_SECONDS = 6.5  # the sampler's window still holds the loop's stacks for this long
_LIVELY_BYTES_PER_SECOND = 100_000
_LIVELY_MEMORY_BYTES = 2**22
_SENSOR_LAG_SECONDS = 2.5
_LIVELY_AT_MOST_SECONDS = 3600.0

# Beyond this, a host's silence is its own and not the file system's delay.
_NEWS_SECONDS = 4.0


class Standstill(NamedTuple):
    idle_seconds: float  # since the last step, batch or change of phase
    quiet_seconds: float  # since that, or the last sign of life
    limit_seconds: float

    @property
    def suspense(self) -> float:
        """One or more is a stall."""
        lively_limit = max(_LIVELY_AT_MOST_SECONDS, self.limit_seconds)
        return max(self.quiet_seconds / self.limit_seconds, self.idle_seconds / lively_limit)


def silent_seconds(rank: Rank) -> float:
    """For how long its host has not been heard from, if that is unusually long."""
    age = rank.host.presence.age_seconds
    return age if age > _NEWS_SECONDS else 0.0


def standstill(rank: Rank, thresholds: Thresholds, false_alarms: int = 0) -> Standstill:
    """`false_alarms` counts the stalls that ended by themselves."""
    pulse = rank.pulse
    if pulse is None or pulse.phase == tables.PAUSED or rank.state != "running":
        return Standstill(0.0, 0.0, math.inf)
    since_prompt = pulse.time - (rank.table(tables.PULSES, tables.PAUSED).last("time") or -math.inf)
    if since_prompt < pulse.idle_seconds and not pulse.fetching:
        return Standstill(0.0, 0.0, math.inf)  # a notebook's next cell need have nothing to do with training
    idle = min(pulse.idle_seconds, since_prompt)
    if idle + silent_seconds(rank) < thresholds.stall_seconds / 2:
        return Standstill(idle, idle, thresholds.stall_seconds)
    paced = _paced_limit(rank, pulse, thresholds, false_alarms)
    limit = paced or _unpaced_limit(rank, pulse, thresholds)
    quiet = min(idle, pulse.time - _last_sign_of_life(rank, pulse, paced=paced is not None))
    return Standstill(idle + silent_seconds(rank), quiet + silent_seconds(rank), limit)


def usual_step_seconds(rank: Rank) -> Floats:
    """The latest steps of this attempt, without its first, which includes warming up."""
    seconds = rank.history.steps.between(rank.started + rank.clock_shift)["step_seconds"][-_USUAL_STEPS - 1 :]
    return np.asarray(seconds[np.isfinite(seconds)][1:])


def _paced_limit(rank: Rank, pulse: Pulse, thresholds: Thresholds, false_alarms: int) -> float | None:
    least, plan = thresholds.stall_seconds, rank.fact(Plan)
    if plan and plan.total_steps and pulse.step == plan.total_steps:
        return None  # training is over, and what follows has no pace
    if pulse.phase != tables.TRAINING and _recent(rank, "cpu_cores", "worker_cpu_cores") > _BUSY_CORES:
        return None
    steps = usual_step_seconds(rank)
    if pulse.phase in (tables.TRAINING, tables.BETWEEN_EPOCHS) and len(steps):
        usual = max(
            _TIMES_MEDIAN_STEP * np.median(steps), _TIMES_SLOW_STEP * np.percentile(steps, 95, method="lower")
        )
        if pulse.phase == tables.TRAINING:
            gaps = rank.history.pace["longest_seconds"][1:]
        else:
            gaps = rank.table(tables.PHASES, pulse.phase)["seconds"]
        # Pauses with signs of life need no allowance, so longer ones count only once they have misled us.
        recurring = float(np.partition(gaps, -2)[-2]) if len(gaps) > 1 else 0.0
        recurring = recurring if false_alarms > 1 or recurring < least else 0.0
        return max(least, float(usual), _TIMES_RECURRING_GAP * recurring, _epoch_start_limit(rank, pulse))
    is_custom = pulse.phase not in (tables.CHECKPOINT, tables.STARTUP, tables.VALIDATION, tables.TEST)
    awaits_batch = pulse.fetching and pulse.phase != tables.STARTUP
    repeats = len(rank.table(tables.PHASES, pulse.phase)) if is_custom or awaits_batch else 0
    if max(pulse.batches, repeats) >= _BATCHES_FOR_A_PACE:
        return max(least, _TIMES_MEDIAN_STEP * _longest_earlier_gap(rank, pulse))
    return None


def _epoch_start_limit(rank: Rank, pulse: Pulse) -> float:
    if not pulse.fetching or pulse.batches:
        return 0.0
    return _TIMES_LONGEST_PHASE_GAP * float(rank.table(tables.EPOCHS)["first_wait_seconds"].max(initial=0.0))


def _unpaced_limit(rank: Rank, pulse: Pulse, thresholds: Thresholds) -> float:
    limit = thresholds.phase_stall_seconds
    if _recent(rank, "storage_cores") > _STORAGE_CORES:
        limit *= _TIMES_IF_ON_STORAGE
    elif _recent(rank, "cpu_cores", "worker_cpu_cores") > _BUSY_CORES:
        limit *= _TIMES_IF_BUSY
    steps = usual_step_seconds(rank)
    usual = _TIMES_MEDIAN_STEP * float(np.median(steps)) if len(steps) else 0.0
    return max(limit, usual, _TIMES_LONGEST_PHASE_GAP * _longest_earlier_gap(rank, pulse))


def _longest_earlier_gap(rank: Rank, pulse: Pulse) -> float:
    earlier = rank.table(tables.PULSES, pulse.phase).between(end=pulse.time - pulse.idle_seconds)
    return float(earlier["idle_seconds"].max(initial=0.0))


def _recent(rank: Rank, *columns: str) -> float:
    rows = rank.table(tables.PROCESSES).between(rank.now - 5.0)
    return sum(rows.mean(column) or 0.0 for column in columns)


def _last_sign_of_life(rank: Rank, pulse: Pulse, *, paced: bool) -> float:
    """Compiling, running through varied code, moving data, or, where there is no pace, filling memory."""
    began = pulse.time - pulse.idle_seconds
    pulses = rank.table(tables.PULSES, pulse.phase).between(began + _SENSOR_LAG_SECONDS)
    lively = pulses["compiling"] > 0
    # A dataset that skips sample after sample is as varied as can be, and still a hang.
    if not (paced and pulse.fetching and pulse.batches):
        lively |= (pulses["variety"] >= _LIVELY_VARIETY) & (pulses.time > began + _VARIETY_MEMORY_SECONDS)
    usage = rank.table(tables.PROCESSES).between(began + _SENSOR_LAG_SECONDS)
    moving = (
        np.fmax(usage["read_bytes_per_second"], usage["written_bytes_per_second"]) > _LIVELY_BYTES_PER_SECOND
    )
    if paced and pulse.phase == tables.TRAINING and not pulse.fetching:
        # Workers go on reading ahead for a while after the trainer has stopped.
        moving &= (usage["written_bytes_per_second"] > _LIVELY_BYTES_PER_SECOND) | ~(usage["workers"] > 0)
    if not paced:
        memory = np.nansum([usage["memory_bytes"], usage["worker_memory_bytes"]], axis=0)
        moving[1:] |= np.abs(np.diff(memory)) > _LIVELY_MEMORY_BYTES
    return float(max(pulses.time[lively].max(initial=began), usage.time[moving].max(initial=began)))
