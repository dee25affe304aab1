"""Any number of samples, reduced to one bucket for each column of dots. Spikes and gaps survive."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from watchtrain.records.rows import Floats

Indices = NDArray[np.intp]

# Differences of anything larger would overflow.
LARGEST = 1e300
# With more parts than this, copying them into one costs less than a pass for each.
_MAX_PASSES = 16


class Buckets(NamedTuple):
    """The columns that hold finite samples, and those that hold others."""

    columns: Indices
    lows: Floats
    highs: Floats
    means: Floats
    counts: Indices  # 0 where a line only passes the chart's edge, on its way to a sample outside
    non_finite: Indices


def downsample(x: Floats, y: Floats, start: float, end: float, width: int) -> Buckets:
    """`x` never falls. `start` is the middle of the first column and `end` that of the last."""
    half = (end - start) / max(width - 1, 1) / 2
    bounds = x.searchsorted(np.linspace(start - half, end + half, width + 1))
    first = int(bounds[0])
    stop = int(bounds[-1])
    columns = np.flatnonzero(bounds[1:] > bounds[:-1])
    inside = y[first:stop]
    starts = bounds[columns] - first
    counts = np.diff(bounds)[columns]
    with np.errstate(all="ignore"):
        lows, highs, sums = (ufunc.reduceat(inside, starts) for ufunc in (np.minimum, np.maximum, np.add))
        spoilt = ~(np.isfinite(lows) & np.isfinite(highs))
        if spoilt.any():
            # Only the stretch that needs it: this way is several times slower.
            stretch = slice(int(spoilt.argmax()), len(spoilt) - int(spoilt[::-1].argmax()))
            offset = starts[stretch.start]
            last = stretch.stop - 1
            values = inside[offset : starts[last] + counts[last]]
            parts = _of_finite(values, starts[stretch] - offset)
            lows[stretch], highs[stretch], sums[stretch], counts[stretch] = parts
        kept = counts > 0
        lows = lows[kept].clip(-LARGEST, LARGEST)
        highs = highs[kept].clip(-LARGEST, LARGEST)
        means = np.fmin(np.fmax(sums[kept] / counts[kept], lows), highs)
    buckets = Buckets(columns[kept], lows, highs, means, counts[kept], columns[spoilt])
    if 0 < first < len(x) and bounds[1] == first:
        buckets = _with_edge(buckets, 0, 0, _between(x, y, first, start))
    if 0 < stop < len(x) and bounds[-2] == stop:
        buckets = _with_edge(buckets, len(buckets.columns), width - 1, _between(x, y, stop, end))
    return buckets


def downsample_parts(
    x: Floats, y: Floats, parts: Sequence[slice], start: float, end: float, width: int
) -> Buckets:
    """As `downsample` does for the parts laid end to end, without a copy of a long line."""
    if not 1 < len(parts) <= _MAX_PASSES:
        x, y = (
            one[parts[0]] if len(parts) == 1 else np.concatenate([one[part] for part in parts])
            for one in (x, y)
        )
        return downsample(x, y, start, end, width)
    passes = [downsample(x[part], y[part], start, end, width) for part in parts]
    columns, lows, highs, means, counts, non_finite = map(np.concatenate, zip(*passes, strict=True))
    columns, starts, owners = np.unique(columns, return_index=True, return_inverse=True)
    weights = counts.clip(1) / np.add.reduceat(counts.clip(1), starts)[owners]
    return Buckets(
        columns,
        np.minimum.reduceat(lows, starts),
        np.maximum.reduceat(highs, starts),
        np.add.reduceat(means * weights, starts),
        np.add.reduceat(counts, starts),
        np.unique(non_finite),
    )


def smoothed(buckets: Buckets, radius: float) -> Floats:
    """The means under a bell curve of `radius` columns. It is centred, so the line does not lag."""
    if not radius or len(buckets.columns) < 3:
        return buckets.means
    columns = buckets.columns - buckets.columns[0]
    reach = int(3 * radius)
    bell = np.exp(-0.5 * (np.arange(-reach, reach + 1) / radius) ** 2)
    weights, sums = np.zeros((2, columns[-1] + 1))
    weights[columns] = buckets.counts.clip(1) / buckets.counts.clip(1).sum()
    sums[columns] = buckets.means * weights[columns]
    return np.asarray(np.convolve(sums, bell)[columns + reach] / np.convolve(weights, bell)[columns + reach])


def _of_finite(values: Floats, starts: Indices) -> tuple[Floats, Floats, Floats, Indices]:
    finite = np.isfinite(values)
    known = np.where(finite, values, np.nan)
    lows = np.fmin.reduceat(known, starts)
    highs = np.fmax.reduceat(known, starts)
    known[~finite] = 0
    return lows, highs, np.add.reduceat(known, starts), np.add.reduceat(finite, starts, dtype=np.intp)


def _between(x: Floats, y: Floats, after: int, at: float) -> float:
    pair = slice(after - 1, after + 1)
    if not np.isfinite(y[pair]).all():
        return np.nan
    share = (at - x[after - 1]) / (x[after] - x[after - 1])
    return float(y[pair].clip(-LARGEST, LARGEST) @ (1 - share, share))


def _with_edge(buckets: Buckets, index: int, column: int, value: float) -> Buckets:
    if np.isnan(value):
        return buckets
    return Buckets(
        np.insert(buckets.columns, index, column),
        np.insert(buckets.lows, index, value),
        np.insert(buckets.highs, index, value),
        np.insert(buckets.means, index, value),
        np.insert(buckets.counts, index, 0),
        buckets.non_finite,
    )
