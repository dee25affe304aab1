"""Follows one loop through the snapshots: where it was at each, and what will end it."""

import ast
import math
from fractions import Fraction
from typing import NamedTuple

from watchtrain.collector.progress import exits, rates
from watchtrain.collector.progress.exits import Limit
from watchtrain.collector.progress.expressions import Values, paths_in
from watchtrain.collector.progress.iterables import Header, Place
from watchtrain.collector.progress.nest import Loop, Nest
from watchtrain.records.progress import LoopSnapshot


class Cap(NamedTuple):
    """A count that runs through the whole run, such as `global_step`, reaches its limit at this step."""

    step: int
    is_tested_after_step: bool


class Course:
    def __init__(self, nest: Nest, loop: Loop, snapshots: list[LoopSnapshot]) -> None:
        self.loop = loop
        self.places: list[Place] = []  # one for each snapshot
        self.caps: list[Cap] = []
        self.may_end_early = False  # for a reason that cannot be foreseen
        self._nest = nest
        self._snapshots = snapshots
        self._values = [Values(snapshot.scopes[loop.site.depth]) for snapshot in snapshots]
        self._strides: dict[str, int] = {}
        for values in self._values:
            self.places.append(self._place(values))
        scope = self._values[-1].scope
        for way_out in exits.exits_of(loop.node, loop.assigned, Values(scope, loop.changing)):
            if not way_out.guards:
                self.places = [Place(0, 1)] * len(snapshots)
            elif not any(self._follow(limit) for limit in exits.limits_of(way_out)):
                self.may_end_early = True
        # A library's further ways out are there for callbacks, which frameworks' totals ignore too.
        if not scope.own and (self.length is not None or self.caps or isinstance(loop.node, ast.For)):
            self.may_end_early = False

    @property
    def length(self) -> int | None:
        return self.places[-1].length

    def _place(self, values: Values) -> Place:
        node = self.loop.node
        if isinstance(node, ast.While):
            return Place()
        header = Header(values, self.loop.overwritten, node.lineno)
        place = header.place(node.iter, node.target)
        self._strides |= header.strides
        is_past_end = (
            place.iteration is not None and place.length is not None and place.iteration >= place.length
        )
        return Place(place.iteration, None) if is_past_end else place

    def _follow(self, limit: Limit) -> bool:
        """Whether it is a count that heads for its limit."""
        loop = self.loop
        gaps = [gap for values in self._values if (gap := values.number(limit.gap)) is not None]
        counter = self._counter_in(limit)
        if counter is None or len(gaps) < len(self._values):
            return False
        changes = [found.statement for found in loop.assigned if found.path == counter]
        if any(
            isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant) for node, _, _ in changes
        ):
            return False  # it is set back, as the patience of early stopping is
        is_outermost = loop is self._nest.loops[0]
        restarts = counter in loop.targets or self._nest.is_made_anew(counter, loop.site.depth, loop)
        stride = self._written_stride(counter)
        if not (stride and (is_outermost or restarts)):
            if not restarts and self._follow_steps(limit, counter, gaps):
                return True
            stride = self._seen_stride(counter) if is_outermost else None
        rise = stride and self._rise(limit, counter, stride)
        if not stride or not rise:
            return False
        self._shorten(limit, counter, gaps, stride, rise)
        return True

    def _counter_in(self, limit: Limit) -> str | None:
        """The one whole number in the comparison that changes."""
        series = {
            path: [values.scope.values.get(path) for values in self._values] for path in paths_in(limit.gap)
        }
        written = self.loop.overwritten | self.loop.targets
        moving = [path for path, seen in series.items() if path in written or len(set(seen)) > 1]
        is_count = len(moving) == 1 and all(type(value) is int for value in series[moving[0]])
        return moving[0] if is_count else None

    def _counts(self, counter: str) -> list[int]:
        return [int(values.scope.values[counter] or 0) for values in self._values]

    def _written_stride(self, counter: str) -> int | None:
        """What the source adds to it in every iteration."""
        match [found.statement for found in self.loop.assigned if found.path == counter]:
            case [(ast.AugAssign(_, ast.Add() | ast.Sub() as sign, amount), (), ())]:
                stride = Values(self._values[-1].scope, self.loop.overwritten).whole(amount)
                return stride and (stride if isinstance(sign, ast.Add) else -stride)
        return self._strides.get(counter)

    def _seen_stride(self, counter: str) -> int | None:
        """For a count that some other function raises."""
        counts = self._counts(counter)
        iterations = [place.iteration for place in self.places if place.iteration is not None]
        if len(iterations) == len(counts):
            intervals = rates.intervals_between(sorted(set(zip(iterations, counts, strict=True))))
            stride = rates.exact_rate(intervals, 1)
            return int(stride) if stride and stride > 1 else None  # one at a time may be patience running out
        moves_with_steps = len(set(counts)) == len(counts) and len(self._nest.loops) > 1
        if moves_with_steps:  # so it does not count this loop's iterations
            return None
        return math.gcd(*(count - counts[0] for count in counts)) if counts == sorted(counts) else None

    def _rise(self, limit: Limit, counter: str, stride: int | Fraction) -> Fraction | None:
        """By how much the gap closes when the count moves by that much; None if it does not close."""
        values = self._values[-1]
        before = values.number(limit.gap)
        after = Values(values.scope, (), {counter: self._counts(counter)[-1] + 1}).number(limit.gap)
        rise = 0 if before is None or after is None else Fraction(after - before) * stride
        return Fraction(rise) if rise > 0 else None

    def _moves_before_test(self, limit: Limit, counter: str) -> bool:
        """Whether the count moves between the step and the next test."""
        loop = self.loop
        step_line = loop.site.line
        lines = [found.statement.node.lineno for found in loop.assigned if found.path == counter]
        if counter in loop.targets:
            return limit.line < step_line
        if not lines:
            return self._counts(counter)[0] == 0
        if limit.line > step_line:
            return step_line <= lines[0] < limit.line
        return lines[0] >= step_line or lines[0] < limit.line

    def _shorten(self, limit: Limit, counter: str, gaps: list[float], stride: int, rise: Fraction) -> None:
        ahead = rise if self._moves_before_test(limit, counter) else 0
        counts = self._counts(counter)
        for at, (place, gap) in enumerate(zip(self.places, gaps, strict=True)):
            index = (counts[at] - counts[0]) // stride if place.iteration is None else place.iteration
            length = index + 1 + _rounds_left(limit, Fraction(gap) + ahead, rise)
            self.places[at] = Place(index, min(length, place.length or length))

    def _follow_steps(self, limit: Limit, counter: str, gaps: list[float]) -> bool:
        steps = [snapshot.step for snapshot in self._snapshots]
        counts = self._counts(counter)
        direction = 1 if counts[-1] > counts[0] else -1
        points = zip((direction * count for count in counts), steps, strict=True)
        rate = rates.steady_rate(rates.intervals_between(points), rates.INTERVALS_FOR_A_PATTERN)
        rise = rate and self._rise(limit, counter, direction / rate)
        if not rise:
            return False
        ahead = min(rise, self._rise(limit, counter, self._written_stride(counter) or 0) or rise)
        gap = Fraction(gaps[-1]) + (ahead if self._moves_before_test(limit, counter) else 0)
        self.caps.append(Cap(steps[-1] + _rounds_left(limit, gap, rise), limit.line > self.loop.site.line))
        return True


def _rounds_left(limit: Limit, gap: Fraction, rise: Fraction) -> int:
    """`gap` is as the next test will find it."""
    return max(math.floor(-gap / rise) + 1 if limit.is_strict else math.ceil(-gap / rise), 0)
