"""A run on the screen: its axes, and what is worked out about it once for each change."""

from collections import defaultdict
from functools import cached_property
from typing import Literal, NamedTuple, get_args

import numpy as np

from watchtrain.charts.buckets import Blocks
from watchtrain.common import formatting, metric_names
from watchtrain.model import timing
from watchtrain.model.call_tree import Node, call_trees
from watchtrain.model.rank import Rank
from watchtrain.model.run import Run
from watchtrain.records import tables
from watchtrain.records.findings import SEVERITIES, Finding
from watchtrain.records.rows import Floats
from watchtrain.report.time_split import LABELS
from watchtrain.report.unchecked import Unchecked, unchecked
from watchtrain.rules.grouping import FindingGroup, finding_groups
from watchtrain.tui.reader import RunReader
from watchtrain.tui.text import SEVERITY_ICONS, Line
from watchtrain.tui.theme import Color, series_color

# The script's steps are those that it gives its own logger, such as an agent's steps in its environment.
Axis = Literal["steps", "script steps", "time"]
AXES: tuple[Axis, ...] = get_args(Axis)

_MAX_PERIODS_KEPT = 16  # bounds the memory while the user zooms about in an ended run


class Marks(NamedTuple):
    name: str
    icon: str
    color: int
    places: Floats
    routine: bool = False  # left out where there are too many to tell apart


class RunAxes:
    """By the lead rank's clock."""

    def __init__(self, lead: Rank) -> None:
        self._lead = lead
        self._steps = lead.history.steps
        self.timed = lead.host.opening.timed
        began = lead.attempts[0][0].time if lead.attempts else lead.started
        self.origin = min([began, *self._steps.time[:1].tolist()])

    def has(self, axis: Axis) -> bool:
        if axis == "script steps":
            return tables.SCRIPT_STEP in self._lead.history
        return axis == "steps" or self.timed

    @cached_property
    def _script_steps(self) -> tuple[Floats, Floats]:
        """Times, and the script's step at each. What lies between two of them is placed by its time."""
        _, times, steps = self._lead.history.lineage(tables.SCRIPT_STEP)
        # A script may log some values by another count, such as its iterations. The largest count is taken.
        rising = np.isfinite(steps) & (steps >= np.fmax.accumulate(steps))
        times = times[rising]
        steps = steps[rising]
        # The axis starts at zero, unless most of it would be empty, as after a start from a checkpoint.
        if len(steps) < 2 or steps[0] <= steps[-1] - steps[0]:
            return np.append(self.origin, times), np.append(0.0, steps)
        return times, steps

    def extent(self, axis: Axis) -> tuple[float, float]:
        if axis == "time":
            return 0.0, max(self._lead.now, self._steps.last("time") or 0.0) - self.origin
        if axis == "script steps":
            _, steps = self._script_steps
            return float(steps[0]), float(steps[-1])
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
        if axis == "script steps":
            times, steps = self._script_steps
            return float(np.interp(x, steps, times))
        if axis == "time" or not len(self._steps):
            return self.origin + (x if axis == "time" else 0.0)
        times = self._steps.time
        numbers = self._steps["step"]
        first = 0
        stop = len(times)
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
        if axis == "script steps":
            return np.interp(times, *self._script_steps)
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
        epochs = lead.table(tables.EPOCHS)
        saves = lead.table(tables.PHASES, tables.CHECKPOINT)
        resumes = [time for time, _ in lead.history.resumes]
        if not resumes:
            starts = self._steps.time.searchsorted([trainer.time for trainer, _ in lead.attempts[1:]])
            resumes = self._steps.time[starts[starts < len(self._steps)]].tolist()
        return [
            Marks("epoch", "·", Color.MUTED, self.places(axis, epochs.time), routine=True),
            Marks("checkpoint", "◆", Color.FAINT, self.places(axis, saves.time), routine=True),
            Marks("resume", "↻", Color.ACCENT, self.places(axis, np.array(resumes))),
            *(
                Marks(found.kind, *SEVERITY_ICONS[found.severity], np.array([self.place_of(found, axis)]))
                for found in findings
            ),
        ]


class MetricNames:
    """Kept for as long as no new name is logged: sorting thousands of names out takes a while."""

    def __init__(self, logged: list[str]) -> None:
        self.names = logged
        self.known = frozenset(logged)
        rewards = metric_names.rewards(logged)
        self.reward = next(iter(rewards), None)
        self.validation_reward = next(filter(metric_names.is_held_out, rewards[1:]), None)
        self.training_loss = next(iter(metric_names.training_losses(logged)), None)
        self.validation_loss = next(iter(metric_names.validation_losses(logged)), None)


def _as_of(run: Run) -> tuple[int, str]:
    """A finding may say for how long the run has been silent."""
    return run.revision, formatting.duration(int(run.age_seconds))


