"""Sampled time by line of code."""

import math

import numpy as np

from watchtrain.model.table import with_room
from watchtrain.records.rows import Floats
from watchtrain.records.stacks import Site

# A moment takes a row for each site, where other tables take one. A judgement of how many are usual.
_SITES_PER_ROW = 4


class Profile:
    """With `keep`, older rows are summed over coarser stretches of time."""

    def __init__(self, sites: list[Site], keep: int | None = None) -> None:
        self._sites = sites
        self._limit = _SITES_PER_ROW * keep if keep else None
        self._data = np.empty((3, 0))  # time, index into `sites`, seconds
        self._size = 0

    def extend(self, data: Floats) -> None:
        size = self._size + data.shape[1]
        self._data = with_room(self._data, self._size, size)
        self._data[:, self._size : size] = data
        self._size = size
        if self._limit and size > 2 * self._limit:
            self._thin(self._limit)

    def seconds(self, start: float = -math.inf, end: float = math.inf) -> dict[Site, float]:
        """The seconds at each site in `start < time <= end`, most first. Workers' seconds add up."""
        times, sites, seconds = self._data[:, : self._size]
        inside = (times > start) & (times <= end)
        sums = np.bincount(sites[inside].astype(int), seconds[inside])
        return {self._sites[i]: float(sums[i]) for i in np.argsort(-sums, kind="stable") if sums[i] > 0}

    def _thin(self, limit: int) -> None:
        old, recent = np.split(self._data[:, : self._size], [self._size - limit], axis=1)
        start = old[0].min()
        span = np.ptp(old[0]) or 1.0
        stretches = max(limit // 2 // len(np.unique(old[1])), 1)
        stretch = np.minimum((old[0] - start) / span * stretches, stretches - 1).astype(int)
        keys = stretch * len(self._sites) + old[1]
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        times = start + (stretch[first] + 0.5) * span / stretches
        self._data = np.concatenate([np.stack([times, old[1, first], np.bincount(group, old[2])]), recent], 1)
        self._size = self._data.shape[1]
