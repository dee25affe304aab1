"""Gives each of a log's entries its training step, and finds the restarts.

One metric sets the pace: the training loss, if there is one. A restart is where its step goes back.
"""

import math

import numpy as np

from watchtrain.common import metric_names
from watchtrain.model.table import Indices
from watchtrain.records.rows import Floats
from watchtrain.runs.importers.entries import Entries, carried_forward

# Above this, a float no longer holds every whole number.
MAX_STEP = 2**53

# The limits are judgements. A job is restarted a few times. A number that goes back more often, or back
# to its very first value, counts batches within an epoch.
_MAX_RESTARTS = 1000
_MAX_FRESH_STARTS = 10
# If a larger share of the values repeat the number before, that number is too coarse to be their step.
_MAX_REPEATED_STEPS = 0.6
_MAX_REPEATED_EPOCHS = 0.4
# A metric is numbered by a counter of its own if training's step is this many times as far.
_MIN_LAG_RATIO = 2


class Numbering:
    def __init__(self) -> None:
        self.note = ""  # says so if the numbers are not the log's own
        self._pacer: str | None = None
        self._counting = False
        self._own_counters: dict[str, bool] = {}
        # As of the latest entry with the pacer.
        self._logged = math.nan
        self._step = math.nan
        self._epoch = math.nan
        self._offset = 0.0

    def number(self, entries: Entries, by_epoch: bool) -> tuple[Floats, Indices]:
        """The steps, and the entries at which the job began again. There must be a metric."""
        logged = np.where(np.abs(entries.steps) < MAX_STEP, entries.steps, np.nan)
        paced = self._paced_rows(entries)
        if not self._counting and len(paced):
            self._choose_counting(logged[paced], by_epoch, _epochs(entries, self._epoch)[paced])
        if self._counting:
            marks = np.zeros(len(logged))
            marks[paced] = 1
            steps = marks.cumsum() + (0 if math.isnan(self._step) else self._step)
            self._step = steps[-1]
            return steps, paced[:0]
        steps = carried_forward(np.floor(logged), 0 if math.isnan(self._logged) else self._logged)
        steps = self._across_epochs(steps, paced, entries)
        reached = np.full(len(steps), np.nan)
        reached[paced] = steps[paced]
        self._place_other_counters(entries, steps, carried_forward(reached, self._step))
        back = np.flatnonzero(np.diff(steps[paced], prepend=self._step) < 0)
        self._step = steps[paced[-1]] if len(paced) else self._step
        return steps, np.array([_restart(steps, paced, index) for index in back.tolist()], np.intp)

    def _paced_rows(self, entries: Entries) -> Indices:
        metrics = entries.metrics
        losses = metric_names.training_losses(metrics)
        if self._pacer is None or (losses and not metric_names.training_losses([self._pacer])):
            candidates = losses or [name for name in metrics if name.lower() != "epoch"] or list(metrics)
            self._pacer = max(candidates, key=lambda name: len(metrics[name].rows))
        return metrics[self._pacer].rows if self._pacer in metrics else np.empty(0, np.intp)

    def _choose_counting(self, logged: Floats, by_epoch: bool, epochs: Floats) -> None:
        """Numbers that are missing, or that many values share, would lose values."""
        if np.isnan(logged).all():
            self._counting = math.isnan(self._step)
            return
        repeats = int((np.diff(logged, prepend=self._logged) == 0).sum())
        restarts = logged[1:][(logged[1:] < logged[:-1]) & ~(epochs[1:] > epochs[:-1])]
        cyclic = len(restarts) > _MAX_RESTARTS or (restarts == logged[0]).sum() >= _MAX_FRESH_STARTS
        max_repeats = max(len(logged) * (_MAX_REPEATED_EPOCHS if by_epoch else _MAX_REPEATED_STEPS), 1)
        if cyclic or (logged % 1 > 0).any() or repeats > max_repeats:
            self._counting = True
            self.note = (
                f"Steps count the values of {self._pacer}, since the log gives several the same number"
            )

    def _across_epochs(self, steps: Floats, paced: Indices, entries: Entries) -> Floats:
        """A number that falls as the epoch rises counts batches within the epoch."""
        offsets = np.zeros(len(steps))
        if len(paced):
            epochs = _epochs(entries, self._epoch)[paced]
            own = steps[paced]
            before = np.append(self._logged, own[:-1])
            wraps = (own < before) & (epochs > np.append(self._epoch, epochs[:-1]))
            offsets[paced[wraps]] = before[wraps] + (own[wraps] == 0)
            self._logged = own[-1]
            self._epoch = epochs[-1]
            if wraps.any():
                self.note = "Steps are added up over the epochs, since the log counts them anew in each"
        offsets = offsets.cumsum() + self._offset
        self._offset = offsets[-1]
        return np.asarray(steps + offsets)

    def _place_other_counters(self, entries: Entries, steps: Floats, reached: Floats) -> None:
        """Scripts often number validations by epoch: those go to the step that training had reached."""
        for name, (rows, _) in entries.metrics.items():
            if name.endswith("_vs_iterations"):  # Keras numbers all else by epoch
                self._own_counters[name] = True
            if name not in self._own_counters:
                own = steps[rows]
                then = reached[rows]
                if len(rows) == 1 and not then[0] > own[0]:
                    continue  # a value from before training does not tell
                lagging = then[-1] > _MIN_LAG_RATIO * (own[-1] + 1) and not (own == then).all()
                self._own_counters[name] = bool(
                    lagging and (own[0] <= 1 if len(rows) == 1 else not then[-1] <= then[0])
                )
            if self._own_counters[name]:
                steps[rows] = np.where(np.isnan(reached[rows]), 0, reached[rows])


def _epochs(entries: Entries, before: float) -> Floats:
    name = next((name for name in entries.metrics if name.lower() == "epoch"), "")
    return carried_forward(entries.dense(name), before)


def _restart(steps: Floats, paced: Indices, index: int) -> int:
    """Values that the new start logged ahead of the pacer belong to it."""
    first = int(paced[index])
    earliest = int(paced[index - 1]) + 1 if index else 0
    while first > earliest and steps[first - 1] <= steps[paced[index]]:
        first -= 1
    return first
