"""`not-learning`, as far as curves show it: a learning rate of zero, or a loss that never fell."""

import math
from collections.abc import Iterator

import numpy as np

from watchtrain.model import words
from watchtrain.model.history import Curve
from watchtrain.records.decoder import Floats
from watchtrain.records.findings import Finding
from watchtrain.records.observations import IdleOptimizer
from watchtrain.rules.learning.curves import Curves, block_medians, fall, median, scatter, select
from watchtrain.rules.rule import Context

# A loss may sit still for a while before it takes off, so a live run gets more patience than an ended one.
_FINAL_STEPS = 200
_LIVE_STEPS = 500
_LIVE_STEPS_AT_ANY_LEVEL = 2000  # it may be fine-tuning, whose fall takes long to show
_LONGEST_PATIENCE_STEPS = 5000
_MAX_AVERAGED = 32
_FEWEST_VALUES = 20
_ZERO_RATE_STEPS = 100
# Shares of the loss's level.
_REAL_FALL = 0.01
_LARGEST_HIDDEN_FALL = 0.06
# Without a sign of a fixed data set, a noisier loss may as well be a GAN's or a policy's.
_MAX_NOISE, _MAX_SUPERVISED_NOISE = 0.085, 0.8
_USUAL_CLASS_COUNTS = (2, 10, 100, 1000)
_TINY_RATE = 1e-7


def not_learning(context: Context) -> Iterator[Finding]:
    idle = context.ranks[0].fact(IdleOptimizer)
    if (idle and idle.active) or ("not-learning", "optimizer") in context.firing:
        return  # another rule has seen the cause
    curves = Curves(context)
    loss = curves[curves.loss_name]
    rates = [rate for name in curves.roles.rates if len((rate := curves[name]).values)]
    if finding := _zero_rate(context, curves, loss, rates) or _flat_loss(context, curves, loss, rates):
        yield finding


def _zero_rate(context: Context, curves: Curves, loss: Curve, rates: list[Curve]) -> Finding | None:
    if not rates or any(rate.values[-1] for rate in rates):
        return None
    moving = [rate.steps[rate.values != 0] for rate in rates]
    last_moving = max((steps[-1] for steps in moving if len(steps)), default=-math.inf)
    zeros = rates[0].steps[rates[0].steps > last_moving]
    if len(zeros) < 3:
        return None
    from_start, lasted = last_moving == -math.inf, zeros[-1] - zeros[0] + 1
    if curves.is_by_epoch(loss):
        needed = 0.0
    elif from_start and not context.final:
        # A warm-up that is stepped once an epoch spends its whole first epoch at zero.
        needed = 1.2 * curves.epoch_steps + _ZERO_RATE_STEPS if curves.epoch_steps else _LIVE_STEPS
    else:
        needed = _ZERO_RATE_STEPS
    since = loss.values[loss.steps.searchsorted(zeros[0]) :]
    if lasted < max(needed, zeros[-1] / 10) or _is_rounded(rates[0].values) or _has_fallen(since):
        return None
    step = int(zeros[0])
    if from_start:
        message = f"The learning rate has been zero for all {words.counted(lasted, 'step')}"
        advice = "Check the optimizer's lr, and call scheduler.step(): a warm-up stays at zero without it."
    else:
        message = f"The learning rate has been zero since step {step}, so the weights no longer change"
        advice = (
            "The schedule ran out early: give it the real number of updates, "
            "and check whether it should be stepped for each batch or for each epoch."
        )
    return Finding("not-learning", "warning", message, advice, step=step)


def _is_rounded(rates: Floats) -> bool:
    """A rate that was logged with few decimals reaches zero by a staircase: 3, 2, 1, 0."""
    levels, counts = np.unique(rates[rates > 0], return_counts=True)
    return len(levels) > 1 and counts[0] > 2 and math.isclose(levels[1], 2 * levels[0], rel_tol=1e-4)


def _has_fallen(values: Floats) -> bool:
    if len(values) < 6:
        return False
    drop, error = fall(values)
    return drop > max(3 * error, _REAL_FALL * abs(float(values.mean())))


