"""A run on the screen, with what is worked out about it once for each change."""

from functools import cached_property

from watchtrain.common import metric_names
from watchtrain.model.rank import Rank
from watchtrain.model.run import Run
from watchtrain.records.findings import SEVERITIES, Finding
from watchtrain.report.unchecked import Unchecked, unchecked
from watchtrain.rules.grouping import FindingGroup, finding_groups
from watchtrain.tui.source import Source
from watchtrain.tui.timeline import Axis, Marks, Timeline


class Metrics:
    """Kept for as long as no new name is logged: sorting thousands of names out takes a while."""

    def __init__(self, logged: list[str]) -> None:
        self.names = logged
        self.known = frozenset(logged)
        self.training_loss = next(iter(metric_names.training_losses(logged)), None)
        self.validation_loss = next(iter(metric_names.validation_losses(logged)), None)


class ShownRun:
    def __init__(self, source: Source, run: Run, earlier: "ShownRun | None" = None) -> None:
        assert run.lead
        self.source = source
        self.run = run
        self.lead: Rank = run.lead
        self._as_of = run.revision, int(run.age_seconds)
        self.label = run.name
        self.state = run.state
        self.timeline = Timeline(run.lead)
        logged = run.metrics
        self.metrics: Metrics = (
            earlier.metrics if earlier and earlier.metrics.names == logged else Metrics(logged)
        )
        self._marks: dict[Axis, list[Marks]] = {}

    @property
    def is_current(self) -> bool:
        return self._as_of == (self.run.revision, int(self.run.age_seconds))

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
    def troubles(self) -> list[FindingGroup]:
        return finding_groups(self.run)

    @cached_property
    def findings(self) -> list[Finding]:
        """Causes and symptoms alike."""
        return [found for trouble in self.troubles for found in (trouble.finding, *trouble.symptoms)]

    @property
    def active(self) -> list[Finding]:
        return [trouble.finding for trouble in self.troubles if trouble.finding.active]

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

    def marks(self, axis: Axis) -> list[Marks]:
        if axis not in self._marks:
            found = sorted(
                [*self.earlier_findings, *self.findings], key=lambda one: SEVERITIES.index(one.severity)
            )
            self._marks[axis] = self.timeline.marks(axis, found)
        return self._marks[axis]
