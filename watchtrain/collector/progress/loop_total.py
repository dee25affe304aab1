"""Multiplies out the loops around the step, with the steps that an iteration of each was seen to make."""

import itertools
import math
from fractions import Fraction

from watchtrain.collector.progress import rates
from watchtrain.collector.progress.course import Course
from watchtrain.collector.progress.dependence import depends_on_iteration
from watchtrain.collector.progress.nest import Nest
from watchtrain.records.progress import LoopSnapshot

# Whether an epoch's last, incomplete accumulation makes a step is unknown until it is seen. With this
# many steps an epoch, that is within the tolerance.
_MIN_STEPS_TO_ROUND = 10


class LoopTotal:
    """All snapshots were taken at the same lines. A level is a loop's place in the nest, 0 the outermost."""

    def __init__(self, nest: Nest, snapshots: list[LoopSnapshot], *, steps_elsewhere: bool) -> None:
        """With `steps_elsewhere`, the same loops have made steps at other lines too."""
        self._steps_elsewhere = steps_elsewhere
        self._nest = nest
        self._snapshots = snapshots
        self._courses = [Course(nest, loop, snapshots) for loop in nest.loops]
        self._rates: dict[int, Fraction | None] = {}  # steps an iteration
        for level in reversed(range(len(self._courses))):
            self._rates[level] = self._rate(level)
        self.outer_length = self._courses[0].length
        self.outer_rate = self._rates[0]
        self.may_end_early = self._courses[0].may_end_early
        self.start = self._start()

    def epoch_steps(self) -> int | None:
        rate = self.outer_rate
        is_epoch = len(self._courses) > 1 and self.start is not None
        return int(rate) if is_epoch and rate and rate.denominator == 1 and rate > 1 else None

    def total(self) -> int | None:
        """If nothing unforeseen ends the run."""
        ends = [end for level in range(len(self._courses)) for end in self._capped_ends(level)]
        rate = self.outer_rate
        if self.outer_length is not None and rate and self.start is not None:
            ends.append(self._end_of_outer_loop(self.outer_length, rate, self.start))
        elif self.outer_length is not None and ends and min(ends) > self._least_total(self.outer_length):
            return None  # the loop may run out long before the limit is reached
        return min(ends, default=None)

    def _least_total(self, length: int) -> int:
        """While the steps of an iteration are not known, there are at least as many as it has had so far."""
        first = self._snapshots[0].step
        places = self._courses[0].places
        begun = (places[-1].iteration or 0) - (places[0].iteration or 0) + 1
        left = length - (places[0].iteration or 0)
        return first - 1 + (self._snapshots[-1].step - first + 1) * left // max(begun, 1)

    def _end_of_outer_loop(self, length: int, rate: Fraction, start: Fraction) -> int:
        index = self._courses[0].places[-1].iteration
        if rate < 1 and index is not None:
            return self._snapshots[-1].step + math.floor((length - 1 - index) * rate)
        return round(start + length * rate)

    def _capped_ends(self, level: int) -> list[int]:
        ends = []
        rate = self.outer_rate
        for cap in self._courses[level].caps:
            if level or all(course.length == 1 for course in self._courses[1:]):
                ends.append(cap.step + (self._steps_after(cap.step) if cap.is_tested_after_step else 0))
            elif rate and self.start is not None:  # the epoch under way is finished first
                ends.append(round(self.start + math.ceil((cap.step - self.start) / rate) * rate))
        return ends

    def _steps_after(self, step: int) -> int:
        """If only the inner loop is left at the limit, each further epoch makes one step."""
        outer = self._courses[0]
        if outer.caps or not (self.outer_length and self.outer_rate) or self.start is None:
            return 0
        return max(self.outer_length - math.ceil((step - self.start) / self.outer_rate), 0)

    def _start(self) -> Fraction | None:
        """The step before the outer loop's first iteration, had they all been like the latest."""
        rate = self.outer_rate
        for at in reversed(range(len(self._snapshots))):
            index = self._index(0, at)
            before = self._step_before(0, at)
            if rate and index is not None and before is not None:
                return before - index * rate + self._read_ahead()
        return None

    def _read_ahead(self) -> int:
        """A prefetcher makes its loader seem one batch further than the loop is."""
        first = self._snapshots[0]
        return int(first.is_first and self._step_before(0, 0) == first.step - 2)

    def _index(self, level: int, at: int) -> int | None:
        index = self._courses[level].places[at].iteration
        return 0 if index is None and self._snapshots[at].is_first else index

    def _step_before(self, level: int, at: int) -> int | None:
        """The last step before the iteration that this loop was in at that snapshot."""
        step = self._snapshots[at].step - 1
        for inner in range(level + 1, len(self._courses)):
            index = self._index(inner, at)
            rate = self._rates[inner]
            if index is None or (index and rate is None):
                return step if self._snapshots[at].is_first else None
            step -= math.floor(index * (rate or 0))
        return step

    def _rate(self, level: int) -> Fraction | None:
        loop = self._courses[level].loop
        inside = self._courses[level + 1 :]
        is_erratic = any(course.may_end_early for course in inside) or (not level and self._changes_length())
        is_plain = not (loop.varies() or loop.trains_elsewhere or is_erratic)
        intervals = self._intervals(level)
        if intervals and is_erratic:  # an episode grows longer as the agent learns, so a mean says nothing
            return rates.exact_rate(intervals, rates.INTERVALS_FOR_A_PATTERN)
        written = self._written_rate(level) if is_plain and not self._steps_elsewhere else None
        if intervals:
            is_telling = is_plain or (inside and not loop.varies())
            return rates.steady_rate(intervals, 1 if is_telling else rates.INTERVALS_FOR_A_PATTERN)
        if is_erratic:
            return None
        points = self._points_since_start(level)
        if not points:
            return written
        return rates.bracketed_rate(points, written)

    def _changes_length(self) -> bool:
        """Whether the second loop is longer in some iterations of the outermost, as in a curriculum."""
        if len(self._courses) < 2:
            return False
        outer, inner = self._courses[:2]
        lengths = [place.length for place in inner.places if place.length]
        if not lengths:
            return False
        has_changed = not rates.agree(min(lengths), max(lengths))
        return has_changed or depends_on_iteration(self._nest, outer.loop, inner.loop)

    def _intervals(self, level: int) -> list[rates.Interval]:
        """Between the starts of iterations within one run of the loop."""
        marks = []
        for at, snapshot in enumerate(self._snapshots):
            index = self._courses[level].places[at].iteration
            before = self._step_before(level, at)
            outer = [self._courses[above].places[at].iteration for above in range(level)]
            if index is not None and before is not None:
                marks.append((outer, index, before, snapshot.step))
        return [
            (index - earlier_index, before - earlier_before)
            for (earlier_outer, earlier_index, earlier_before, earlier_step), (
                outer,
                index,
                before,
                step,
            ) in (itertools.pairwise(marks))
            if index > earlier_index and outer == earlier_outer
            if None not in outer or step == earlier_step + 1
        ]

    def _points_since_start(self, level: int) -> list[tuple[int, int]]:
        """This loop's iterations, over all its runs, and the steps that have ended since the first step."""
        first = self._snapshots[0]
        counts = [self._iterations_so_far(level, at) for at in range(len(self._snapshots))]
        if not first.is_first or counts[0] is None:
            return []
        return [
            (count - counts[0], snapshot.step - first.step)
            for count, snapshot in zip(counts, self._snapshots, strict=True)
            if count is not None
        ]

    def _iterations_so_far(self, level: int, at: int) -> int | None:
        count = 0
        for above, course in enumerate(self._courses[: level + 1]):
            index = course.places[at].iteration
            if index is None:
                return None
            if count and (course.length is None or self._courses[above - 1].loop.trains_elsewhere):
                return None
            count = count * (course.length or 0) + index - (0 if above else course.places[0].iteration or 0)
        return count

    def _written_rate(self, level: int) -> Fraction | None:
        """What the source promises for an iteration that always runs the loop inside it, or the step."""
        course = self._courses[level]
        inside = self._courses[level + 1 :]
        if not inside:
            return Fraction(1)
        inner = inside[0]
        rate = self._rates[level + 1]
        if not rate or inner.length is None:
            return None
        # A loop over modes, such as training and validation, may skip the step in some of them.
        is_counted = course.places[-1].iteration is not None
        if not is_counted and any(one.loop.guards or one.loop.is_guarded_in_calls for one in inside):
            return None
        steps = inner.length * rate
        return Fraction(round(steps)) if steps.denominator == 1 or steps >= _MIN_STEPS_TO_ROUND else None
