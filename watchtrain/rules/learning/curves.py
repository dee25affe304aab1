"""The curves that the learning rules read, and what kind of training they come from."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from watchtrain.common import metric_names
from watchtrain.model.history import EMPTY_CURVE, Curve
from watchtrain.model.rank import Rank
from watchtrain.records import tables
from watchtrain.records.observations import Loader, Objectives
from watchtrain.records.rows import Floats
from watchtrain.rules.stats import fall

# Squares and sums of such values stay finite.
_MAX_VALUE = 1e100

# The limits are judgements, checked against the made-up curves in tests/rules/learning.
# These two bound the cost of a look.
_MAX_RANKS_SEARCHED = 8
_MAX_CURVES_OF_A_KIND = 8
# A smaller fall, as a share of the loss's level, is no progress.
REAL_FALL = 0.01
# Nor is a fall of fewer standard errors than this. An error takes two values in each third of a curve.
FALL_ERRORS = 3
_MIN_VALUES_FOR_A_FALL = 6
# With this many validations for each value of the training loss, both are logged once an epoch.
_MIN_VALIDATIONS_BY_EPOCH = 0.75


class Roles(NamedTuple):
    """Metric names by what they mean, the main one first."""

    training: list[str]
    validation: list[str]
    rates: list[str]
    scores: list[str]
    rewards: list[str]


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
        if (np.abs(curve.values) < _MAX_VALUE).all():
            return curve
        steps, times, values = select(curve, np.isfinite(curve.values))
        return Curve(steps, times, values.clip(-_MAX_VALUE, _MAX_VALUE))

    def validations(self, name: str) -> Curve:
        """One value for each pass, also where a script logs each batch, or repeats a value at every step."""
        curve = self[name]
        starts = np.flatnonzero(np.diff(curve.steps, prepend=np.nan) != 0)
        if len(starts) < len(curve.steps):
            means = np.add.reduceat(curve.values, starts) / np.diff(starts, append=len(curve.steps))
            curve = Curve(curve.steps[starts], curve.times[starts], means)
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
        validations = self.validations(self.roles.validation[0])
        return len(validations.values) >= _MIN_VALIDATIONS_BY_EPOCH * len(loss.values)


@functools.lru_cache(maxsize=8)
def _roles(metrics: tuple[str, ...]) -> Roles:
    kinds = (
        metric_names.training_losses(metrics),
        metric_names.validation_losses(metrics),
        list(filter(metric_names.is_learning_rate, metrics)),
        list(filter(metric_names.is_validation_score, metrics)),
        metric_names.rewards(metrics),
    )
    return Roles(*(found[:_MAX_CURVES_OF_A_KIND] for found in kinds))


def select(curve: Curve, which: slice | NDArray[np.bool_]) -> Curve:
    return Curve(curve.steps[which], curve.times[which], curve.values[which])


def has_fallen(values: Floats) -> bool:
    if len(values) < _MIN_VALUES_FOR_A_FALL:
        return False
    drop, error = fall(values)
    return drop > max(FALL_ERRORS * error, REAL_FALL * abs(float(values.mean())))
