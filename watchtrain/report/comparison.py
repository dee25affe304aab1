"""Two runs side by side: what differs, and where the time went."""

import math
import os
from typing import NamedTuple

import numpy as np

from watchtrain.common import metric_names
from watchtrain.model import timing
from watchtrain.model.history import Curve
from watchtrain.model.hot_lines import HotLine, hot_lines
from watchtrain.model.rank import COMPUTE_PARTS, Rank
from watchtrain.model.run import Run
from watchtrain.records import tables
from watchtrain.report.settings import settings
from watchtrain.report.time_split import STEP_PARTS

_AFTER_STEPS = (tables.VALIDATION, tables.TEST, tables.CHECKPOINT)

# The limits are judgements.
_MAX_LINES = 8
# Sampling cannot tell a line's change from chance below these shares of the slower run's time, and of
# the line's own.
_MIN_LINE_CHANGE = 0.03
_MIN_OWN_CHANGE = 0.2
_LOSS_POINTS = 4
# A training loss is averaged over this share of the steps compared.
_LOSS_WINDOW = 0.05


class Pair(NamedTuple):
    """None is unknown."""

    a: float | None
    b: float | None

    @property
    def change(self) -> float | None:
        return None if self.a is None or self.b is None else self.b - self.a


class LineChange(NamedTuple):
    line: HotLine  # in the run where it takes longer
    worker: bool
    seconds: Pair


class LossPoint(NamedTuple):
    name: str
    step: int
    values: Pair


class Comparison(NamedTuple):
    unit: str  # "epoch" if both runs have them, else "step": what the next three are measured for
    seconds: Pair  # with validation, checkpoints and all else, but without start-up
    phases: dict[str, Pair]
    lines: list[LineChange]  # the largest change first
    step_seconds: Pair
    epoch_seconds: Pair
    steps_per_epoch: Pair
    samples_per_second: Pair
    start_up_seconds: Pair
    memory_bytes: dict[str, Pair]  # at the peak
    losses: list[LossPoint]
    settings: dict[str, tuple[str | None, str | None]]  # those that differ


class _Side:
    """One run from the end of its first step, which pays for compiling and warming up."""

    def __init__(self, run: Run) -> None:
        assert run.lead
        rank = run.lead
        self.rank = rank
        self.is_recorded = not rank.host.is_log
        steps = rank.history.steps
        times = steps.time[~np.isnan(steps["step_seconds"])]
        self.all_steps = len(times)
        self.start_up_seconds = (
            float(times[0]) - rank.attempts[0][0].time
            if self.is_recorded and len(times) and rank.attempts
            else None
        )
        start = float(times[0]) if len(times) > 1 and self.is_recorded else -math.inf
        ends = [table.time[-1] for name, table in rank.tables(tables.PHASES).items() if name in _AFTER_STEPS]
        self.span = start, float(max([*times[-1:], *ends], default=math.inf))
        self.pace = timing.pace(rank, *self.span)
        self.steps_per_epoch = _steps_per_epoch(run, rank)
        self.phases = self._phases()
        self.seconds = sum(self.phases.values()) if self.phases else None

    def _phases(self) -> dict[str, float]:
        """Seconds for a step."""
        if self.pace is None:
            return {}
        seconds = timing.measured_seconds(self.rank, *self.span)
        seconds = seconds or {"steps": sum(timing.time_split(self.rank, *self.span))}
        return {name: total / self.pace.steps for name, total in seconds.items()}

    def compute_parts(self) -> dict[str, float]:
        return {
            name: total / self.all_steps
            for name, total in timing.compute_parts(self.rank).items()
            if self.all_steps
        }

    def lines(self, worker: bool) -> list[HotLine]:
        return hot_lines(self.rank, worker=worker, only=lambda site: site.phase != tables.STARTUP)


def compare(a: Run, b: Run) -> Comparison:
    """Each run must have a rank."""
    sides = _Side(a), _Side(b)
    by_epoch = all(side.steps_per_epoch and side.seconds for side in sides)
    scales = [(side.steps_per_epoch or 1) if by_epoch else 1 for side in sides]

    def scaled(first: float | None, second: float | None) -> Pair:
        return Pair(first and first * scales[0], second and second * scales[1])

    phases = [side.phases | side.compute_parts() for side in sides]
    order = ("data_wait", *STEP_PARTS, *COMPUTE_PARTS, "rollout", "validation", "checkpoint", "other")
    seconds = scaled(*(side.seconds for side in sides))
    memories = [_peak_memory(side.rank) for side in sides]
    return Comparison(
        "epoch" if by_epoch else "step",
        seconds,
        {
            name: scaled(*(found.get(name) for found in phases))
            for name in order
            if any(name in p for p in phases)
        },
        _line_changes(sides, scales, max(seconds.a or 0, seconds.b or 0)),
        Pair(*(side.pace and side.pace.step_seconds for side in sides)),
        Pair(
            *(side.seconds and side.steps_per_epoch and side.seconds * side.steps_per_epoch for side in sides)
        ),
        Pair(*(side.steps_per_epoch for side in sides)),
        Pair(timing.samples_per_second(a), timing.samples_per_second(b)),
        Pair(*(side.start_up_seconds for side in sides)),
        {name: Pair(*(found.get(name) for found in memories)) for name in memories[0] | memories[1]},
        _losses(a, b),
        _differences(settings(a), settings(b), all(side.is_recorded for side in sides)),
    )


