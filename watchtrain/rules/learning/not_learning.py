"""`not-learning`, as far as curves show it: a learning rate of zero, or a loss that never fell."""

import math
from collections.abc import Iterator

import numpy as np

from watchtrain.common import formatting
from watchtrain.model.history import Curve
from watchtrain.records.findings import Finding
from watchtrain.records.rows import Floats
from watchtrain.rules.learning.curves import FALL_ERRORS, REAL_FALL, Curves, has_fallen, select
from watchtrain.rules.learning.zero_rate import zero_rate
from watchtrain.rules.rule import Context
from watchtrain.rules.stats import block_medians, fall, median, scatter

# The limits are judgements, checked against the made-up curves in tests/rules/learning.
_MIN_VALUES = 20

# How long the loss must have been flat. It may sit still for a while before it takes off, so a live run
# gets longer than an ended one, and longer still unless its loss is that of guessing: fine-tuning is slow.
_FINAL_STEPS = 200
_LIVE_STEPS = 500
_LIVE_STEPS_AT_ANY_LEVEL = 2000
# A long run gets this share of its steps, up to a limit.
_WAIT_SHARE_OF_RUN = 0.2
_MAX_WAIT_STEPS = 5000
# The steps count from when the learning rate reached this share of its highest value.
_WARMED_UP_SHARE = 0.99

# The start of the curve is judged by so many values. It is hidden once each is the mean of too many.
_FIRST_VALUES = 5
_MAX_AVERAGED = 32
# The noise is measured over so many values.
_NOISE_VALUES = 256
# Without a sign of a fixed data set, a noisier loss may be a GAN's or a policy's. As shares of the level:
_MAX_NOISE = 0.085
_MAX_SUPERVISED_NOISE = 0.8
# A loss that was once lower by this share, in one of so many blocks, has moved: that is for `divergence`.
_EARLIER_DIP = 0.05
_DIP_BLOCKS = 10
# A flat loss has fallen by fewer standard errors than this, and noise could hide no more than this share.
_FLAT_ERRORS = 2
_MAX_HIDDEN_FALL = 0.06
# Its first values do not stand out either: by this many standard errors and this share of the level.
_HEAD_ERRORS = 4
_HEAD_FALL = 0.03
# It wanders if the means of its blocks vary more than independent values would, by the first ratio, or
# if its values vary more than neighbours do, by the second. That takes many values to tell.
_WANDER_BLOCKS = 40
_SLOW_WANDER_RATIO = 2
_QUICK_WANDER_RATIO = 1.25
_MIN_QUICK_WANDER_VALUES = 200
# Smaller swings than these multiples of a real fall are ignored. A data set's order makes some by itself.
_NEGLIGIBLE_SWING = 0.1
_NEGLIGIBLE_SUPERVISED_SWING = 2
# The validation loss is compared between the first and the last of so many blocks.
_VALIDATION_BLOCKS = 5
# A finding clears only beyond this multiple of its limits, so that it does not flicker.
_CLEARS_AT = 2

