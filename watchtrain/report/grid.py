"""A run as a grid with a row for each step and a column for each metric. Empty cells take no room."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from watchtrain.model.history import Curve
from watchtrain.model.rank import Rank
from watchtrain.model.table import Column, Indices
from watchtrain.records import tables
from watchtrain.records.rows import Floats


class Grid(NamedTuple):
    fixed: dict[str, Floats]  # `tables.STEP_COLUMNS`, with a value for every row; NaN is unknown
    metrics: dict[str, Column]


def grid(rank: Rank, others: list[Rank]) -> Grid:
    """All of `rank`'s steps, in the order they were made, with the metrics that only `others` logged."""
    history = rank.history
    fixed = {name: history.steps[name] for name in tables.STEP_COLUMNS}
    every_row = np.arange(len(history.steps))
    metrics = {name: _own(history.curve(name), history.steps.time, every_row) for name in history.metrics}
    holders = {
        name: other for other in reversed(others) for name in other.history.metrics if name not in metrics
    }
    return _joined(Grid(fixed, metrics), rank, holders) if holders else Grid(fixed, metrics)


def _own(curve: Curve, times: Floats, every_row: Indices) -> Column:
    if len(curve.times):
        first, last = times.searchsorted(curve.times[[0, -1]])
        if last - first + 1 == len(curve.times):
            return Column(every_row[first : last + 1], curve.values)
    return Column(times.searchsorted(curve.times), curve.values)


def _joined(own: Grid, rank: Rank, holders: dict[str, Rank]) -> Grid:
    """Hosts' clocks differ, so other ranks' values find their row by step. Those that find none get one."""
    own_places = _places(rank, rank, own.fixed["time"], own.fixed["step"])
    curves = {name: holder.history.curve(name) for name, holder in holders.items()}
    places = {name: _places(holders[name], rank, curve.times, curve.steps) for name, curve in curves.items()}
    added = np.setdiff1d(np.concatenate(list(places.values())), own_places)
    # Values logged before a resumed run's first step have step 0; they stay where they are.
    own_places = np.maximum.accumulate(own_places)
    gaps = own_places.searchsorted(added)
    fixed = {
        name: np.insert(values, gaps, added.imag if name == "step" else np.nan)
        for name, values in own.fixed.items()
    }
    metrics = {
        name: Column(rows + gaps.searchsorted(rows, "right"), values) if len(gaps) else Column(rows, values)
        for name, (rows, values) in own.metrics.items()
    }
    all_places = np.insert(own_places, gaps, added)
    for name, curve in curves.items():
        rows = (all_places.searchsorted(places[name], "right") - 1).clip(0)
        rows, last = np.unique(rows[::-1], return_index=True)
        metrics[name] = Column(rows, curve.values[::-1][last])
    return Grid(fixed, metrics)


def _places(holder: Rank, rank: Rank, times: Floats, steps: Floats) -> NDArray[np.complex128]:
    """Resumes so far and step number, as complex numbers since NumPy orders those as pairs."""
    same_resumes = len(holder.history.resumes) == len(rank.history.resumes)
    resumes = np.array([time for time, _ in (holder if same_resumes else rank).history.resumes])
    places: NDArray[np.complex128] = resumes.searchsorted(times, "right") + 1j * steps
    return places
