"""What the rules conclude."""

from typing import Literal, NamedTuple

from watchtrain.records.registry import record
from watchtrain.records.stacks import Excerpt, Frame, Stack

Severity = Literal["info", "warning", "critical"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "critical")

# Among findings of one severity, the earlier kind is listed first.
KINDS = (
    "crash",
    "stall",
    "non-finite",
    "gpu-oom-risk",
    "host-oom-risk",
    "memory-leak",
    "time-limit",
    "divergence",
    "not-learning",
    "skipped-backward",
    "validation-with-grad",
    "validation-in-train-mode",
    "straggler",
    "input-bound",
    "oversubscribed",
    "changing-shapes",
    "throttled",
    "slowdown",
    "pauses",
    "low-gpu",
    "overfitting",
)


class Forecast(NamedTuple):
    """A straight line from the memory in use now to the limit."""

    time: float
    used_bytes: float
    full_time: float
    limit_bytes: float
    full_step: int | None = None


@record(12)
class Finding(NamedTuple):
    """One trouble. It is written when it fires, when its wording changes, and when it clears."""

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
