"""Decides when `stop_on` ends the job: only for a critical finding that has lasted.

A countdown runs for each listed kind while its finding stands, and starts afresh if the finding eases.

    crash          none, since a dead rank stays dead; a node that is only silent gets a stall's
    stall          `stall_stop_seconds`, from its first warning
    any other      `stop_seconds` and the kind's `recovery_steps`, from when it turned critical
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from watchtrain.common import formatting
from watchtrain.model.run import Run
from watchtrain.records.findings import KINDS, Finding, kind_of
from watchtrain.rules.grouping import finding_groups
from watchtrain.rules.stall_timeout import is_past_last_step, is_paused, is_suspended
from watchtrain.rules.thresholds import Thresholds

# Looks come each second. A gap of more than a few (a judgement) means that the collector was suspended,
# most likely with its job, and that time must not count.
_MAX_LOOK_GAP_SECONDS = 5.0


@dataclass
class Countdown:
    finding: Finding
    began: float
    seconds: float
    steps: int
    counted_seconds: float = 0.0
    counted_steps: int = 0
    is_due: bool = False

    @property
    def warning(self) -> str:
        left = formatting.duration(max(round(self.seconds - self.counted_seconds), 1))
        steps_left = self.steps - self.counted_steps
        steps = (
            f", or after {formatting.counted(steps_left, 'more step')} if that is later"
            if steps_left > 0
            else ""
        )
        return f"stop_on will stop the job in {left}{steps}, unless the {self.finding.kind} finding clears"


def why_useless(kinds: Collection[str], muted: Collection[str]) -> Iterator[str]:
    """A line for each kind in `stop_on` that can never stop the job."""
    able = ", ".join(name for name, kind in KINDS.items() if kind.may_stop)
    for name in kinds:
        if not kind_of(name).may_stop:
            yield f"stop_on={name} has no effect: only these kinds can be critical in a running job: {able}"
        elif name in muted:
            yield f"stop_on={name} has no effect, since {name} is muted"


class Countdowns:
    def __init__(self) -> None:
        self._running: dict[str, Countdown] = {}
        self._looked: float | None = None
        self._steps: dict[int, int] = {}  # by rank, at the last look

    def look(self, run: Run, now: float, kinds: Collection[str], thresholds: Thresholds) -> list[Countdown]:
        """Those that run now."""
        seconds = 0.0 if self._looked is None else min(now - self._looked, _MAX_LOOK_GAP_SECONDS)
        self._looked = now
        steps = self._steps_since_last_look(run)
        before = self._running
        self._running = {}
        for finding in _serious_findings(run, kinds):
            countdown = before.get(finding.kind) or _new_countdown(finding, now, thresholds)
            if finding.kind == "crash" and any(
                rank.state in ("failed", "killed") for rank in run.current_ranks
            ):
                countdown.is_due = True
            elif _is_held(run) or (finding.kind == "crash" and steps):
                continue  # steps beside a silent node show that only its news is missing
            elif finding.kind in before:
                countdown.counted_seconds += seconds
                countdown.counted_steps += steps
                has_lasted = (
                    countdown.counted_seconds >= countdown.seconds
                    and countdown.counted_steps >= countdown.steps
                )
                # The other kinds are judged from steps, so only a new step shows that they still hold.
                is_current = finding.kind in ("stall", "crash") or steps > 0
                countdown.is_due = has_lasted and is_current and finding.severity == "critical"
            countdown.finding = finding
            self._running[finding.kind] = countdown
        return list(self._running.values())

    def _steps_since_last_look(self, run: Run) -> int:
        before = self._steps
        self._steps = {rank.number: rank.step for rank in run.current_ranks}
        return max([0, *(step - before.get(number, step) for number, step in self._steps.items())])


def _serious_findings(run: Run, kinds: Collection[str]) -> list[Finding]:
    """For each kind, the first finding that counts towards a stop."""
    found: dict[str, Finding] = {}
    for group in finding_groups(run):
        for finding in (group.finding, *group.symptoms):
            # A stall with a subject has an innocent explanation; any other is critical in time.
            is_serious = not finding.subject if finding.kind == "stall" else finding.severity == "critical"
            if finding.active and is_serious and finding.kind in kinds and kind_of(finding.kind).may_stop:
                found.setdefault(finding.kind, finding)
    return list(found.values())


def _new_countdown(finding: Finding, now: float, thresholds: Thresholds) -> Countdown:
    seconds = thresholds.stall_stop_seconds if finding.kind in ("stall", "crash") else thresholds.stop_seconds
    return Countdown(finding, now, seconds, kind_of(finding.kind).recovery_steps)


def _is_held(run: Run) -> bool:
    """Somebody has paused the job, or its training is over and it is putting its results away."""
    running = [rank for rank in run.current_ranks if rank.state == "running"]
    return any(is_paused(rank) or is_suspended(rank) for rank in running) or all(
        map(is_past_last_step, running)
    )
