"""Which values a chart's height is spent on."""

import math
from collections.abc import Sequence

import numpy as np

from watchtrain.charts.buckets import Buckets

# The highest twentieth of a line's columns may run off the chart, if the rest would otherwise be
# pressed into a quarter of the height.
_OUTLYING_SHARE = 0.05
_FLATTENING = 4.0
_FEWEST_COLUMNS = 5


def value_bounds(
    lines: Sequence[Buckets], *, from_zero: bool, log: bool, outliers: bool
) -> tuple[float, float] | None:
    """None if there is nothing to draw. Unless `outliers` is set, a few huge values are left outside."""
    lines = [line for line in lines if len(line.columns)]
    if not lines:
        return None
    if log:
        values = np.concatenate([part for line in lines for part in (line.lows, line.means, line.highs)])
        positive = values[values > 0]
        return (float(positive.min()), float(positive.max())) if len(positive) else None
    low = min(line.lows.min() for line in lines)
    high = max(line.highs.max() for line in lines)
    usual = [_usual(line) for line in lines]
    usual_low = min(pair[0] for pair in usual)
    usual_high = max(pair[1] for pair in usual)
    if from_zero:
        low = min(low, 0.0)
        usual_low = min(low, 0.0)
    span = usual_high - usual_low or abs(usual_high)
    if span and not outliers:
        if high - usual_low > _FLATTENING * span:
            high = usual_high + span / 2
        if usual_high - low > _FLATTENING * span:
            low = usual_low - span / 2
    return float(low), float(high)


def _usual(line: Buckets) -> tuple[float, float]:
    """The latest value always counts: a loss that is blowing up is no outlier."""
    count = len(line.columns)
    skipped = math.ceil(count * _OUTLYING_SHARE) if count >= _FEWEST_COLUMNS else 0
    latest = line.means[-1]
    return min(np.sort(line.lows)[skipped], latest), max(np.sort(line.highs)[-1 - skipped], latest)
