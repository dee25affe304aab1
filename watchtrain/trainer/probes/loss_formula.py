"""Learns from a training step how the loss is made, so that the same can be worked out in validation.

The loss's graph shows it as a weighted sum of terms. The factors above that sum, for accumulation or a
GradScaler, are not read but measured against the step's recorded loss. Two steps must agree on them.
"""

import math
from collections.abc import Hashable
from typing import Any

from watchtrain.trainer.events import LossTerm
from watchtrain.trainer.inspection import graphs

# A loss has a handful of terms, and a detector's some dozens.
_MAX_NODES = 256
# Half precision keeps two or three digits.
_TOLERANCE = 0.02

Key = tuple[str, Hashable]  # a term's name, and the place in the code that computes it


class Mean:
    """Of one term over some batches. Values from a GPU arrive late."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.is_reduced = True  # the script has asked torch for a single number
        self.awaited = 0
        self._total = 0.0
        self._total_of_roots = 0.0
        self._weight = 0.0

    def value(self, *, of_roots: bool = False) -> float:
        """`of_roots` gives the mean of the batches' square roots."""
        return (
            (self._total_of_roots if of_roots else self._total) / self._weight if self._weight else math.nan
        )

    def add(self, value: float, factor: float) -> None:
        self._total += value * factor
        self._total_of_roots += abs(value) ** 0.5 * factor

    def add_weight(self, weight: float) -> None:
        self._weight += weight


class Formula:
    """The loss is `offset` plus each term's mean times its weight."""

    def __init__(self, weights: dict[Key, float], offset: float, roots: set[Key]) -> None:
        """Of the terms in `roots`, the loss takes the square root."""
        self.weights = weights
        self.roots = roots
        self.offset = offset

    def apply(self, means: dict[Key, Mean]) -> float | None:
        """Terms are matched by their place, or else in order among those of one name."""
        total = self.offset
        for name in dict.fromkeys(name for name, _ in self.weights):
            wanted = [key for key in self.weights if key[0] == name]
            seen = [key for key in means if key[0] == name]
            if all(key in means for key in wanted):
                seen = wanted
            if len(seen) != len(wanted):
                return None
            total += sum(
                self.weights[key] * means[other].value(of_roots=key in self.roots)
                for key, other in zip(wanted, seen, strict=True)
            )
        return total


class Lesson:
    """What one training step shows."""

    def __init__(self) -> None:
        self.kinds: dict[Key, str] = {}  # of the terms that the loss has used
        self.buried: dict[
            Key, str
        ] = {}  # the same, of those that it has used in some other way than in a sum
        self.weights: dict[Key, float] = {}
        self.roots: set[Key] = set()
        self.means: dict[Key, Mean] = {}
        self.is_complete = True  # nothing but known terms is in the loss
        self.loss: float | None = None
        self._terms: dict[int, tuple[Key, str, Any, str]] = {}  # by their nodes' numbers
        self._backwards = 0
        self._nodes_left = 0

    @property
    def has_backward(self) -> bool:
        return self._backwards > 0

    @property
    def total(self) -> float | None:
        """The weighted sum of the terms, once all values have arrived."""
        if not self.weights or self.loss is None or any(mean.awaited for mean in self.means.values()):
            return None
        return sum(
            weight * self.means[key].value(of_roots=key in self.roots) for key, weight in self.weights.items()
        )

    def note_term(self, term: LossTerm, key: Key) -> bool:
        """Returns whether it may be part of the loss. Of several for one node, the innermost stands."""
        node = term.tensor.grad_fn
        if node is None or node._sequence_nr() in self._terms or len(self._terms) >= _MAX_NODES:
            return False
        self._terms[node._sequence_nr()] = key, term.kind, term.count, term.reduction
        return True

    def note_backward(self, loss: Any) -> None:
        """Accumulated batches have the same formula, so the first stands for all."""
        self._backwards += 1
        if self._backwards == 1:
            node = loss.grad_fn
            sign = 1.0
            while node is not None and not self._is_term(node) and (scaling := graphs.scaling_of(node)):
                sign *= math.copysign(1.0, scaling[0] or 1.0)
                node = scaling[1]
            self._nodes_left = _MAX_NODES
            self._add(node, sign)
        self._terms.clear()

    def _is_term(self, node: Any) -> bool:
        return node._sequence_nr() in self._terms

    def _add(self, node: Any, weight: float) -> None:
        self._nodes_left -= 1
        if node is None or self._nodes_left < 0:
            self.is_complete = False
        elif self._is_term(node):
            self._add_term(node, weight, is_summed=False)
        elif (scaling := graphs.scaling_of(node)) and scaling[0] is not None:
            self._add(scaling[1], weight * scaling[0])
        elif summands := graphs.summands_of(node):
            for factor, earlier in summands:
                self._add(earlier, weight * factor)
        elif type(node).__name__ in ("MeanBackward0", "SumBackward0") and self._takes_a_term(node):
            self._add_term(node.next_functions[0][0], weight, is_summed=type(node).__name__.startswith("Sum"))
        elif type(node).__name__ == "SqrtBackward0" and self._takes_a_term(node, "mean"):
            self.roots.add(self._terms[node.next_functions[0][0]._sequence_nr()][0])
            self._add(node.next_functions[0][0], weight)
        else:
            self.is_complete = False
            for earlier in filter(self._is_term, graphs.nodes(node, _MAX_NODES)):
                key, kind, _, reduction = self._terms[earlier._sequence_nr()]
                if reduction != "none":
                    self.buried[key] = kind

    def _takes_a_term(self, node: Any, reduction: str | None = None) -> bool:
        earlier = node.next_functions[0][0]
        term = None if earlier is None else self._terms.get(earlier._sequence_nr())
        return term is not None and reduction in (None, term[3])

    def _add_term(self, node: Any, weight: float, *, is_summed: bool) -> None:
        key, kind, count, reduction = self._terms[node._sequence_nr()]
        if reduction == "sum" or (is_summed and reduction == "none"):
            if type(count) not in (int, float):  # only the GPU knows it, so the measured factor must do
                count = 1
            weight *= count
        self.kinds[key] = kind
        self.weights[key] = self.weights.get(key, 0.0) + weight


def formula_from(first: Lesson, second: Lesson) -> Formula | None:
    """If both steps' losses are the same multiple of their terms, or lie the same distance from them."""
    earlier = first.total
    later = second.total
    if not (first.is_complete and second.is_complete and earlier and later and first.loss and second.loss):
        return None
    factor = second.loss / later
    offset = round(second.loss - later, 1)
    if math.isclose(factor, 1, rel_tol=_TOLERANCE):
        return Formula(second.weights, 0.0, second.roots)
    is_shifted = all(
        math.isclose(lesson.loss or 0, total + offset, rel_tol=_TOLERANCE / 10)
        for lesson, total in ((first, earlier), (second, later))
    )
    if offset and is_shifted:  # as in `1 - overlap`
        return Formula(second.weights, offset, second.roots)
    if factor > 0 and math.isclose(factor, first.loss / earlier, rel_tol=_TOLERANCE):
        return Formula({key: weight * factor for key, weight in second.weights.items()}, 0.0, second.roots)
    return None
