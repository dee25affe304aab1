"""Columns of floats that grow at the end and stay ordered by time."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from watchtrain.records.rows import Floats

Indices = NDArray[np.intp]


class Column(NamedTuple):
    """A metric's values in a table with a row for each step. Empty cells take no room."""

    rows: Indices  # rising
    values: Floats


def with_room(data: Floats, used: int, needed: int) -> Floats:
    """`data`, or a copy of its used part with space along the last axis."""
    if needed <= data.shape[-1]:
        return data
    grown = np.empty((*data.shape[:-1], max(needed, 2 * data.shape[-1])))
    grown[..., :used] = data[..., :used]
    return grown


def in_time_order(data: Floats) -> Floats:
    """Sorted by the first array row; of columns with equal times, the last."""
    if (data[0, 1:] > data[0, :-1]).all():
        return data
    data = data[:, np.argsort(data[0], kind="stable")]
    return data[:, np.append(data[0, 1:] > data[0, :-1], True)]


class Table:
    """With `keep`, memory is bounded: the last `keep` rows stay as they are, older ones are averaged."""

    def __init__(self, columns: Sequence[str] = ("time",), keep: int | None = None) -> None:
        self.keep = keep
        self._index = {name: number for number, name in enumerate(columns)}
        self._data = np.empty((len(columns), 0))
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, column: str) -> Floats:
        """A view of a column; all NaN if the table lacks it."""
        if column not in self._index:
            return np.full(self._size, np.nan)
        return self._data[self._index[column], : self._size]

    @property
    def time(self) -> Floats:
        return self._data[0, : self._size]

    def last(self, column: str) -> float | None:
        """The latest row's value, or None if it is unknown."""
        if not self._size or column not in self._index:
            return None
        value = float(self._data[self._index[column], self._size - 1])
        return None if math.isnan(value) else value

    def between(self, start: float = -math.inf, end: float = math.inf) -> "Table":
        """A view of the rows with `start < time <= end`."""
        first, stop = self.time.searchsorted((start, end), "right")
        view = Table(())
        view._index = self._index
        view._data = self._data[:, first:stop]
        view._size = view._data.shape[1]
        return view

    def shifted(self, seconds: float) -> "Table":
        """The same rows, with that much added to their times."""
        view = self.between()
        if seconds:
            view._data = view._data.copy()
            view._data[0] += seconds
        return view

    def mean(self, column: str) -> float | None:
        known = self[column][np.isfinite(self[column])]
        return float(known.mean()) if len(known) else None

    def total(self, column: str) -> float:
        values = self[column]
        total = float(values.sum())  # nansum takes several times as long, and is seldom needed
        return float(np.nansum(values)) if math.isnan(total) else total

    def extend(self, columns: Sequence[str], data: Floats) -> None:
        """Add rows, one array row for each column. A row replaces an earlier one of the same time."""
        data = in_time_order(self._aligned(columns, data))
        if self._size and data[0, 0] <= self._data[0, self._size - 1]:
            first = int(self.time.searchsorted(data[0, 0]))
            data = in_time_order(np.concatenate([self._data[:, first : self._size], data], axis=1))
            self._size = first
        size = self._size + data.shape[1]
        self._data = with_room(self._data, self._size, size)
        self._data[:, self._size : size] = data
        self._size = size

    def pop(self) -> Floats:
        self._size -= 1
        return self._data[:, self._size].copy()

    def thin(self) -> None:
        if self.keep is None or self._size <= 2 * self.keep:
            return
        old = self._data[:, : self._size - self.keep]
        edges = np.linspace(old[0, 0], old[0, -1], self.keep // 2, endpoint=False)
        starts = np.unique(old[0].searchsorted(edges))
        known = np.isfinite(old)
        with np.errstate(invalid="ignore", over="ignore"):
            sums = np.add.reduceat(np.where(known, old, 0), starts, axis=1)
            means = sums / np.add.reduceat(known, starts, axis=1, dtype=int)
        self._data = np.concatenate([means, self._data[:, self._size - self.keep : self._size]], axis=1)
        self._size = self._data.shape[1]

    def _aligned(self, columns: Sequence[str], data: Floats) -> Floats:
        if list(columns) == list(self._index):
            return data
        for name in columns:
            self._index.setdefault(name, len(self._index))
        added = np.full((len(self._index) - len(self._data), self._data.shape[1]), np.nan)
        self._data = np.concatenate([self._data, added])
        aligned = np.full((len(self._index), data.shape[1]), np.nan)
        aligned[[self._index[name] for name in columns]] = data
        return aligned
