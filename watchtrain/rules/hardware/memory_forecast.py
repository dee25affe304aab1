"""What the host's and the GPUs' memory rules share: when growth counts, how far to look, and the words."""

import math
from typing import NamedTuple

import numpy as np

from watchtrain.common import formatting
from watchtrain.model import timing
from watchtrain.model.rank import Rank
from watchtrain.records import tables
from watchtrain.records.findings import Finding, Forecast
from watchtrain.records.lifecycle import PassLength
from watchtrain.records.observations import LargestBatch, Loader
from watchtrain.records.rows import Floats
from watchtrain.rules.hardware.growth import Growth, steady_growth
from watchtrain.rules.rule import Context

# The limits are judgements, unless a comment gives their source.
# The peak is the highest use within this time.
PEAK_SECONDS = 60.0
# An optimizer makes its state in the first step, so the second is the first with everything allocated.
_WARM_UP_STEPS = 2
# With less time left than this, someone must act at once.
_CRITICAL_SECONDS = 300.0
# A first pass that would end with less than this share of the limit free is no harmless cache.
_CACHE_MARGIN = 0.1
# So that a finding does not flicker, its limits for headroom and urgency, and the run's ETA, are
# stretched by these once it has fired.
_CLEARS_AT = 1.5
_ETA_CLEARS_AT = 1.1
# A batch this much larger than the usual one is named as the cause of a peak.
_OUTSIZED_RATIO = 1.5

OUTSIZED_ADVICE = (
    "Cap the size of a batch: truncate or resize samples, or batch by size rather than by count."
)


class Memory(NamedTuple):
    """What a forecast is about."""

    subject: str
    name: str
    limit_bytes: float
    grower: str = "it grows"


class Forecaster:
    """Made anew for each look at a host's run.

    Growth counts from the time `warm`, or from `settled` while it may be a cache that fills.
    """

    def __init__(self, context: Context, kind: str) -> None:
        self._context = context
        self._kind = kind
        rank = context.ranks[0]
        self._rank = rank
        steps = rank.attempt_steps
        times = steps.time[steps["step"].searchsorted(1) :][:_WARM_UP_STEPS]
        self._first_step = float(times[0]) if len(times) else math.inf
        self.warm = float(times[-1]) if len(times) == _WARM_UP_STEPS else math.inf
        # Datasets fill their caches in the first pass, and each phase makes its buffers the first time.
        firsts = [rank.table(tables.EPOCHS), *rank.tables(tables.PHASES).values()]
        ends = [table.time[table.time.searchsorted(rank.started) :][:1].tolist() for table in firsts]
        self.settled: float = max([self.warm, *(time for end in ends for time in end)])
        self._leaks = context.is_firing("memory-leak")

    def reported(self, subject: str) -> Finding | None:
        return self._context.firing.get((self._kind, subject))

    def growth(self, subject: str, times: Floats, used: Floats, full_bytes: float) -> Growth | None:
        """Steady growth that reaches `full_bytes` while the run lasts."""
        before = self.reported(subject)
        reported = bool(before and before.forecast)
        may_be_cache = not (reported or self._leaks)
        known = np.isfinite(used) & (times >= self._first_step)
        since = self.settled if may_be_cache else self.warm
        horizon = self._context.thresholds.oom_horizon_seconds
        growth = steady_growth(
            times[known], used[known], since, full_bytes, horizon, expected=not may_be_cache
        )
        if growth is None:
            return None
        eta = timing.eta_seconds(self._context.run) if self._context.run.planned_steps else None
        if eta is not None and growth.seconds_to_full > eta * (_ETA_CLEARS_AT if reported else 1):
            return None
        margin_seconds = _CACHE_MARGIN * full_bytes / growth.bytes_per_second
        if may_be_cache and growth.seconds_to_full - margin_seconds > self._seconds_of_first_pass_left():
            return None
        return growth

    def is_thin(self, subject: str, free_bytes: float, limit_bytes: float, factor: float = 1.0) -> bool:
        share = self._context.thresholds.headroom_share * factor
        return free_bytes < share * limit_bytes * (_CLEARS_AT if self.reported(subject) else 1)

    def forecast(self, memory: Memory, growth: Growth, advice: str, *evidence: str) -> Finding:
        seconds = growth.seconds_to_full
        rate = growth.bytes_per_second
        used = max(memory.limit_bytes - seconds * rate, 0.0)
        step_seconds = timing.wall_seconds_per_step(self._rank)
        step = None if step_seconds is None else _round_step(self._rank.step, seconds / step_seconds)
        near = "" if step is None else f", near step {step:,}"
        each_step = f", or {formatting.size(rate * step_seconds)} a step" if step_seconds else ""
        before = self.reported(memory.subject)
        urgent = seconds < _CRITICAL_SECONDS * (_CLEARS_AT if before and before.severity == "critical" else 1)
        now = self._context.now
        return Finding(
            self._kind,
            "critical" if urgent else "warning",
            f"{memory.name} is full in about {formatting.duration(math.ceil(seconds) or 1)}{near}: "
            f"{memory.grower} by {_rate_text(rate)}",
            advice,
            evidence=(
                f"{formatting.size(used)} of {formatting.size(memory.limit_bytes)} is in use at the peak.",
                f"It has grown steadily for {formatting.duration(growth.window_seconds)}, "
                f"by {_rate_text(rate)}{each_step}.",
                *evidence,
            ),
            subject=memory.subject,
            forecast=Forecast(now, used, now + seconds, memory.limit_bytes, step),
        )

    def _seconds_of_first_pass_left(self) -> float:
        """For how long growth may still be a cache that fills; infinite once it cannot be."""
        rank = self._rank
        heartbeat = self._rank.heartbeat
        if heartbeat is None:
            return math.inf
        training = heartbeat.phase == tables.TRAINING
        passes = rank.table(tables.EPOCHS) if training else rank.table(tables.PHASES, heartbeat.phase)
        if len(passes.between(rank.started)):
            return math.inf
        lengths = [one.batches or 0 for one in rank.facts(Loader) if one.phase == heartbeat.phase]
        lengths += [one.batches for one in rank.facts(PassLength) if one.subject == heartbeat.phase]
        batches = max(lengths, default=0)
        if not 0 < heartbeat.batches <= batches:
            return math.inf if training else 0.0
        seconds = heartbeat.time - self._first_step if training else heartbeat.phase_seconds
        return seconds / heartbeat.batches * (batches - heartbeat.batches)


def outsized_batch(ranks: list[Rank]) -> str | None:
    """Names the largest batch, if it is far larger than the usual one."""
    batches = [batch for rank in ranks for batch in rank.facts(LargestBatch) if batch.usual_bytes > 0]
    batch = max(batches, key=lambda batch: batch.size_bytes / batch.usual_bytes, default=None)
    if batch is None or batch.size_bytes < _OUTSIZED_RATIO * batch.usual_bytes:
        return None
    ratio = batch.size_bytes / batch.usual_bytes
    return f"the batch of step {batch.step:,} ({batch.shape}) was {ratio:.1f} times the usual size"


def _rate_text(bytes_per_second: float) -> str:
    if bytes_per_second >= 2**20:
        return f"{formatting.size(bytes_per_second)} a second"
    return f"{formatting.size(60 * bytes_per_second)} a minute"


def _round_step(step: int, ahead: float) -> int:
    """With no more digits than a forecast deserves."""
    digits = max(int(math.log10(max(ahead, 1))) - 1, 0)
    return max(int(round(step + ahead, -digits)), step)
