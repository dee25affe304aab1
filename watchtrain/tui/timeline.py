"""A run's two x axes, steps and time since the start, and the moments marked on them."""

from typing import Literal, NamedTuple

import numpy as np

from watchtrain.charts.inks import Ink
from watchtrain.model.rank import Rank
from watchtrain.records import tables
from watchtrain.records.findings import Finding
from watchtrain.records.rows import Floats
from watchtrain.tui.signs import SEVERITY_SIGNS

Axis = Literal["steps", "time"]


class Marks(NamedTuple):
    name: str
    sign: str
    ink: int
    places: Floats
    routine: bool = False  # left out where there are too many to tell apart


class Timeline:
    """By the lead rank's clock."""

    def __init__(self, lead: Rank) -> None:
        self._lead = lead
        self._steps = lead.history.steps
        self.timed = lead.host.opening.timed
        began = lead.attempts[0][0].time if lead.attempts else lead.started
        self.origin = min([began, *self._steps.time[:1].tolist()])

    def extent(self, axis: Axis) -> tuple[float, float]:
        if axis == "time":
            return 0.0, max(self._lead.now, self._steps.last("time") or 0.0) - self.origin
        numbers = self._steps["step"]
        if not len(numbers):
            return 0.0, 0.0
        # A resumed run may log a value at step 0 before it says where it is.
        first = float(numbers[0] or numbers[min(1, len(numbers) - 1)])
        first = min([first, *(step for _, step in self._lead.history.resumes)])
        last = float(numbers[-1] or numbers[max(len(numbers) - 2, 0)])
        return 0.0 if first <= last / 10 or first <= 1 else first, last

    def time_at(self, axis: Axis, x: float) -> float:
        """Of a step that a resume did again, the later time."""
        if axis == "time" or not len(self._steps):
            return self.origin + (x if axis == "time" else 0.0)
        times, numbers = self._steps.time, self._steps["step"]
        first, stop = 0, len(times)
        for time, step in reversed(self._lead.history.resumes):
            if step <= x:
                first = int(times.searchsorted(time))
                break
            stop = int(times.searchsorted(time))
        index = first + int(numbers[first:stop].searchsorted(x))
        near = slice(max(min(index, stop - 1) - 1, first), min(index + 1, stop))
        return float(np.interp(x, numbers[near], times[near])) if stop > first else self.origin

    def places(self, axis: Axis, times: Floats) -> Floats:
        if axis == "time":
            return times - self.origin
        if not len(self._steps):
            return np.zeros(len(times))
        return self._steps["step"].take(self._steps.time.searchsorted(times, "right") - 1, mode="clip")

    def convert(self, x: float, axis: Axis, to: Axis) -> float:
        return x if axis == to else float(self.places(to, np.array([self.time_at(axis, x)]))[0])

    def place_of(self, finding: Finding, axis: Axis) -> float:
        """A finding without a moment of its own, such as a death, lies at the end."""
        if finding.step is not None and (axis == "steps" or not self.timed):
            return self.convert(finding.step, "steps", axis)
        if finding.time is not None:
            return float(self.places(axis, np.array([finding.time]))[0])
        return self.extent(axis)[1]

    def marks(self, axis: Axis, findings: list[Finding]) -> list[Marks]:
        """The most important last."""
        lead = self._lead
        epochs, saves = lead.table(tables.EPOCHS), lead.table(tables.PHASES, tables.CHECKPOINT)
        resumes = [time for time, _ in lead.history.resumes]
        if not resumes:
            starts = self._steps.time.searchsorted([trainer.time for trainer, _ in lead.attempts[1:]])
            resumes = self._steps.time[starts[starts < len(self._steps)]].tolist()
        return [
            Marks("epoch", "·", Ink.MUTED, self.places(axis, epochs.time), routine=True),
            Marks("checkpoint", "◆", Ink.FAINT, self.places(axis, saves.time), routine=True),
            Marks("resume", "↻", Ink.ACCENT, self.places(axis, np.array(resumes))),
            *(
                Marks(found.kind, *SEVERITY_SIGNS[found.severity], np.array([self.place_of(found, axis)]))
                for found in findings
            ),
        ]