class RunView:
    def __init__(self, reader: RunReader, run: Run, earlier: "RunView | None" = None) -> None:
        assert run.lead
        self.reader = reader
        self.run = run
        self.lead: Rank = run.lead
        self._as_of = _as_of(run)
        self.label = run.name
        self.state = run.state
        self.axes = RunAxes(run.lead)
        logged = [name for name in run.metrics if name != tables.SCRIPT_STEP]
        self.metrics: MetricNames = (
            earlier.metrics if earlier and earlier.metrics.names == logged else MetricNames(logged)
        )
        self.blocks: dict[str, Blocks] = earlier.blocks if earlier else defaultdict(Blocks)  # by metric
        self._marks: dict[Axis, list[Marks]] = {}
        self._hot_lines: dict[tuple[float, float], list[Node]] = {}
        self._script_steps: dict[str, Floats] = {}

    @property
    def is_current(self) -> bool:
        return self._as_of == _as_of(self.run)

    @property
    def is_log(self) -> bool:
        """Another tool's, which has no hardware readings, stacks or time split."""
        return self.lead.host.is_log

    @cached_property
    def notices(self) -> list[str]:
        return self.run.notices

    @cached_property
    def unchecked(self) -> list[Unchecked]:
        return unchecked(self.run)

    @cached_property
    def groups(self) -> list[FindingGroup]:
        return finding_groups(self.run)

    @cached_property
    def findings(self) -> list[Finding]:
        """Causes and symptoms alike."""
        return [found for group in self.groups for found in (group.finding, *group.symptoms)]

    @property
    def active(self) -> list[Finding]:
        return [group.finding for group in self.groups if group.finding.active]

    @cached_property
    def earlier_findings(self) -> list[Finding]:
        """Earlier bouts of the listed findings, the newest first. Muted kinds are in neither list."""
        latest = {(found.kind, found.subject): found.time or 0.0 for found in self.findings}
        earlier = [
            found
            for (time, kind), found in self.run.onsets.items()
            if time < latest.get((kind, found.subject), 0.0) and found.cleared
        ]
        return earlier[::-1]

    def is_stalled(self, rank: Rank) -> bool:
        """A rank may have got one step further than the one that they all wait for."""
        stalls = (found for found in self.findings if found.active and found.kind == "stall")
        return any(stall.step is None or rank.step <= stall.step + 1 for stall in stalls)

    def hot_lines(self, period: tuple[float, float]) -> list[Node]:
        """By seconds, since the trainer's shares and the workers' are shares of different wholes."""
        if period not in self._hot_lines:
            if len(self._hot_lines) >= _MAX_PERIODS_KEPT:
                self._hot_lines.clear()
            roots = [
                root for worker in (False, True) for root in call_trees(self.lead, *period, worker=worker)
            ]
            self._hot_lines[period] = sorted(roots, key=lambda root: -root.seconds)
        return self._hot_lines[period]

    def script_steps(self, metric: str) -> Floats:
        """One for each of the metric's values."""
        if metric not in self._script_steps:
            self._script_steps[metric] = self.axes.places("script steps", self.run.curve(metric).times)
        return self._script_steps[metric]

    def marks(self, axis: Axis) -> list[Marks]:
        if axis not in self._marks:
            found = sorted(
                [*self.earlier_findings, *self.findings], key=lambda one: SEVERITIES.index(one.severity)
            )
            self._marks[axis] = self.axes.marks(axis, found)
        return self._marks[axis]


_PART_COLORS = {
    "data_wait": series_color(1),
    "compute": series_color(0),
    "steps": series_color(0),
    "rollout": series_color(4),
    "validation": series_color(2),
    "checkpoint": series_color(3),
    "other": Color.MUTED,
}


class TimePart(NamedTuple):
    name: str
    color: int
    share: float
    seconds: float


def time_parts(view: RunView, period: tuple[float, float]) -> list[TimePart]:
    """Without what was not measured; none if nothing was."""
    measured = timing.measured_seconds(view.lead, *period)
    total = sum(measured.values())
    return [
        TimePart(LABELS[name], _PART_COLORS[name], seconds / total, seconds)
        for name, seconds in measured.items()
    ]


def split_line(view: RunView, period: tuple[float, float], width: int, label: str = "time") -> Line:
    """Each part's bar has its name beside it, so that it reads without colour."""
    listed = [part for part in time_parts(view, period) if part.share >= 0.005]
    names = [f" {part.name} {formatting.percent(part.share)}  " for part in listed]
    room = min(width - len(label) - sum(map(len, names)) - len(listed), 80)
    line: Line = [(f"{label}  ", Color.MUTED)] if listed else []
    for part, name in zip(listed, names, strict=True):
        line += [("■" * max(round(part.share * room), 1), part.color), (name, Color.TEXT)]
    if line:
        line[-1] = (names[-1].rstrip(), Color.TEXT)
    return line
