"""Finds a row for each set of logged values, so that none replaces another.

The first values after a step share that step's row. Where a name comes again before the next step, as each
episode's return does in reinforcement learning, it gets a new row with the same step number.
"""

import numbers
from collections.abc import Collection, Mapping
from typing import Any

from watchtrain.common.metric_names import is_reward
from watchtrain.records import tables
from watchtrain.trainer.recorder import MIN_STEP_SECONDS, Recorder


class Entry:
    """Values whose row may not be known yet, and some of which may still be on their way from a GPU."""

    def __init__(self, recorder: Recorder, values: Mapping[str, Any], script_step: Any) -> None:
        self.names = set(values)
        self.script_step = int(script_step) if isinstance(script_step, numbers.Integral) else None
        self.arrived: dict[str, float] = {}
        self._metrics = recorder.metrics
        self._row: tuple[float, int] | None = None
        self._metrics.read(values, self._deliver)

    def write(self, time: float, step: int) -> None:
        self._row = time, step
        self._metrics.add_values(time, step, self.arrived)

    def _deliver(self, name: str, value: float) -> None:
        if self._row is None:
            self.arrived[name] = value
        else:
            self._metrics.add_value(*self._row, name, value)


class Logbook:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._step_time = 0.0  # of the step that the latest row belongs to
        # The latest row.
        self._time = 0.0
        self._names: set[str] = set()
        self._script_step: int | None = None

    def log(self, values: Mapping[str, Any]) -> None:
        """For `Watch.log`, where a later value replaces an earlier one unless an agent's episodes end."""
        if _has_reward(values):
            self.add(Entry(self._recorder, values, None))
        else:
            self._recorder.log(values)

    def add(self, entry: Entry) -> None:
        """After the latest step."""
        recorder = self._recorder
        if not recorder.active:
            return
        script_step = entry.script_step if self._is_worth_keeping(entry.script_step, entry.names) else None
        is_other_moment = script_step is not None and self._script_step not in (None, script_step)
        if self._step_time != recorder.step_time:
            self._step_time = recorder.step_time
            self._begin_row(recorder.step_time)
        elif is_other_moment or not self._names.isdisjoint(entry.names):
            self._begin_row(max(recorder.outbox.now(), self._time + MIN_STEP_SECONDS))
        self._names |= entry.names
        if script_step is not None and self._script_step is None:
            self._script_step = script_step
            entry.arrived[tables.SCRIPT_STEP] = float(script_step)
        entry.write(self._time, recorder.number)
        recorder.note_log()

    def _begin_row(self, time: float) -> None:
        self._time = time
        self._names = set()
        self._script_step = None

    def _is_worth_keeping(self, script_step: int | None, names: Collection[str]) -> bool:
        """Most scripts give the same step as ours, counted from 0 or 1, or else the epoch."""
        if script_step is None or abs(script_step - self._recorder.number) <= 1:
            return False
        return script_step > self._recorder.number or _has_reward(names)


def _has_reward(names: Collection[str]) -> bool:
    return any(type(name) is str and is_reward(name) for name in names)
