"""What a rule is given, and how it is scheduled."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from watchtrain.model.host import Host
from watchtrain.model.rank import Rank
from watchtrain.model.run import Run
from watchtrain.records.findings import Finding
from watchtrain.rules.thresholds import Thresholds


@dataclass(frozen=True)
class Context:
    run: Run
    host: Host  # the one whose collector is judging
    ranks: list[Rank]  # the host's for a host rule, all for a run rule; never empty
    now: float  # on that host's clock; for a rank that may be elsewhere, use `rank.now`
    thresholds: Thresholds
    firing: Mapping[tuple[str, str], Finding]  # by kind and subject
    final: bool = False  # the last look, when the trainers have ended

    def is_firing(self, kind: str) -> bool:
        return any(firing == kind for firing, _ in self.firing)


@dataclass(frozen=True)
class Rule:
    """`check` yields what is wrong right now; the engine adds the delays and the clearing."""

    kind: str
    check: Callable[[Context], Iterable[Finding]]
    scope: Literal["host", "run"] = "host"  # run rules are judged by one collector, which sees all ranks
    fire_after_seconds: float = 0.0
    clear_after_seconds: float = 5.0
    every_seconds: float = 2.0
    heals: bool = False  # once it has cleared, the run is none the worse, so it is at most a warning
