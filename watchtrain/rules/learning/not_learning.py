"""`not-learning`, as far as curves show it: a learning rate of zero, or a loss that never fell."""

import math
from collections.abc import Iterator

import numpy as np

from watchtrain.common import formatting
from watchtrain.model.history import Curve
from watchtrain.records.findings import Finding
from watchtrain.records.rows import Floats
from watchtrain.rules.learning.curves import (
    REAL_FALL,
    Curves,
    block_medians,
    fall,
    has_fallen,
    median,
    scatter,
    select,
)
from watchtrain.rules.learning.zero_rate import zero_rate
from watchtrain.rules.rule import Context

# A loss may sit still for a while before it takes off, so a live run gets more patience than an ended one.
_FINAL_STEPS = 200
_LIVE_STEPS = 500
_LIVE_STEPS_AT_ANY_LEVEL = 2000  # it may be fine-tuning, whose fall takes long to show
_MAX_PATIENCE_STEPS = 5000
_MAX_AVERAGED = 32
_MIN_VALUES = 20
# Shares of the loss's level.
_MAX_HIDDEN_FALL = 0.06
_EARLIER_DIP = 0.05  # a loss that was once this much lower has moved, and is for `divergence` to judge
# Without a sign of a fixed data set, a noisier loss may as well be a GAN's or a policy's.
_MAX_NOISE = 0.085
_MAX_SUPERVISED_NOISE = 0.8
_USUAL_CLASS_COUNTS = (2, 10, 100, 1000)
# Random weights give logits that are not quite equal, so an untrained model's cross-entropy lies a little
# above that of guessing, and one batch's may lie just below. As multiples of the loss of guessing:
_MIN_UNTRAINED = 0.97
_MAX_UNTRAINED = 1.15
# A model that has only learnt to give every class the same score settles on that loss, within this share.
_GUESSING_TOLERANCE = 0.004
_GUESSING_FALL = 0.001  # of the level; any steady fall from the loss of guessing is learning
_TINY_RATE = 1e-7


def not_learning(context: Context) -> Iterator[Finding]:
    if ("not-learning", "optimizer") in context.firing:
        return  # another rule has seen the cause
    curves = Curves(context.ranks)
    loss = curves[curves.loss_name]
    rates = [rate for name in curves.roles.rates if len((rate := curves[name]).values)]
    if finding := zero_rate(context, curves, loss, rates) or _flat_loss(context, curves, loss, rates):
        yield finding


def is_too_short(curves: Curves) -> bool:
    """Whether the loss has too few values to tell if the model learns."""
    loss = curves[curves.loss_name]
    if len(loss.values) < _MIN_VALUES:
        return True
    is_long = loss.steps[-1] - loss.steps[0] + 1 >= _FINAL_STEPS or curves.is_by_epoch(loss)
    return not is_long and not has_fallen(loss.values)


