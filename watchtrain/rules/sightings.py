"""For rules that word what the trainer has seen for itself. Ranks that see the same give one finding."""

from collections.abc import Collection, Iterator
from typing import TypeVar

from watchtrain.common import formatting
from watchtrain.rules.rule import Context

_Fact = TypeVar("_Fact")


def first_sighting(context: Context, kind: type[_Fact]) -> Iterator[tuple[_Fact, tuple[str, ...]]]:
    """The lowest rank's standing fact of this type, if there is one, and evidence that names the ranks."""
    facts = {rank.number: rank.fact(kind) for rank in context.ranks}
    seen = {number: fact for number, fact in facts.items() if fact and getattr(fact, "active", True)}
    if seen:
        yield seen[min(seen)], rank_evidence(context, seen)


def rank_evidence(context: Context, numbers: Collection[int]) -> tuple[str, ...]:
    return (f"Seen on {formatting.ranks(numbers)}.",) if len(context.run.ranks) > 1 else ()
