"""The curves that the learning rules read, and robust statistics on them."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from watchtrain.common import metric_names
from watchtrain.model.history import EMPTY_CURVE, Curve
from watchtrain.model.rank import Rank
from watchtrain.records import tables
from watchtrain.records.observations import Loader, Objectives
from watchtrain.records.rows import Floats

# Squares and sums of such values stay finite.
_LARGEST = 1e100
_MAX_RANKS_SEARCHED = 8
_MAX_CURVES_OF_A_KIND = 8
# A smaller fall, as a share of the loss's level, is no progress.
REAL_FALL = 0.01


class Roles(NamedTuple):
    """Metric names by what they mean, the main one first."""

    training: list[str]
    validation: list[str]
    rates: list[str]
    scores: list[str]


class Curves:
    """Finite values only, without the steps that a resume did again."""

    def __init__(self, ranks: list[Rank]) -> None:
        # A pipeline computes its loss on the last rank.
        self._ranks = ranks[:_MAX_RANKS_SEARCHED] + ranks[_MAX_RANKS_SEARCHED:][-1:]
        self.roles = _roles(tuple({name: None for rank in self._ranks for name in rank.history.metrics}))
        self.loss_name = self.roles.training[0] if self.roles.training else ""

    def __getitem__(self, name: str) -> Curve:
        holder = next((rank for rank in self._ranks if name in rank.history), None)
        curve = holder.history.lineage(name) if holder else EMPTY_CURVE
        if (np.abs(curve.values) < _LARGEST).all():
            return curve
        steps, times, values = select(curve, np.isfinite(curve.values))
        return Curve(steps, times, values.clip(-_LARGEST, _LARGEST))

    def validations(self, name: str) -> Curve:
        """One value for each pass, also where a script repeats the latest at every step."""
        curve = self[name]
        return select(curve, np.diff(curve.values, prepend=np.nan) != 0)

    @property
    def has_rival_optimizers(self) -> bool:
        """The hooks saw several losses, each with its own optimizer."""
        objectives = self._ranks[0].fact(Objectives)
        return bool(objectives and objectives.losses > 1)

    @property
    def has_total(self) -> bool:
        return metric_names.is_whole_loss(self.loss_name)

    @functools.cached_property
    def has_negative_loss(self) -> bool:
        """No measure of error goes below zero, but a policy's loss and a Wasserstein critic's do."""
        return any((self[name].values < 0).any() for name in self.roles.training)

    @property
    def moving_target(self) -> bool:
        """Whether the losses may work against each other, as in a GAN or in reinforcement learning.

        A loss that stays level or rises is normal there. Without the hooks, the sign is several losses
        that nothing validates, and that either have no total or include a negative one.
        """
        if self.has_rival_optimizers:
            return True
        if self.roles.validation or len(self.roles.training) < 2:
            return False
        return not self.has_total or self.has_negative_loss

    @property
    def supervised(self) -> bool:
        """There is a sign of a fixed data set, on which the loss is meant to fall."""
        return not self.moving_target and bool(self.roles.validation or self._ranks[0].facts(Loader))

    @property
    def epoch_steps(self) -> float:
        """The length of a pass over the data, or 0 if that is unknown."""
        rank = self._ranks[0]
        lengths = [loader.batches or 0 for loader in rank.facts(Loader) if loader.phase == tables.TRAINING]
        return max([rank.table(tables.EPOCHS).last("batches") or 0, *lengths])

    def is_by_epoch(self, loss: Curve) -> bool:
        """Whether each value stands for a whole epoch, as it does if validation keeps pace with it."""
        if not self.roles.validation:
            return False
        return 4 * len(self.validations(self.roles.validation[0]).values) >= 3 * len(loss.values)


@functools.lru_cache(maxsize=8)
def _roles(metrics: tuple[str, ...]) -> Roles:
    kinds = (
        metric_names.training_losses(metrics),
        metric_names.validation_losses(metrics),
        list(filter(metric_names.is_learning_rate, metrics)),
        list(filter(metric_names.is_validation_score, metrics)),
    )
    return Roles(*(found[:_MAX_CURVES_OF_A_KIND] for found in kinds))


def select(curve: Curve, which: slice | NDArray[np.bool_]) -> Curve:
    return Curve(curve.steps[which], curve.times[which], curve.values[which])


def median(values: Floats) -> float:
    """Several times quicker than NumPy's own on short arrays."""
    ordered = np.sort(values)
    return float(ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def block_medians(values: Floats, size: int) -> Floats:
    """The last block ends at the last value; values left over at the start are dropped."""
    blocks = np.sort(values[len(values) % size :].reshape(-1, size))
    return (blocks[:, size // 2] + blocks[:, (size - 1) // 2]) / 2


def scatter(values: Floats, lag: int = 1) -> float:
    """The standard deviation of the noise, which neither a trend nor a few spikes inflate."""
    bends = values[2 * lag :] - 2 * values[lag:-lag] + values[: -2 * lag]
    return median(np.abs(bends)) / (0.6745 * math.sqrt(6)) if len(bends) else 0.0


def fall(values: Floats) -> tuple[float, float]:
    """How far the last third's mean lies below the first third's, and the standard error of that."""
    third = max(len(values) // 3, 1)
    first = values[:third]
    last = values[-third:]
    return float(first.mean() - last.mean()), math.sqrt((first.var() + last.var()) / third)


def has_fallen(values: Floats) -> bool:
    """By more than three standard errors, which takes two values in each third."""
    if len(values) < 6:
        return False
    drop, error = fall(values)
    return drop > max(3 * error, REAL_FALL * abs(float(values.mean())))
