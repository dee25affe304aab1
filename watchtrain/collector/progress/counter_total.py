"""The step at which a scheduler or a progress bar will reach its total."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from watchtrain.collector.progress import rates
from watchtrain.collector.progress.nest import Nest
from watchtrain.records.progress import LoopSnapshot

_KINDS = ("schedule", "bar", "cycle")  # the most trusted first


class CounterTotal(NamedTuple):
    kind: str
    steps: int


def counter_totals(
    snapshots: list[LoopSnapshot], nest: Nest | None, epoch_steps: Fraction | None
) -> list[CounterTotal]:
    """The most trusted first. The snapshots were all taken at the same lines."""
    return sorted(_totals(snapshots, nest, epoch_steps), key=lambda total: _KINDS.index(total.kind))


def _totals(
    snapshots: list[LoopSnapshot], nest: Nest | None, epoch_steps: Fraction | None
) -> Iterator[CounterTotal]:
    for depth, scope in enumerate(snapshots[-1].scopes):
        for path, (kind, done, total) in scope.counters.items():
            if nest is None and kind != "schedule":
                continue  # only the source tells whether it spans more than an epoch
            if done > total or (nest and nest.loops and nest.is_made_anew(path, depth)):
                continue
            points = [
                (counter[1], snapshot.step)
                for snapshot in snapshots
                if (counter := snapshot.scopes[depth].counters.get(path))
            ]
            from_start = snapshots[0].is_first and len(points) == len(snapshots)
            if steps := _last_step(points, total, epoch_steps, from_start=from_start):
                yield CounterTotal(kind, steps)


def _last_step(
    points: list[tuple[int, int]], total: int, epoch_steps: Fraction | None, *, from_start: bool
) -> int | None:
    """`points` are pairs of its count and the step's number."""
    first_count, first_step = points[0]
    count, step = points[-1]
    if rate := rates.steady_rate(rates.intervals_between(points), rates.INTERVALS_FOR_A_PATTERN):
        counts_before_step = from_start and first_count * rate == 1
        return step + math.floor((total - count - (not counts_before_step)) * rate)
    if not from_start or count == first_count:
        return None
    # It moves less often than the steps, as once an epoch.
    rate = rates.bracketed_rate([(c - first_count, s - first_step) for c, s in points], epoch_steps)
    return first_step - 1 + round((total - first_count) * rate) if rate else None
