"""What a rule is given, and how it is scheduled."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar

from watchtrain.common import formatting
from watchtrain.model.host import Host
from watchtrain.model.rank import Rank
from watchtrain.model.run import Run
from watchtrain.records.findings import Finding
from watchtrain.rules.thresholds import Thresholds

_Fact = TypeVar("_Fact")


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
    """`check` yields what is wrong right now; the engine adds the delays and the clearing.

    The delays are judgements: long enough that a finding does not flicker, and no longer.
    """

    kind: str
    check: Callable[[Context], Iterable[Finding]]
    scope: Literal["host", "run"] = "host"  # run rules are judged by one collector, which sees all ranks
    fire_after_seconds: float = 0.0
    clear_after_seconds: float = 5.0
    every_seconds: float = 2.0
    heals: bool = False  # once it has cleared, the run is none the worse, so it is at most a warning


def first_observation(context: Context, kind: type[_Fact]) -> Iterator[tuple[_Fact, tuple[str, ...]]]:
    """The lowest rank's active fact of this type, if there is one, and evidence that names the ranks.

    Ranks that run the same code observe the same, and that should give one finding.
    """
    facts = {rank.number: rank.fact(kind) for rank in context.ranks}
    seen = {number: fact for number, fact in facts.items() if fact and getattr(fact, "active", True)}
    if seen:
        yield seen[min(seen)], rank_evidence(context, seen)


def rank_evidence(context: Context, numbers: Collection[int]) -> tuple[str, ...]:
    return (f"Seen on {formatting.ranks(numbers)}.",) if len(context.run.ranks) > 1 else ()