def _flat_loss(context: Context, curves: Curves, loss: Curve, rates: list[Curve]) -> Finding | None:
    values = loss.values
    firing = context.is_firing("not-learning")
    if len(values) < _MIN_VALUES or curves.moving_target or context.is_firing("divergence"):
        return None
    recent = values[-(len(values) // 3) :]
    level = float(recent.mean())
    max_noise = _MAX_SUPERVISED_NOISE if curves.supervised else _MAX_NOISE
    if level <= 0 or recent.std() > max_noise * level or _was_lower(values, level):
        return None
    if not firing and not _start_is_in_view(loss):
        return None
    classes = _guessed_classes(curves, values, level)
    if not classes and not _is_flat(curves, loss, level, firing):
        return None
    if not firing and (
        not _has_had_time(context, curves, loss, rates, bool(classes)) or _validation_improves(curves)
    ):
        return None
    evidence = [f"It began at {formatting.number(median(values[:5]))}."]
    if classes:
        guess = formatting.number(math.log(classes))
        evidence.append(f"Guessing among {classes} classes gives a cross-entropy of {guess}.")
    return Finding(
        "not-learning",
        "warning",
        f"{curves.loss_name} is still near {formatting.number(level)} at step {loss.steps[-1]:.0f}",
        _flat_advice(rates),
        evidence=tuple(evidence),
        step=int(loss.steps[0]),
    )


def _was_lower(values: Floats, level: float) -> bool:
    size = len(values) // 10
    return bool(level - block_medians(values, size).min() > _EARLIER_DIP * level + 2 * scatter(values[-256:]))


def _steps_a_row(loss: Curve) -> float:
    """How many logged values the oldest rows average."""
    return max(float(loss.steps[4] - loss.steps[0]) / max(float(loss.steps[-1] - loss.steps[-5]), 1), 1)


def _start_is_in_view(loss: Curve) -> bool:
    """A resumed run has its fall behind it, and averaging hides one that took only a few steps."""
    spacing = (loss.steps[4] - loss.steps[0]) / 4
    return bool(loss.steps[0] <= 2 * spacing + 1) and _steps_a_row(loss) <= _MAX_AVERAGED


def _guessed_classes(curves: Curves, values: Floats, level: float) -> int | None:
    """The number of classes, if the loss began near that of guessing and is no better now."""
    first = float(values[0])
    drop, error = fall(values[len(values) // 4 :])
    if drop > max(3 * error, _GUESSING_FALL * level):
        return None
    for count in _USUAL_CLASS_COUNTS[0 if curves.supervised else 1 :]:  # a GAN at its best guesses among 2
        chance = math.log(count)
        began_untrained = _MIN_UNTRAINED < first / chance < _MAX_UNTRAINED
        has_settled = abs(level / chance - 1) < _GUESSING_TOLERANCE
        is_no_better = max(first, chance) < level < _MAX_UNTRAINED * chance
        if began_untrained and (has_settled or is_no_better):
            return count
    return None


def _is_flat(curves: Curves, loss: Curve, level: float, firing: bool) -> bool:
    allowed = level * REAL_FALL * (2 if firing else 1)
    drop, error = fall(loss.values)
    if drop > max(error * (4 if firing else 2), allowed) or _began_higher(loss, level):
        return False
    certain = max(drop, 0) + 2 * error <= _MAX_HIDDEN_FALL * level
    return firing or (certain and not _wanders(loss.values, allowed * (2 if curves.supervised else 0.1)))


def _began_higher(loss: Curve, level: float) -> bool:
    """A loss that converged within its first few values looks flat by thirds."""
    head = loss.values[:256]
    counts = np.arange(1, len(head) + 1)
    excess = np.cumsum(head - level) / counts
    noise = 4 * scatter(head) / np.sqrt(counts)
    return bool((excess > np.maximum(noise, 3 * REAL_FALL * level / _steps_a_row(loss))).any())


def _has_had_time(context: Context, curves: Curves, loss: Curve, rates: list[Curve], guessing: bool) -> bool:
    if rates:
        rate = rates[0]
        warmed_up = rate.steps[(rate.values >= 0.99 * rate.values.max()).argmax()]
        loss = select(loss, slice(int(loss.steps.searchsorted(warmed_up)), None))
    if len(loss.values) < _MIN_VALUES:
        return False
    if curves.is_by_epoch(loss):
        return True
    least = _LIVE_STEPS if guessing else _LIVE_STEPS_AT_ANY_LEVEL
    patience = min(max((context.run.total_steps or 0) / 5, least), _MAX_PATIENCE_STEPS)
    return bool(loss.steps[-1] - loss.steps[0] + 1 >= (_FINAL_STEPS if context.final else patience))


def _wanders(values: Floats, negligible: float) -> bool:
    """Swings are a sign of life: the losses of a model that does not change are independent draws."""
    size = max(len(values) // 40, 2)
    means = values[len(values) % size :].reshape(-1, size).mean(1)
    between_neighbours = math.sqrt(float(np.square(np.diff(values)).mean()) / 2)
    slowly = float(means.std()) > max(2 * between_neighbours / math.sqrt(size), negligible)
    quickly = len(values) >= 200 and float(values.std()) > max(1.25 * between_neighbours, negligible)
    return slowly or quickly


def _validation_improves(curves: Curves) -> bool:
    """Validation sees the same samples each time, so it shows a fall that batch noise hides."""
    for name in curves.roles.validation:
        values = curves.validations(name).values
        if len(values) > 1:
            size = max(len(values) // 5, 1)
            first = median(values[:size])
            now = median(values[-size:])
            fell = first - now > max(REAL_FALL * abs(first), 3 * scatter(values) / math.sqrt(size))
            if fell and now - block_medians(values, size).min() < (first - now) / 2:
                return True
    return False


def _flat_advice(rates: list[Curve]) -> str:
    highest = max((float(rate.values.max()) for rate in rates), default=math.inf)
    if highest < _TINY_RATE:
        return f"The learning rate never rose above {formatting.number(highest)}: raise it."
    return (
        "Overfit one batch. If that fails, check that the optimizer steps the model's own parameters "
        "and that nothing detaches the loss, and try another learning rate. If it works, check that the "
        "labels belong to the inputs."
    )