def _steps_per_epoch(run: Run, rank: Rank) -> float | None:
    ends = rank.table(tables.EPOCHS)["step"]
    if len(ends):
        numbers = rank.history.steps["step"][:2]
        lengths = np.diff(np.concatenate([numbers[numbers > 0][:1] - 1, ends]))
        return float(np.median(lengths[lengths > 0])) if (lengths > 0).any() else None
    steps, _, epochs = run.curve("epoch" if "epoch" in rank.history else "train/epoch", lineage=True)
    turns = np.flatnonzero(epochs[1:] > epochs[:-1]) + 1
    if len(turns) < 2 or not 0 < epochs[turns[-1]] - epochs[turns[0]] < math.inf:
        return None
    return float((steps[turns[-1]] - steps[turns[0]]) / (epochs[turns[-1]] - epochs[turns[0]])) or None


def _line_changes(sides: tuple[_Side, _Side], scales: list[float], seconds: float) -> list[LineChange]:
    if not all(side.all_steps and side.lines(worker=False) for side in sides):
        return []
    changes = []
    for worker in (False, True):
        hot = [side.lines(worker) for side in sides]
        shared_files = set.intersection(
            *({os.path.basename(line.frame.file) for line in lines} for lines in hot)
        )
        matched: dict[tuple[str, str, str | int], tuple[list[HotLine], list[HotLine]]] = {}
        for index, lines in enumerate(hot):
            for line in lines:
                # Line numbers shift between versions, and train.py may have become train_v2.py.
                file = os.path.basename(line.frame.file)
                frame = line.frame
                key = file if file in shared_files else "", frame.function, frame.text or frame.line
                matched.setdefault(key, ([], []))[index].append(line)
        for found in matched.values():
            first, second = (
                sum(line.seconds for line in lines) / side.all_steps * scale
                for lines, side, scale in zip(found, sides, scales, strict=True)
            )
            if abs(second - first) > max(_MIN_LINE_CHANGE * seconds, _MIN_OWN_CHANGE * min(first, second)):
                changes.append(LineChange(found[second > first][0], worker, Pair(first, second)))
    return sorted(changes, key=lambda change: -abs(change.seconds.change or 0))[:_MAX_LINES]


def _peak_memory(rank: Rank) -> dict[str, float]:
    allocators = rank.tables(tables.ALLOCATOR).values()
    readings = {
        "gpu_allocated": [table["peak_bytes"] for table in allocators],
        "gpu_reserved": [table["reserved_bytes"] for table in allocators],
        "trainer": [rank.table(tables.PROCESSES)["memory_bytes"]],
        "workers": [rank.table(tables.PROCESSES)["worker_memory_bytes"]],
    }
    known = {name: np.concatenate([[], *parts]) for name, parts in readings.items()}
    return {name: float(np.nanmax(values)) for name, values in known.items() if not np.isnan(values).all()}


def _losses(a: Run, b: Run) -> list[LossPoint]:
    points = []
    for pick, window in ((metric_names.training_losses, _LOSS_WINDOW), (metric_names.validation_losses, 0.0)):
        own = pick(a.metrics)
        other = pick(b.metrics)
        alike = (
            (first, second)
            for first in own
            for second in other
            if metric_names.meaning(first).words == metric_names.meaning(second).words
            or (metric_names.is_whole_loss(first) and metric_names.is_whole_loss(second))
        )
        if pair := next(alike, None):
            curves = a.curve(pair[0], lineage=True), b.curve(pair[1], lineage=True)
            points += _at_equal_steps(pair[0], curves, window)
    return points


def _at_equal_steps(name: str, curves: tuple[Curve, Curve], window: float) -> list[LossPoint]:
    """At steps of the curve with fewer values. The other is interpolated if it has none there."""
    if not all(len(curve.steps) for curve in curves):
        return []
    first = max(curve.steps[0] for curve in curves)
    last = min(curve.steps[-1] for curve in curves)
    inside = [curve.steps[(curve.steps >= first) & (curve.steps <= last)] for curve in curves]
    steps = min((found for found in inside if len(found)), key=len, default=inside[0])
    places = {math.ceil(len(steps) * (part + 1) / _LOSS_POINTS) - 1 for part in range(_LOSS_POINTS)}
    reach = window * (last - first)
    return [
        LossPoint(name, int(steps[place]), Pair(*(_level(curve, steps[place], reach) for curve in curves)))
        for place in sorted(places - {-1})
    ]


def _level(curve: Curve, step: float, reach: float) -> float:
    first = curve.steps.searchsorted(step - reach)
    stop = curve.steps.searchsorted(step, "right")
    with np.errstate(invalid="ignore", over="ignore"):
        return float(
            curve.values[first:stop].mean() if stop > first else np.interp(step, curve.steps, curve.values)
        )


def _differences(
    a: dict[str, str], b: dict[str, str], both_recorded: bool
) -> dict[str, tuple[str | None, str | None]]:
    """Another tool's log knows few settings, and one that it does not know is no difference."""
    compared = a | b if both_recorded else [name for name in a if name in b]
    return {name: (a.get(name), b.get(name)) for name in compared if a.get(name) != b.get(name)}
