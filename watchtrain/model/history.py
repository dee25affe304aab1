"""One rank's steps and the metrics attached to them."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from watchtrain.common import metric_names
from watchtrain.model.table import Table, in_time_order, with_room
from watchtrain.records import tables
from watchtrain.records.rows import Floats, Rows

# One row for each second in which steps ended: the last step's number, how many there were, their
# summed times, and the longest one.
PACE_COLUMNS = ("time", "step", "steps", "step_seconds", "wait_seconds", "longest_seconds")
_SPARSE_COLUMNS = ("time", "step", "value")
# Each role has its own allowance, so that a gradient norm for every layer cannot crowd out the loss.
_MAX_METRICS_OF_A_ROLE = 16
# Bounds the memory for a script whose step number keeps going back.
_MAX_RESUMES = 1000


class Curve(NamedTuple):
    """Arrays of one length, in time order. Views: valid until the run next changes, and read-only."""

    steps: Floats
    times: Floats
    values: Floats


EMPTY_CURVE = Curve(np.empty(0), np.empty(0), np.empty(0))


@dataclass
class NonFinite:
    """Where a metric was NaN or infinite."""

    first_step: int
    first_time: float
    first_value: float
    last_step: int
    count: int


class _Series:
    """A metric. While it has a value for every step, it borrows the steps' numbers and times."""

    def __init__(self, steps: Table) -> None:
        self._steps = steps
        self._first = 0
        self._size = 0
        self._values = np.empty(0)
        self.sparse = Table(_SPARSE_COLUMNS, steps.keep) if steps.keep else None

    def curve(self) -> Curve:
        if self.sparse is not None:
            return Curve(self.sparse["step"], self.sparse.time, self.sparse["value"])
        rows = slice(self._first, self._first + self._size)
        return Curve(self._steps["step"][rows], self._steps.time[rows], self._values[: self._size])

    def extend(self, times: Floats, steps: Floats, values: Floats) -> None:
        if self.sparse is None:
            if not self._size:
                self._first = int(self._steps.time.searchsorted(times[0]))
            size = self._size + len(values)
            if np.array_equal(self._steps.time[self._first + self._size : self._first + size], times):
                self._values = with_room(self._values, self._size, size)
                self._values[self._size : size] = values
                self._size = size
                return
        self.detach().extend(_SPARSE_COLUMNS, np.stack([times, steps, values]))

    def detach(self) -> Table:
        if self.sparse is None:
            steps, times, values = self.curve()
            self.sparse = Table(_SPARSE_COLUMNS)
            self._values = np.empty(0)
            if len(times):
                self.sparse.extend(_SPARSE_COLUMNS, np.stack([times, steps, values]))
        return self.sparse


