"""Turns the losses that one update has accumulated into the loss of one batch.

Most scripts divide each loss by the number of batches, and then the sum is that loss. Others do not, and then
it is the mean. The graph tells which. Losses of one batch from different lines, as a discriminator's on real
and on fake data, are parts of one loss and are added up.
"""

import math
from collections.abc import Hashable
from typing import Any

from watchtrain.trainer.inspection import bytecode, graphs, tensors

# Room for a divisor that was rounded to half precision.
_TOLERANCE = 0.02
# Steps that are looked at in any case, since their first backward pass does not tell whether more follow.
_FIRST_STEPS = 2
_MAX_SCALINGS = 8


class Accumulation:
    def __init__(self) -> None:
        self._steps_to_look_at = _FIRST_STEPS
        self._full_share = 0.0  # of each batch, where a step has been seen to divide by their number

        # The step under way.
        self.is_looking = False
        self._backwards = 0
        self._first_loader: Hashable = None
        self._counts: dict[Hashable, int] = {}  # of batches by loader, and of backward passes by place
        self._shares: list[float | None] = []  # None where only the GPU knows

    def add(self, loss: Any, loader: Hashable, *, is_scaled: bool, rows: int) -> None:
        """Before a backward pass. `loader` has given a new batch for it, or is None."""
        self._backwards += 1
        if self._backwards == 1:
            self._first_loader = loader
            if not self._steps_to_look_at:
                return
            loader = None
        for key in filter(None, (loader, bytecode.calling_place(own_frames=2))):
            self._counts[key] = self._counts.get(key, 1 if key is self._first_loader else 0) + 1
        self.is_looking = True
        self._shares.append(_share_in(loss.grad_fn, is_scaled, rows))

    def note_weight(self, weight: float) -> None:
        """The script has passed `backward` a weight for the latest loss."""
        if self._shares and self._shares[-1] is not None:
            self._shares[-1] *= weight

    def reset(self) -> None:
        self._backwards = 0
        if self.is_looking:
            self.is_looking = False
            self._counts = {}
            self._shares = []

    def finish(self, total: Any) -> Any:
        """`total` is the sum of the step's losses."""
        if not self.is_looking:
            self._backwards = 0
            return total
        if total is not None:
            count = max(self._counts.values(), default=1)
            self._steps_to_look_at = (
                _FIRST_STEPS if self._backwards > 1 else max(self._steps_to_look_at - 1, 0)
            )
            if (divisor := self._divisor(count)) != 1:
                total = tensors.divide(total, divisor)
        self.reset()
        return total

    def _divisor(self, count: int) -> float:
        known = [share for share in self._shares if share is not None]
        if len(known) < len(self._shares):
            return 1.0
        share = sum(known) / len(known)
        if math.isclose(share * count, 1, rel_tol=_TOLERANCE):
            self._full_share = share if count > 1 else self._full_share
            return 1.0
        if math.isclose(share, self._full_share, rel_tol=_TOLERANCE):
            return share * count  # an epoch's last update has fewer batches
        # A far larger divisor is the number of tokens in all the batches together.
        return float(count) if share * count > 1 else 1.0


def _share_in(node: Any, is_scaled: bool, rows: int) -> float | None:
    """The outermost factor below one that the loss was multiplied by, or else one."""
    for _ in range(_MAX_SCALINGS):
        scaling = None if node is None else graphs.scaling_of(node)
        if scaling is None:
            summands = [] if node is None else graphs.summands_of(node)
            return _shared_by(summands)
        factor, node = scaling
        if is_scaled:  # that was the GradScaler's
            is_scaled = False
        elif factor is None:
            return None
        elif 0 < abs(factor) < 1 and not _makes_a_mean(abs(factor), node, rows):
            return abs(factor)
    return 1.0


def _shared_by(summands: list[tuple[float, Any]]) -> float:
    """As in `first / 4 + second / 4`."""
    factors = {(graphs.scaling_of(node) or (1.0,))[0] for _, node in summands}
    factor = factors.pop() if len(factors) == 1 and len(summands) > 1 else None
    return factor if factor is not None and 0 < factor < 1 else 1.0


def _makes_a_mean(factor: float, node: Any, rows: int) -> bool:
    """It divides a sum by the size of its batch."""
    is_sum = type(node).__name__.startswith("Sum") or getattr(node, "_saved_reduction", None) == 2
    return is_sum and math.isclose(factor * rows, 1, rel_tol=_TOLERANCE)
