"""What the rules conclude, and the table of the kinds of finding."""

from typing import Literal, NamedTuple

from watchtrain.records.registry import record
from watchtrain.records.stacks import Excerpt, Frame, Stack

Severity = Literal["info", "warning", "critical"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "critical")


class Kind(NamedTuple):
    """A row of the table of kinds."""

    causes: tuple[str, ...] = ()  # the kinds that it may be a symptom of, the likeliest first
    in_logs: bool = False  # another tool's log holds enough to find it
    may_stop: bool = False  # it can be critical while the job runs, itself or through a symptom
    recovery_steps: int = 0  # it may heal within this many steps, so `stop_on` waits for them


_MEMORY_CAUSES = ("memory-leak", "skipped-backward", "validation-with-grad")
_IDLING_CAUSES = ("straggler", "changing-shapes", "oversubscribed", "input-bound")

# The order is the priority: among findings of one severity, the earlier kind is listed first.
KINDS = {
    "crash": Kind(may_stop=True),
    "stall": Kind(may_stop=True),
    # A GradScaler halves its scale at each overflow, so 50 steps take it through float16's whole range.
    "non-finite": Kind(in_logs=True, may_stop=True, recovery_steps=50),
    "gpu-oom-risk": Kind(causes=_MEMORY_CAUSES, may_stop=True),
    "host-oom-risk": Kind(causes=_MEMORY_CAUSES, may_stop=True),
    "memory-leak": Kind(may_stop=True),
    "time-limit": Kind(),
    # As long again as the rule itself waits, at most, for a spike of the loss to pass.
    "divergence": Kind(causes=("non-finite",), in_logs=True, may_stop=True, recovery_steps=500),
    "not-learning": Kind(causes=("non-finite", "divergence"), in_logs=True, may_stop=True),
    "reward-collapse": Kind(causes=("non-finite", "divergence"), in_logs=True),
    "skipped-backward": Kind(may_stop=True),
    "validation-with-grad": Kind(may_stop=True),
    "validation-in-train-mode": Kind(),
    "straggler": Kind(),
    "input-bound": Kind(causes=("straggler", "oversubscribed"), in_logs=True),
    "oversubscribed": Kind(),
    "changing-shapes": Kind(),
    "throttled": Kind(),
    "slowdown": Kind(causes=("throttled", *_IDLING_CAUSES, "memory-leak")),
    "pauses": Kind(causes=("memory-leak", "input-bound")),
    "low-gpu": Kind(causes=("stall", *_IDLING_CAUSES, "pauses", "slowdown")),
    "overfitting": Kind(causes=("non-finite", "divergence", "validation-in-train-mode"), in_logs=True),
}


def kind_of(name: str) -> Kind:
    """A run that a newer watchtrain stored may hold kinds that this one does not know."""
    return KINDS.get(name, Kind())


class Forecast(NamedTuple):
    """A straight line from the memory in use now to the limit."""

    time: float
    used_bytes: float
    full_time: float
    limit_bytes: float
    full_step: int | None = None


@record(12)
class Finding(NamedTuple):
    """One thing that is wrong. It is written when it fires, when its wording changes, and when it clears."""

    kind: str
    severity: Severity
    message: str  # one line: what is wrong, with the main figure
    advice: str  # what to try
    where: Frame | None = None
    evidence: tuple[str, ...] = ()
    subject: str = ""  # tells apart findings of one kind, such as two GPUs
    rank: int | None = None
    step: int | None = None  # of the onset; a rule may leave this and `time` to the engine
    time: float | None = None
    cleared: float | None = None
    forecast: Forecast | None = None
    stacks: tuple[Stack, ...] = ()
    source: Excerpt | None = None  # the lines around `where`

    @property
    def active(self) -> bool:
        return self.cleared is None