class History:
    """With `keep`, old rows are averaged and only the metrics that rules read are held."""

    def __init__(self, keep: int | None = None) -> None:
        self.steps = Table(tables.STEP_COLUMNS, keep)  # a row with unknown times only carries values
        self.pace = Table(PACE_COLUMNS, keep)
        self.non_finite: dict[str, NonFinite] = {}
        self.resumes: list[tuple[float, int]] = []  # the time and number of each step that went backward
        self._series: dict[str, _Series] = {}
        self._role_counts: Counter[str | None] = Counter()

    @property
    def metrics(self) -> list[str]:
        return list(self._series)

    def __contains__(self, metric: str) -> bool:
        return metric in self._series

    def curve(self, metric: str) -> Curve:
        """All of a metric's values; `step_seconds` and `wait_seconds` count as metrics."""
        if metric in self._series:
            return self._series[metric].curve()
        if metric in tables.STEP_COLUMNS[2:]:
            return Curve(self.steps["step"], self.steps.time, self.steps[metric])
        return EMPTY_CURVE

    def lineage(self, metric: str) -> Curve:
        """The curve without the steps that a resume did again, so that its steps never go backward."""
        curve = self.curve(metric)
        parts = self.lineage_parts(metric)
        if len(parts) == 1:
            return Curve(*(column[parts[0]] for column in curve))
        return Curve(*(np.concatenate([column[part] for part in parts]) for column in curve))

    def lineage_parts(self, metric: str) -> list[slice]:
        """Where the lineage lies in the curve, for callers that can do without a copy. Never empty."""
        if not self.resumes:
            return [slice(None)]
        curve = self.curve(metric)
        times, steps = np.array(self.resumes).T
        # A stretch between two resumes keeps only the steps below the lowest that a later one went back to.
        ceilings = np.append(np.minimum.accumulate(steps[::-1])[::-1], np.inf)
        passes = np.split(curve.steps, curve.times.searchsorted(times))
        kept = np.concatenate([numbers < ceiling for numbers, ceiling in zip(passes, ceilings, strict=True)])
        kept[1:] &= curve.steps[1:] > 0  # values logged before a resumed run's first step
        edges = np.flatnonzero(np.diff(kept, prepend=False, append=False)).tolist()
        return list(map(slice, edges[::2], edges[1::2])) or [slice(0)]

    def add(self, blocks: list[Rows]) -> None:
        """Take step and value rows that arrived together."""
        cores = [block.data[:4] for block in blocks if block.table == tables.STEPS]
        if cores:
            self._add_steps(cores)
        late = [block.data[:2] for block in blocks if block.table == tables.VALUES]
        if late:
            self._add_steps([np.concatenate([keys, np.full(keys.shape, np.nan)]) for keys in late])
        pieces: dict[str, list[tuple[Rows, int]]] = {}
        for block in blocks:
            first = len(tables.STEP_COLUMNS if block.table == tables.STEPS else tables.VALUE_COLUMNS)
            self._note_non_finite(block, first)
            for index, name in enumerate(block.columns[first:], first):
                pieces.setdefault(name, []).append((block, index))
        for name, sources in pieces.items():
            if name in self._series or self._admits(name):
                self._add_values(name, sources)
        if self.steps.keep:
            for table in (self.steps, self.pace, *(series.detach() for series in self._series.values())):
                table.thin()

    def _admits(self, name: str) -> bool:
        if not self.steps.keep:
            return len(self._series) < tables.MAX_METRICS
        role = metric_names.role(name)
        # While there is no loss, any metric may be the loss under another name.
        is_read = role is not None or not self._role_counts["train loss"]
        return is_read and self._role_counts[role] < _MAX_METRICS_OF_A_ROLE

    def _add_steps(self, cores: list[Floats]) -> None:
        data = in_time_order(cores[0] if len(cores) == 1 else np.concatenate(cores, axis=1))
        known = self.steps.time
        if len(known) and data[0, 0] <= known[-1]:
            # Sent again after a collector was lost, or the step of a value that came late.
            data = data[:, known[known.searchsorted(data[0]).clip(max=len(known) - 1)] != data[0]]
            if not data.size:
                return
            if data[0, 0] < known[-1]:
                for series in self._series.values():
                    series.detach()
        self.steps.extend(tables.STEP_COLUMNS, data)
        self._note_resumes(data[0, 0])
        timed = ~np.isnan(data[2])
        if timed.any():
            self._add_pace(data if timed.all() else data[:, timed])

    def _note_resumes(self, since: float) -> None:
        first = max(int(self.steps.time.searchsorted(since)) - 2, 0)
        times = self.steps.time[first:]
        steps = self.steps["step"][first:]
        if (steps[1:] >= steps[:-1]).all():
            return
        times = times[steps > 0]
        steps = steps[steps > 0]
        back = np.flatnonzero(steps[1:] < steps[:-1]) + 1
        found = zip(times[back].tolist(), map(int, steps[back]), strict=True)
        self.resumes = sorted({*self.resumes, *found})[-_MAX_RESUMES:]

    def _add_pace(self, data: Floats) -> None:
        seconds = np.floor(data[0])
        starts = np.flatnonzero(np.append(True, seconds[1:] != seconds[:-1]))
        ends = np.append(starts[1:], len(seconds))
        sums = np.add.reduceat(data[2:], starts, 1)
        rows = np.vstack([data[:2, ends - 1], ends - starts, sums, np.maximum.reduceat(data[2], starts)])
        if len(self.pace) and np.floor(self.pace.time[-1]) == seconds[0]:
            before = self.pace.pop()
            rows[2:5, 0] += before[2:5]
            rows[5, 0] = max(rows[5, 0], before[5])
        self.pace.extend(PACE_COLUMNS, rows)

    def _add_values(self, name: str, sources: list[tuple[Rows, int]]) -> None:
        if name not in self._series:
            self._series[name] = _Series(self.steps)
            self._role_counts[metric_names.role(name)] += 1
        block, index = sources[0]
        if len(sources) == 1:
            self._series[name].extend(block.data[0], block.data[1], block.data[index])
            return
        data = np.concatenate([block.data[[0, 1, index]] for block, index in sources], axis=1)
        order = np.concatenate(
            [b.data[2] if b.table == tables.VALUES else np.full(b.data.shape[1], -1.0) for b, _ in sources]
        )
        self._series[name].extend(*in_time_order(data[:, np.argsort(order, kind="stable")]))

    def _note_non_finite(self, block: Rows, first: int) -> None:
        finite = np.isfinite(block.data[first:])
        if finite.all():
            return
        for index in np.flatnonzero(~finite.all(1)).tolist():
            times, steps, values = block.data[[0, 1, first + index]][:, ~finite[index]]
            found = NonFinite(int(steps[0]), float(times[0]), float(values[0]), int(steps[-1]), 0)
            seen = self.non_finite.setdefault(block.columns[first + index], found)
            if found.first_time < seen.first_time:
                seen.first_step = found.first_step
                seen.first_time = found.first_time
                seen.first_value = found.first_value
            seen.last_step = max(seen.last_step, found.last_step)
            seen.count += len(steps)
