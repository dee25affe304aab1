"""Sampled time by line of code, and by the calls below each."""

import math

import numpy as np

from watchtrain.model.table import with_room
from watchtrain.records.rows import Floats
from watchtrain.records.stacks import Site

# A moment takes a row for each site, where other tables take one. A judgement of how many are usual.
_SITES_PER_ROW = 4


class Sites:
    """Numbers the sites of a run, for all its ranks."""

    def __init__(self) -> None:
        self.by_number: list[Site] = []
        self._numbers: dict[Site, int] = {}
        self._lines: list[int] = []  # for each site, the number of its `line`
        self._line_array = np.empty(0, int)

    def number(self, site: Site) -> int:
        if site not in self._numbers:
            line = site.line
            self._lines.append(len(self.by_number) if line is site else self.number(line))
            self._numbers[site] = len(self.by_number)
            self.by_number.append(site)
        return self._numbers[site]

    def lines(self, numbers: Floats) -> Floats:
        if len(self._line_array) != len(self._lines):
            self._line_array = np.array(self._lines)
        return np.asarray(self._line_array[numbers.astype(int)], float)


class Profile:
    """With `keep`, older rows are summed over coarser stretches of time, and by line only."""

    def __init__(self, sites: Sites, keep: int | None = None) -> None:
        self._sites = sites
        self._limit = _SITES_PER_ROW * keep if keep else None
        self._data = np.empty((3, 0))  # time, the site's number, seconds
        self._size = 0

    def extend(self, data: Floats) -> None:
        size = self._size + data.shape[1]
        self._data = with_room(self._data, self._size, size)
        self._data[:, self._size : size] = data
        self._size = size
        if self._limit and size > 2 * self._limit:
            self._thin(self._limit)

    def seconds(
        self, start: float = -math.inf, end: float = math.inf, *, paths: bool = False
    ) -> dict[Site, float]:
        """The seconds at each site in `start < time <= end`, most first. Workers' seconds add up.

        Sites that differ only below their call count as one, unless `paths` is set.
        """
        times, sites, seconds = self._data[:, : self._size]
        inside = (times > start) & (times <= end)
        numbers = sites[inside] if paths else self._sites.lines(sites[inside])
        sums = np.bincount(numbers.astype(int), seconds[inside])
        sampled = np.flatnonzero(sums > 0)
        order = sampled[np.argsort(-sums[sampled], kind="stable")]
        return {self._sites.by_number[number]: float(sums[number]) for number in order}

    def _thin(self, limit: int) -> None:
        old, recent = np.split(self._data[:, : self._size], [self._size - limit], axis=1)
        old[1] = self._sites.lines(old[1])
        start = old[0].min()
        span = np.ptp(old[0]) or 1.0
        stretches = max(limit // 2 // len(np.unique(old[1])), 1)
        stretch = np.minimum((old[0] - start) / span * stretches, stretches - 1).astype(int)
        keys = stretch * len(self._sites.by_number) + old[1]
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        times = start + (stretch[first] + 0.5) * span / stretches
        self._data = np.concatenate([np.stack([times, old[1, first], np.bincount(group, old[2])]), recent], 1)
        self._size = self._data.shape[1]