# Guessing among n classes gives a cross-entropy of log(n). These are the usual benchmarks' counts.
_USUAL_CLASS_COUNTS = (2, 10, 100, 1000)
# Random weights give logits that are not quite equal, so an untrained model's cross-entropy lies a little
# above that of guessing, and one batch's may lie just below. As multiples of the loss of guessing:
_MIN_UNTRAINED = 0.97
_MAX_UNTRAINED = 1.15
# A model that has only learnt to give every class the same score settles on that loss, within this share.
_GUESSING_TOLERANCE = 0.004
_GUESSING_FALL = 0.001  # of the level; any steady fall from the loss of guessing is learning
# A learning rate below this is named as the cause.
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
    evidence = [f"It began at {formatting.number(median(values[:_FIRST_VALUES]))}."]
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
    lowest = block_medians(values, len(values) // _DIP_BLOCKS).min()
    return bool(level - lowest > _EARLIER_DIP * level + _FLAT_ERRORS * scatter(values[-_NOISE_VALUES:]))


def _steps_a_row(loss: Curve) -> float:
    """How many logged values the oldest rows average."""
    oldest = float(np.ptp(loss.steps[:_FIRST_VALUES]))
    latest = float(np.ptp(loss.steps[-_FIRST_VALUES:]))
    return max(oldest / max(latest, 1), 1)


def _start_is_in_view(loss: Curve) -> bool:
    """A resumed run has its fall behind it, and averaging hides one that took only a few steps."""
    spacing = np.diff(loss.steps[:_FIRST_VALUES]).mean()
    return bool(loss.steps[0] <= 2 * spacing + 1) and _steps_a_row(loss) <= _MAX_AVERAGED


def _guessed_classes(curves: Curves, values: Floats, level: float) -> int | None:
    """The number of classes, if the loss began near that of guessing and is no better now."""
    first = float(values[0])
    drop, error = fall(values[len(values) // 4 :])  # after it has settled
    if drop > max(FALL_ERRORS * error, _GUESSING_FALL * level):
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
    ease = _CLEARS_AT if firing else 1
    allowed = ease * REAL_FALL * level
    drop, error = fall(loss.values)
    if drop > max(ease * _FLAT_ERRORS * error, allowed) or _began_higher(loss, level):
        return False
    certain = max(drop, 0) + _FLAT_ERRORS * error <= _MAX_HIDDEN_FALL * level
    negligible = allowed * (_NEGLIGIBLE_SUPERVISED_SWING if curves.supervised else _NEGLIGIBLE_SWING)
    return firing or (certain and not _wanders(loss.values, negligible))


def _began_higher(loss: Curve, level: float) -> bool:
    """A loss that converged within its first few values looks flat by thirds."""
    head = loss.values[:_NOISE_VALUES]
    counts = np.arange(1, len(head) + 1)
    excess = np.cumsum(head - level) / counts
    noise = _HEAD_ERRORS * scatter(head) / np.sqrt(counts)
    return bool((excess > np.maximum(noise, _HEAD_FALL * level / _steps_a_row(loss))).any())


def _has_had_time(context: Context, curves: Curves, loss: Curve, rates: list[Curve], guessing: bool) -> bool:
    if rates:
        rate = rates[0]
        warmed_up = rate.steps[(rate.values >= _WARMED_UP_SHARE * rate.values.max()).argmax()]
        loss = select(loss, slice(int(loss.steps.searchsorted(warmed_up)), None))
    if len(loss.values) < _MIN_VALUES:
        return False
    if curves.is_by_epoch(loss):
        return True
    least = _LIVE_STEPS if guessing else _LIVE_STEPS_AT_ANY_LEVEL
    live_steps = min(max((context.run.planned_steps or 0) * _WAIT_SHARE_OF_RUN, least), _MAX_WAIT_STEPS)
    return bool(loss.steps[-1] - loss.steps[0] + 1 >= (_FINAL_STEPS if context.final else live_steps))


def _wanders(values: Floats, negligible: float) -> bool:
    """Swings are a sign of life: the losses of a model that does not change are independent draws."""
    size = max(len(values) // _WANDER_BLOCKS, 2)
    means = values[len(values) % size :].reshape(-1, size).mean(1)
    between_neighbours = math.sqrt(float(np.square(np.diff(values)).mean()) / 2)
    slowly = float(means.std()) > max(_SLOW_WANDER_RATIO * between_neighbours / math.sqrt(size), negligible)
    quickly = float(values.std()) > max(_QUICK_WANDER_RATIO * between_neighbours, negligible)
    return slowly or (quickly and len(values) >= _MIN_QUICK_WANDER_VALUES)


def _validation_improves(curves: Curves) -> bool:
    """Validation sees the same samples each time, so it shows a fall that batch noise hides."""
    for name in curves.roles.validation:
        values = curves.validations(name).values
        if len(values) > 1:
            size = max(len(values) // _VALIDATION_BLOCKS, 1)
            first = median(values[:size])
            now = median(values[-size:])
            fell = first - now > max(REAL_FALL * abs(first), FALL_ERRORS * scatter(values) / math.sqrt(size))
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
