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
# Measured on a million samples: smaller blocks take longer to make, and larger ones longer to use.
_BLOCK_SAMPLES = 128
_MIN_BLOCKS_PER_COLUMN = 4

# The lowest, the highest, the sum and the number of the finite samples in each of several stretches.
_Totals = tuple[Floats, Floats, Floats, Indices]


class Buckets(NamedTuple):
    """The columns that hold finite samples, and those that hold others."""

    columns: Indices
    lows: Floats
    highs: Floats
    means: Floats
    counts: Indices  # 0 where a line only passes the chart's edge, on its way to a sample outside
    non_finite: Indices


class Blocks:
    """The totals of a long line's blocks of samples, so that a zoom need not read all of them again."""

    def __init__(self) -> None:
        self._times = np.empty(0)
        self._values = np.empty(0)
        self._totals = np.empty((4, 0))
        self._last_time = 0.0  # of the samples in the blocks

    def follow(self, times: Floats, values: Floats) -> None:
        """Takes the line as it is now. Samples may have been added, and the last one may have changed."""
        end = self._totals.shape[1] * _BLOCK_SAMPLES
        if end and (end >= len(times) or times[end - 1] != self._last_time):
            self._totals = np.empty((4, 0))  # a sample that came late has moved the others
        self._times = times
        self._values = values

    def totals(self, bounds: Indices) -> _Totals:
        """Of the stretches between rising `bounds`: from their whole blocks, and the samples around these."""
        self._add_blocks()
        count = self._totals.shape[1]
        inner_starts = np.minimum((bounds[:-1] // _BLOCK_SAMPLES + 1) * _BLOCK_SAMPLES, bounds[1:])
        inner_stops = np.maximum(
            np.minimum(bounds[1:] // _BLOCK_SAMPLES, count - 1) * _BLOCK_SAMPLES, inner_starts
        )
        firsts = np.stack([bounds[:-1], inner_stops], 1).ravel()
        lengths = np.stack([inner_starts, bounds[1:]], 1).ravel() - firsts
        offsets = lengths.cumsum() - lengths
        around = self._values[np.arange(lengths.sum()) + (firsts - offsets).repeat(lengths)]
        lows, highs, sums, counts = _totals(around, offsets[::2])
        edges = np.minimum(np.stack([inner_starts, inner_stops], 1).ravel() // _BLOCK_SAMPLES, count - 1)
        has_blocks = inner_stops > inner_starts
        ufuncs = (np.fmin, np.fmax, np.add, np.add)
        for ufunc, own, of_blocks in zip(ufuncs, (lows, highs, sums, counts), self._totals, strict=True):
            ufunc(own, ufunc.reduceat(of_blocks, edges)[::2], out=own, where=has_blocks, casting="unsafe")
        return lows, highs, sums, counts

    def _add_blocks(self) -> None:
        first = self._totals.shape[1] * _BLOCK_SAMPLES
        stop = (len(self._values) - 1) // _BLOCK_SAMPLES * _BLOCK_SAMPLES
        if stop > first:
            added = _totals(self._values[first:stop], np.arange(0, stop - first, _BLOCK_SAMPLES))
            self._totals = np.concatenate([self._totals, added], axis=1)
            self._last_time = self._times[stop - 1]


def downsample(
    x: Floats, y: Floats, start: float, end: float, width: int, blocks: Blocks | None = None, offset: int = 0
) -> Buckets:
    """`x` never falls. `start` is the middle of the first column and `end` that of the last.

    `blocks` are those of a line in which `y` starts at `offset`. They only make it quicker.
    """
    half = (end - start) / max(width - 1, 1) / 2
    bounds = x.searchsorted(np.linspace(start - half, end + half, width + 1))
    first = int(bounds[0])
    stop = int(bounds[-1])
    sizes = bounds[1:] - bounds[:-1]
    columns = sizes.nonzero()[0]
    with np.errstate(all="ignore"):
        if blocks and stop - first >= width * _MIN_BLOCKS_PER_COLUMN * _BLOCK_SAMPLES:
            lows, highs, sums, counts = blocks.totals(np.append(bounds[columns], stop) + offset)
        else:
            lows, highs, sums, counts = _totals(y[first:stop], bounds[columns] - first)
        spoilt = counts < sizes[columns]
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
    x: Floats,
    y: Floats,
    parts: Sequence[slice],
    start: float,
    end: float,
    width: int,
    blocks: Blocks | None = None,
) -> Buckets:
    """As `downsample` does for the parts laid end to end, without a copy of a long line."""
    if len(parts) > _MAX_PASSES:
        x, y = (np.concatenate([one[part] for part in parts]) for one in (x, y))
        return downsample(x, y, start, end, width)
    passes = [downsample(x[part], y[part], start, end, width, blocks, part.start or 0) for part in parts]
    if len(passes) == 1:
        return passes[0]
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


def _totals(values: Floats, starts: Indices) -> _Totals:
    """Each stretch ends where the next one starts."""
    lows, highs, sums = (ufunc.reduceat(values, starts) for ufunc in (np.minimum, np.maximum, np.add))
    counts = np.concatenate([starts[1:], [len(values)]])[: len(starts)] - starts
    spoilt = ~(np.isfinite(lows) & np.isfinite(highs))
    if spoilt.any():
        # Only where it is needed: this way is several times slower.
        needed = slice(int(spoilt.argmax()), len(spoilt) - int(spoilt[::-1].argmax()))
        offset = starts[needed.start]
        last = needed.stop - 1
        parts = _of_finite(values[offset : starts[last] + counts[last]], starts[needed] - offset)
        lows[needed], highs[needed], sums[needed], counts[needed] = parts
    return lows, highs, sums, counts


def _of_finite(values: Floats, starts: Indices) -> _Totals:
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