def _flat_loss(context: Context, curves: Curves, loss: Curve, rates: list[Curve]) -> Finding | None:
    values, firing = loss.values, context.is_firing("not-learning")
    if len(values) < _FEWEST_VALUES or curves.moving_target or context.is_firing("divergence"):
        return None
    recent = values[-(len(values) // 3) :]
    level, spread = float(recent.mean()), float(recent.std())
    # No computed loss stays at exactly 0.5: that is a stand-in from a loop that has none.
    stand_in = spread <= 1e-9 * level and round(values[-1], 3) == values[-1]
    most_noise = _MAX_SUPERVISED_NOISE if curves.supervised else _MAX_NOISE
    if level <= 0 or stand_in or spread > most_noise * level or _was_lower(values, level):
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
    evidence = [f"It began at {words.number(median(values[:5]))}."]
    if classes:
        guess = words.number(math.log(classes))
        evidence.append(f"Guessing among {classes} classes gives a cross-entropy of {guess}.")
    return Finding(
        "not-learning",
        "warning",
        f"{curves.loss_name} is still near {words.number(level)} at step {loss.steps[-1]:.0f}",
        _flat_advice(rates),
        evidence=tuple(evidence),
        step=int(loss.steps[0]),
    )


def _was_lower(values: Floats, level: float) -> bool:
    size = len(values) // 10
    return bool(level - block_medians(values, size).min() > 0.05 * level + 2 * scatter(values[-256:]))


def _steps_a_row(loss: Curve) -> float:
    """How many logged values the oldest rows average."""
    return max(float(loss.steps[4] - loss.steps[0]) / max(float(loss.steps[-1] - loss.steps[-5]), 1), 1)


def _start_is_in_view(loss: Curve) -> bool:
    """A resumed run has its fall behind it, and averaging hides one that took only a few steps."""
    spacing = (loss.steps[4] - loss.steps[0]) / 4
    return bool(loss.steps[0] <= 2 * spacing + 1) and _steps_a_row(loss) <= _MAX_AVERAGED


def _guessed_classes(curves: Curves, values: Floats, level: float) -> int | None:
    """The number of classes, if the loss began near that of guessing and is no better now."""
    first, (drop, error) = float(values[0]), fall(values[len(values) // 4 :])
    if drop > max(3 * error, 0.001 * level):
        return None
    for count in _USUAL_CLASS_COUNTS[0 if curves.supervised else 1 :]:  # a GAN at its best guesses among 2
        chance = math.log(count)
        if 0.97 < first / chance < 1.15 and 0.996 < level / chance < max(1.004, 1.1 * (first < level)):
            return count
    return None


def _is_flat(curves: Curves, loss: Curve, level: float, firing: bool) -> bool:
    allowed = level * _REAL_FALL * (2 if firing else 1)
    drop, error = fall(loss.values)
    if drop > max(error * (4 if firing else 2), allowed) or _began_higher(loss, level):
        return False
    certain = max(drop, 0) + 2 * error <= _LARGEST_HIDDEN_FALL * level
    return firing or (certain and not _wanders(loss.values, allowed * (2 if curves.supervised else 0.1)))


def _began_higher(loss: Curve, level: float) -> bool:
    """A loss that converged within its first few values looks flat by thirds."""
    head = loss.values[:256]
    counts = np.arange(1, len(head) + 1)
    excess = np.cumsum(head - level) / counts
    noise = 4 * scatter(head) / np.sqrt(counts)
    return bool((excess > np.maximum(noise, 3 * _REAL_FALL * level / _steps_a_row(loss))).any())


def _has_had_time(context: Context, curves: Curves, loss: Curve, rates: list[Curve], guessing: bool) -> bool:
    if rates:
        rate = rates[0]
        warmed_up = rate.steps[(rate.values >= 0.99 * rate.values.max()).argmax()]
        loss = select(loss, slice(int(loss.steps.searchsorted(warmed_up)), None))
    if len(loss.values) < _FEWEST_VALUES:
        return False
    if curves.is_by_epoch(loss):
        return True
    least = _LIVE_STEPS if guessing else _LIVE_STEPS_AT_ANY_LEVEL
    patience = min(max((context.run.total_steps or 0) / 5, least), _LONGEST_PATIENCE_STEPS)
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
            first, now = median(values[:size]), median(values[-size:])
            fell = first - now > max(_REAL_FALL * abs(first), 3 * scatter(values) / math.sqrt(size))
            if fell and now - block_medians(values, size).min() < (first - now) / 2:
                return True
    return False


def _flat_advice(rates: list[Curve]) -> str:
    highest = max((float(rate.values.max()) for rate in rates), default=math.inf)
    if highest < _TINY_RATE:
        return f"The learning rate never rose above {words.number(highest)}: raise it."
    return (
        "Overfit one batch. If that fails, check that the optimizer steps the model's own parameters "
        "and that nothing detaches the loss, and try another learning rate. If it works, check that the "
        "labels belong to the inputs."
    )
