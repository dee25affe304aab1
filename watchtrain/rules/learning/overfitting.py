"""`overfitting`: the validation loss has left its best level while the training loss went on falling."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from watchtrain.common import formatting, metric_names
from watchtrain.model.history import Curve
from watchtrain.records.findings import Finding
from watchtrain.records.rows import Floats
from watchtrain.rules.learning.curves import Curves
from watchtrain.rules.rule import Context
from watchtrain.rules.stats import block_medians, median, scatter

# The limits are judgements, checked against the made-up curves in tests/rules/learning.
# The recent passes are the last of so many parts of the curve, and at least a few.
_RECENT_PARTS = 5
_MIN_RECENT_PASSES = 3
# The passes that must come before those: a live run needs more, as it may yet recover.
_EARLIER_PASSES = 2
_EARLIER_PASSES_IF_LIVE = 4
MIN_PASSES = _MIN_RECENT_PASSES + _EARLIER_PASSES
# The best level is the lowest median of about so many blocks of passes.
_BLOCKS = 12
# Near zero, a large ratio is a small loss: the rise must also undo this share of the fall before it.
_LOST_SHARE = 0.03
# The rise must exceed the noise by so many deviations, and by more where few passes show the noise:
# twice as many with `_FEW_PASSES`.
_NOISE_DEVIATIONS = 4.0
_FEW_PASSES = 4
_MIN_NOISE_PASSES = 6
# Neighbouring passes are alike, so a block's median averages out the noise of only so many of them.
_MAX_INDEPENDENT_PASSES = 4
_MAX_INDEPENDENT_WANDERS = 2
# A short curve's bend passes for noise. But noise seldom rises over so many passes, so then it is discounted.
_RISING_PASSES = 5
_RISING_DISCOUNT = 3
# A curve that has healed from this share of the present rise before goes in cycles.
_HEALED_SHARE = 0.6
# The training loss must have fallen meanwhile by this share, and by so many standard errors. Its levels
# then and now are each a mean over one of so many parts of the time between.
_TRAINING_FALL = 0.05
_TRAINING_FALL_ERRORS = 2
_TRAINING_PARTS = 8
_MIN_TRAINING_VALUES = 3
# A score still improves if it has reached this multiple of its best until then.
_MIN_SCORE_RATIO = 1.01
# A finding clears only below this multiple of its limits, so that it does not flicker.
_CLEARS_AT = 0.5


class _Rise(NamedTuple):
    name: str
    best_step: int
    best: float
    now: float


def overfitting(context: Context) -> Iterator[Finding]:
    curves = Curves(context.ranks)
    if curves.moving_target or not curves.roles.validation:
        return
    # The total speaks for its parts. Without one, at least half of the validation sets must agree.
    sets = [
        name for name in curves.roles.validation[:1] if metric_names.is_whole_loss(name)
    ] or curves.roles.validation
    ease = _CLEARS_AT if context.is_firing("overfitting") else 1.0
    share = context.thresholds.overfitting_rise
    rises = [
        rise for name in sets if (rise := _rise(name, curves.validations(name), share, ease, context.final))
    ]
    if 2 * len(rises) < len(sets):
        return
    rise = sorted(rises, key=lambda rise: rise.best_step)[len(rises) // 2]
    if not (training := _training_fall(curves[curves.loss_name], rise.best_step, ease)):
        return
    evidence = [
        f"{curves.loss_name} fell from {formatting.number(training[0])} "
        f"to {formatting.number(training[1])} meanwhile.",
        *(f"{other.name} {_course(other)}." for other in rises if other is not rise),
    ]
    advice = (
        f"Keep the checkpoint nearest to step {rise.best_step} and stop early, "
        "or add data, augmentation, dropout or weight decay."
    )
    if score := _improving_score(curves, rise.best_step):
        advice = (
            f"{score} still improves, so the model is only growing overconfident: choose checkpoints by it."
        )
    yield Finding(
        "overfitting",
        "info" if score else "warning",
        f"{rise.name} {_course(rise)}, while the training loss still falls",
        advice,
        evidence=tuple(evidence),
        step=rise.best_step,
    )


def _course(rise: _Rise) -> str:
    best = formatting.number(rise.best)
    now = formatting.number(rise.now)
    return f"was best at step {rise.best_step} ({best}) and has risen to {now}"


def _rise(name: str, curve: Curve, share: float, ease: float, ended: bool) -> _Rise | None:
    # A pass before the first step measures the initial weights.
    first = int(curve.steps.searchsorted(0, "right"))
    steps = curve.steps[first:]
    values = curve.values[first:]
    recent = max(len(values) // _RECENT_PARTS, _MIN_RECENT_PASSES)
    if len(values) < recent + (_EARLIER_PASSES if ended else _EARLIER_PASSES_IF_LIVE):
        return None
    size = max(len(values) // _BLOCKS, 1)
    levels = block_medians(values, size)
    best = float(levels.min())
    # Three quarters of the recent passes are at least this high.
    floor = float(np.sort(values[-recent:])[recent // 4])
    rise = min(floor, median(values[-max(size, _MIN_RECENT_PASSES) :])) - best
    if rise <= ease * max(share * abs(best), _LOST_SHARE * (levels[0] - best)):
        return None
    if rise <= ease * _rise_by_chance(values, levels, size):
        return None
    if ease == 1 and _came_back_before(levels, best + rise):
        return None
    lowest = int(values.argmin())
    return _Rise(name, int(steps[lowest]), float(values[lowest]), median(values[-_MIN_RECENT_PASSES:]))


def _rise_by_chance(values: Floats, levels: Floats, size: int) -> float:
    """From noise between neighbours, or from the weights' slower wandering, after the first fall."""
    before_best = (int(levels.argmin()) - 1) * size
    settled = values[max(min(before_best, len(values) - _MIN_NOISE_PASSES), 0) :]
    lag = min(size, (len(settled) - 1) // 4) or 1
    noise = max(
        scatter(settled) / math.sqrt(min(size, _MAX_INDEPENDENT_PASSES)),
        scatter(settled, lag) / math.sqrt(min(size, _MAX_INDEPENDENT_WANDERS)),
    )
    if len(values) >= _RISING_PASSES and (np.diff(values[-_RISING_PASSES:]) > 0).all():
        noise /= _RISING_DISCOUNT
    return _NOISE_DEVIATIONS * noise * (1 + _FEW_PASSES / len(settled))


def _came_back_before(levels: Floats, now: float) -> bool:
    """Whether the curve has already healed from a rise of most of this size, as it does in cycles."""
    rises = levels - np.minimum.accumulate(levels)
    healed = levels - np.minimum.accumulate(levels[::-1])[::-1]
    return bool(np.minimum(rises, healed).max() > _HEALED_SHARE * (now - levels.min()))


def _training_fall(loss: Curve, best_step: int, ease: float) -> tuple[float, float] | None:
    """The training loss at the best step and now, if it has clearly fallen."""
    if len(loss.values) < _MIN_TRAINING_VALUES:
        return None
    at = min(int(loss.steps.searchsorted(best_step)), len(loss.steps) - 1)
    width = max((len(loss.steps) - at) // _TRAINING_PARTS, 1)
    reach = min(width, at // 4)  # not back into the first steep fall
    then = loss.values[at - reach : at + reach + 1]
    now = loss.values[-width:]
    error = math.sqrt(then.var() / len(then) + now.var() / len(now))
    drop = float(then.mean() - now.mean())
    if drop <= ease * max(_TRAINING_FALL * abs(float(then.mean())), _TRAINING_FALL_ERRORS * error):
        return None
    return float(then.mean()), float(now.mean())


def _improving_score(curves: Curves, best_step: int) -> str | None:
    """The name of an accuracy that has gone on rising, if all have."""
    for name in curves.roles.scores:
        steps, _, values = curves[name]
        at = int(steps.searchsorted(best_step, "right"))
        if not 0 < at <= len(values) - _MIN_RECENT_PASSES:
            return None
        if median(values[-_MIN_RECENT_PASSES:]) <= _MIN_SCORE_RATIO * values[:at].max():
            return None
    return next(iter(curves.roles.scores), None)
