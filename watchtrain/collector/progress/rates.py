"""Learns from a few observations how many steps go to one unit of something that counts."""

import itertools
import math
from collections.abc import Iterable, Sequence
from fractions import Fraction

# A judgement: an ETA that is a tenth off is still of use, since the pace itself varies by as much.
TOLERANCE = Fraction(1, 10)
# A step that is made only now and then has shown its period after this many equal intervals.
INTERVALS_FOR_A_PATTERN = 3

Interval = tuple[int, int]  # units, and the steps that they took


def intervals_between(points: Iterable[tuple[int, int]]) -> list[Interval]:
    """From pairs of a count and a step's number."""
    return [(b[0] - a[0], b[1] - a[1]) for a, b in itertools.pairwise(points)]


def exact_rate(intervals: Sequence[Interval], needed: int) -> Fraction | None:
    """Steps a unit, if all intervals agree."""
    if len(intervals) < needed or any(units <= 0 or steps <= 0 for units, steps in intervals):
        return None
    rates = {Fraction(steps, units) for units, steps in intervals}
    return rates.pop() if len(rates) == 1 else None


def steady_rate(intervals: Sequence[Interval], needed: int) -> Fraction | None:
    """As `exact_rate`, or else their mean, if the earlier and the later intervals give about the same."""
    if rate := exact_rate(intervals, needed):
        return rate
    if len(intervals) < max(needed, 2) or any(units <= 0 or steps <= 0 for units, steps in intervals):
        return None
    if rate := exact_rate(intervals[1:], INTERVALS_FOR_A_PATTERN):  # the first often holds a warm-up
        return rate
    totals = list(itertools.accumulate(units for units, _ in intervals))
    middle = min(range(1, len(intervals)), key=lambda cut: abs(2 * totals[cut - 1] - totals[-1]))
    return _mean(intervals) if agree(_mean(intervals[:middle]), _mean(intervals[middle:])) else None


def bracketed_rate(points: Iterable[tuple[int, int]], likely: Fraction | None) -> Fraction | None:
    """Steps a unit, from pairs of the units and the steps that have ended since a unit's start.

    Where in its unit a step lies is unknown, so each pair only bounds the rate. `likely` stands while it
    is within the bounds.
    """
    lowest = Fraction(0)
    upper_bounds = []
    for units, steps in points:
        if units < 0:
            return None
        lowest = max(lowest, Fraction(steps + 1, units + 1))
        if units:
            upper_bounds.append(Fraction(steps, units))
    highest = min(upper_bounds, default=None)
    if likely and lowest <= likely and (highest is None or likely <= highest):
        return likely
    if highest and lowest <= highest and upper_bounds.count(highest) > 1:
        return highest  # those steps were each the first of their unit
    if highest is None or not agree(lowest, highest):
        return None
    if math.ceil(lowest) <= math.floor(highest):
        return Fraction((math.ceil(lowest) + math.floor(highest)) // 2)
    return (lowest + highest) / 2


def agree(first: Fraction | int, second: Fraction | int) -> bool:
    lower, higher = sorted((Fraction(first), Fraction(second)))
    return lower >= (1 - TOLERANCE) * higher


def _mean(intervals: Sequence[Interval]) -> Fraction:
    return Fraction(sum(steps for _, steps in intervals), sum(units for units, _ in intervals))
