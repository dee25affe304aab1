"""From entries to rows. A step's values share one time, and times rise, whatever the log's order."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from watchtrain.model.table import Table, in_time_order
from watchtrain.records import tables
from watchtrain.records.rows import Floats, Rows
from watchtrain.runs.importers.cells import MAX_TIME
from watchtrain.runs.importers.entries import Entries
from watchtrain.runs.importers.numbering import Numbering

# A log without a clock starts here, and its times only give the order.
_UNTIMED_START = 1e9
# Between two steps of the same time: a power of two, so that sums are exact.
_TICK_SECONDS = 2.0**-16
# The limits are judgements. Larger values than these two are dates, or garbage, and no durations.
_MAX_STEP_SECONDS = 1e6
_MAX_ELAPSED_SECONDS = 1e9
# Beside a wait, these name the time of a step and not a clock: detectron2, OpenMMLab, timm.
_STEP_TIMES = ("time", "batch_time", "iter_time", "step_time", "train/time", "train/batch_time")
_WAITS = ("wait_seconds", "data_time", "train/data_time")
_MIN_RISES_FOR_A_FALL = 5  # a clock goes back only at a resume
# The longest of so many of the latest gaps tells how long a live log may be silent.
_GAPS_REMEMBERED = 1000
# Sharing rows pays for describing their columns only from about this many.
_MIN_SHARED_ROWS = 64


class StepTimes:
    def __init__(self) -> None:
        self.numbering = Numbering()
        self.timed = False
        self.start = math.nan
        self.now = math.nan
        self.longest_gap_seconds = 0.0  # between recent entries, as far as the log tells
        self._known = Table(("step", "at"))  # the steps since the latest restart, with their times
        self._batches = 0
        self._last_time_value = math.nan
        self._time_rises = 0
        self._time_falls = 0

    def rows(self, entries: Entries, by_epoch: bool) -> list[Rows]:
        """There must be a metric."""
        steps, restarts = self.numbering.number(entries, by_epoch)
        clock = np.where((entries.times > 0) & (entries.times < MAX_TIME), entries.times, np.nan)
        if math.isnan(self.start):
            self.timed = not np.isnan(clock).all()
            self.start = float(clock[~np.isnan(clock)][0]) - _TICK_SECONDS if self.timed else _UNTIMED_START
            self.now = self.start
        costs = _costs(entries, by_epoch)
        if not self.timed:
            clock = self._elapsed_clock(entries)
        times = np.empty(len(steps))
        cores = []
        for index, (first, stop) in enumerate(pairwise([0, *restarts.tolist(), len(steps)])):
            if index:
                self._known = Table(("step", "at"))
            if stop > first:
                part = slice(first, stop)
                cores.append(self._new_steps(steps[part], clock[part], costs[:, part]))
                times[part] = self._known["at"][self._known["step"].searchsorted(steps[part])]
        core = np.concatenate(cores, axis=1)
        self._batches += 1
        return list(self._blocks(entries, core[:, core[0].argsort(kind="stable")], times, steps))

    def _elapsed_clock(self, entries: Entries) -> Floats:
        """Some tools log the seconds since training began."""
        elapsed = entries.dense("time" if self._time_counts_up(entries) else "_runtime")
        return np.where((elapsed >= 0) & (elapsed < _MAX_ELAPSED_SECONDS), self.start + elapsed, np.nan)

    def _time_counts_up(self, entries: Entries) -> bool:
        """Whether a metric named `time` is a clock. A duration goes down about as often as up."""
        if "time" not in entries.metrics or not entries.metrics.keys().isdisjoint(_WAITS):
            return False
        values = entries.metrics["time"].values
        changes = np.diff(values, prepend=self._last_time_value)
        self._last_time_value = float(values[-1])
        self._time_rises += int((changes > 0).sum())
        self._time_falls += int((changes <= 0).sum())
        return self._time_rises >= _MIN_RISES_FOR_A_FALL * self._time_falls

    def _new_steps(self, steps: Floats, clock: Floats, costs: Floats) -> Floats:
        """The step rows for the numbers not seen before, which it adds to those known."""
        known = self._known
        numbers, first, group = np.unique(steps, return_index=True, return_inverse=True)
        core = np.full((4, len(numbers)), np.nan)
        core[1] = numbers
        for row, cost in zip(core[2:], costs, strict=True):
            row[group[~np.isnan(cost)]] = cost[~np.isnan(cost)]
        core[3] = np.minimum(core[3], core[2])
        last = known["step"][-1] if len(known) else -math.inf
        ahead = numbers > last
        late = ~ahead & (known["step"].searchsorted(numbers) == known["step"].searchsorted(numbers, "right"))
        if ahead.any():
            # An entry that was written after a later step's does not tell when its own step was made.
            prompt = np.maximum.accumulate(steps)[first] == numbers
            core[:, ahead] = self._timed(core[:, ahead], np.where(prompt, clock[first], np.nan)[ahead], last)
            known.extend(("step", "at"), core[1::-1, ahead])
        if late.any():
            places = known["step"].searchsorted(numbers[late]) + np.arange(late.sum())
            others = np.delete(np.arange(-1, len(known) + len(places)), places + 1)
            core[0, late] = np.interp(places, others, np.append(known["at"][0] - _TICK_SECONDS, known["at"]))
            known.extend(("step", "at"), core[1::-1, late])
        return core[:, ahead | late]

    def _timed(self, core: Floats, clock: Floats, last: float) -> Floats:
        """Fills in the times of steps that move training on, and their seconds where a clock tells them."""
        told = np.flatnonzero(~np.isnan(clock))
        if len(told):
            gaps = np.diff(clock[told], prepend=self.now if math.isfinite(last) else np.nan)
            measured = np.where(gaps > 0, gaps / np.diff(core[1, told], prepend=last), np.nan)
            core[2, told] = np.where(np.isnan(core[2, told]), measured, core[2, told])
            wanted = np.interp(core[1], core[1, told], clock[told], left=self.now)
        else:
            gaps = core[2] * np.diff(core[1], prepend=last if math.isfinite(last) else core[1, 0] - 1)
            lengths = np.where(gaps > 0, gaps.clip(max=_MAX_STEP_SECONDS), 1)
            wanted = self.now + (np.zeros(len(lengths)) if self.timed else lengths.cumsum())
        recent = gaps[-_GAPS_REMEMBERED:]
        self.longest_gap_seconds = max(self.longest_gap_seconds, float(recent[recent > 0].max(initial=0)))
        # Very large times are coarse, so there a tick is a few of the smallest differences they can show.
        ticks = np.arange(1, len(clock) + 1) * max(_TICK_SECONDS, 4 * math.ulp(float(wanted.max())))
        core[0] = np.maximum.accumulate(np.maximum(wanted - ticks, self.now)) + ticks
        self.now = float(core[0, -1])
        return core

    def _blocks(self, entries: Entries, core: Floats, times: Floats, steps: Floats) -> Iterator[Rows]:
        """Metrics with a value for each new step share their rows, which is far quicker to read."""
        shared: dict[str, Floats] = {}
        others = []
        for name, (rows, values) in entries.metrics.items():
            if name in tables.STEP_COLUMNS[2:]:
                continue
            if len(rows) >= _MIN_SHARED_ROWS and np.array_equal(times[rows], core[0]):
                shared[name] = values
            else:
                data = np.stack([times[rows], steps[rows], np.full(len(rows), self._batches), values])
                others.append(Rows(tables.VALUES, 0, "", (*tables.VALUE_COLUMNS, name), in_time_order(data)))
        if core.size:
            yield Rows(
                tables.STEPS, 0, "", (*tables.STEP_COLUMNS, *shared), np.vstack([core, *shared.values()])
            )
        yield from others


def _costs(entries: Entries, by_epoch: bool) -> Floats:
    """The seconds of each entry's step and of its wait, where the log states them."""
    wait = next((name for name in _WAITS if name in entries.metrics), "")
    candidates = ("step_seconds", *(_STEP_TIMES if wait else ()), *(("epoch_time",) if by_epoch else ()))
    step = next((name for name in candidates if name in entries.metrics), "")
    costs = np.stack([entries.dense(step), entries.dense(wait)])
    costs[~((costs >= 0) & (costs < _MAX_STEP_SECONDS))] = np.nan
    return costs
