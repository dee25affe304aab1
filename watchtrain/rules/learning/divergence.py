"""`divergence`: the training loss has left its best level and is not coming back."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from watchtrain.common import formatting
from watchtrain.model.history import Curve
from watchtrain.records.findings import Finding
from watchtrain.records.rows import Floats
from watchtrain.rules.learning.curves import Curves, block_medians, median, scatter
from watchtrain.rules.rule import Context

_MIN_VALUES = 5
_MIN_STEPS = 40  # in fewer, the noise between small batches can look like a rise
_MAX_BLOCK = 16
# Spikes in long runs take longer to heal: the rise must last for a tenth of the run, within these steps.
_LASTING_STEPS = 60, 500
# A return to an earlier level may be a GAN's swing, which needs longer to turn.
_SWING_STEPS = 400
# Near zero, a loss swings by large factors that cost nothing. It must also lose this much of its progress.
_LOST_SHARE = 0.4
_NEARLY_ALL = 0.9
# How many times its starting level a loss that never fell must reach, as multiples of the threshold.
_UNEXPLAINED_FACTOR = 5.0
_NOISY_FACTOR = 500.0
# A generator's cross-entropy grows some tenfold as its discriminator gets ahead; this stays well above that.
_RIVAL_FACTOR = 25.0
# Where the loss has no natural scale, only a numerical blow-up counts.
_UNSCALED_FACTOR = 5e5
# A policy's loss against a reference model begins at zero, to float32's precision, and creeps up from there.
_ZERO_LOSS = 1e-6
_NEAR_ZERO_LOSS = 0.01
# Noise as a share of the level.
_SMOOTH = 0.05
_NOISY = 0.3


class _Levels(NamedTuple):
    """The loss as medians of blocks of values."""

    steps: Floats  # each block's first
    values: Floats
    size: int
    start: float
    best_index: int

    @property
    def best(self) -> float:
        return min(float(self.values[self.best_index]), self.start)


def divergence(context: Context) -> Iterator[Finding]:
    curves = Curves(context.ranks)
    loss = curves[curves.loss_name]
    if len(loss.values) <= _MIN_VALUES or _is_accumulated(loss):
        return
    levels = _levels(loss)
    now = median(loss.values[-max(levels.size, 3) :])
    if now - levels.best <= 0.1 * abs(levels.best):
        return
    limit = _limit(context, curves, loss, levels)
    if limit is None:
        return
    if context.is_firing("divergence"):
        # The limit rises with the noise, which divergence itself brings.
        plain = max(levels.start, levels.best * context.thresholds.divergence_ratio)
        diverged = now > (min(limit, plain if levels.best > 0 else limit) + levels.best) / 2
    else:
        diverged = now > limit and (
            _runs_away(loss, levels, limit) or _stays(context, curves, loss, levels, limit)
        )
    if diverged:
        yield _finding(curves, loss, levels, now)


def _levels(loss: Curve) -> _Levels:
    size = min(max(len(loss.values) // 10, 1), _MAX_BLOCK)
    values = block_medians(loss.values, size)
    start = median(loss.values[:size])
    # A rate that is far too high ruins the loss within the first block: then its very first value
    # lies well below all that follow, which noise does not do.
    first = float(loss.values[0])
    later = loss.values[size : 8 * size + 8]
    if 0 < first < later.min() / 2 and later.min() > median(later) / 10:
        start = first
    return _Levels(loss.steps[len(loss.values) % size :: size], values, size, start, int(values.argmin()))


def _limit(context: Context, curves: Curves, loss: Curve, levels: _Levels) -> float | None:
    """The level above which the loss counts as diverged."""
    ratio = context.thresholds.divergence_ratio
    start = levels.start
    best = levels.best
    early = np.abs(loss.values[: 4 * levels.size])
    scale = max(abs(start), abs(best)) if best > 0 else max(abs(best), float(early.mean()))
    if not scale:
        return None
    if _has_no_scale(curves, loss, levels):
        return scale * ratio * _UNSCALED_FACTOR
    has_rivals = curves.moving_target and not _all_have_risen(curves, ratio)
    if best < 0:
        return scale * ratio * (_RIVAL_FACTOR if has_rivals else _UNEXPLAINED_FACTOR)
    recent = loss.values[-200:]
    noise = scatter(recent) / (abs(median(recent)) or scale)
    if noise > _NOISY and not curves.supervised:
        return scale * ratio * _NOISY_FACTOR  # a value function's loss grows with the returns
    if has_rivals:
        return scale * ratio * _RIVAL_FACTOR
    trusted = curves.supervised or noise < _SMOOTH
    if start - best < max(
        (0.2 if trusted else 0.6) * start, 3 * scatter(levels.values[: levels.best_index + 8])
    ):
        return scale * ratio * (1 if trusted else _UNEXPLAINED_FACTOR)
    all_lost = max(best + _NEARLY_ALL * (start - best), best * ratio ** (0.5 if trusted else 1))
    if _rate_rose(curves, levels):
        return all_lost
    return min(max(best * ratio, best + _LOST_SHARE * (start - best)), all_lost)


def _has_no_scale(curves: Curves, loss: Curve, levels: _Levels) -> bool:
    """Whether the loss's first values say nothing about the level that it should keep."""
    if curves.has_rival_optimizers or (abs(loss.values[0]) < _ZERO_LOSS and levels.start < _NEAR_ZERO_LOSS):
        return True
    return curves.moving_target and not curves.has_total and curves.has_negative_loss


def _all_have_risen(curves: Curves, ratio: float) -> bool:
    """Rivals gain at each other's cost. Losses that all rise together have a common cause."""
    losses = [curves[name] for name in curves.roles.training]
    judged = [_levels(loss) for loss in losses if len(loss.values) > _MIN_VALUES]
    return all(levels.values[-1] > ratio * levels.best > 0 for levels in judged)


def _rate_rose(curves: Curves, levels: _Levels) -> bool:
    """A cyclic schedule or a warm restart gives up some progress on purpose."""
    rate = curves[curves.roles.rates[0]] if curves.roles.rates else None
    if rate is None or not len(rate.values):
        return False
    since = rate.values[min(rate.steps.searchsorted(levels.steps[levels.best_index]), len(rate.values) - 1) :]
    return bool(since[-1] > 2 * since.min())


def _runs_away(loss: Curve, levels: _Levels, limit: float) -> bool:
    """Far out and still multiplying, which no spike does for long."""
    if len(loss.values) < 12:
        return False
    first, second, third = block_medians(loss.values[-12:], 4)
    return bool(third > 2 * second > 4 * first and first > limit and third > 1000 * abs(levels.start))


def _lasting_steps(context: Context, curves: Curves, loss: Curve, levels: _Levels) -> float:
    span = float(loss.steps[-1] - loss.steps[0])
    least, most = _LASTING_STEPS
    uncharted = levels.values[-1] > 1.25 * levels.values[: levels.best_index + 1].max(initial=levels.start)
    if curves.is_by_epoch(loss):
        least = 0
    elif not uncharted and not curves.supervised:
        least = _SWING_STEPS
    wanted = max(span / (20 if uncharted else 10), min(least, span / 6) if context.final else least)
    return min(wanted, most)


def _is_accumulated(loss: Curve) -> bool:
    """A running sum, or an average that starts at zero, begins 1, 2, 3, 4 times its first value."""
    first = loss.values[:5] if loss.values[0] else loss.values[1:6]
    expected = first[0] * np.arange(1, 6)
    return bool((np.abs(first - expected) < 0.2 * expected).all())


def _stays(context: Context, curves: Curves, loss: Curve, levels: _Levels, limit: float) -> bool:
    if loss.steps[-1] - loss.steps[0] < _MIN_STEPS and not curves.is_by_epoch(loss):
        return False
    since = loss.steps[-1] - _lasting_steps(context, curves, loss, levels)
    count = max(len(loss.steps) - int(loss.steps.searchsorted(since)), _MIN_VALUES)
    quarters = block_medians(loss.values[-count:], max(count // 4, 1))
    above = levels.values > limit
    if (
        count >= len(loss.values)
        or quarters.min() <= limit
        or not above[-max(count // levels.size, 1) :].all()
    ):
        return False
    # Tasks or sorted data that take turns: the loss has been this high for about this long, and came back.
    edges = np.flatnonzero(np.diff(above))
    rises = edges[1:] if above[0] else edges
    if len(rises) > 1:
        earlier = levels.steps[rises[1::2] + 1] - levels.steps[rises[:-1:2] + 1]
        if loss.steps[-1] - levels.steps[rises[-1] + 1] < 2 * earlier.max():
            return False
    excess = quarters - levels.best
    chance = scatter(loss.values[-count:]) / (count / 4) ** 0.5
    healing = excess[-1] < 0.9 * excess[0] - chance and (excess[-2:].max() < excess[:2].min())
    return not healing or quarters[-1] > 1000 * abs(levels.start)


def _finding(curves: Curves, loss: Curve, levels: _Levels, now: float) -> Finding:
    # The onset is the first value after the last level that was still near the best.
    near = levels.best + min(
        0.1 * (now - levels.best), 0.5 * abs(levels.best) + 0.1 * (levels.start - levels.best)
    )
    calm = np.flatnonzero(levels.values <= near)
    first = int(loss.steps.searchsorted(levels.steps[calm[-1]])) if len(calm) else 0
    low = np.flatnonzero(loss.values[first : first + 2 * levels.size] <= near)
    onset = int(loss.steps[min(first + (low[-1] + 1 if len(low) else 0), len(loss.steps) - 1)])
    evidence = [f"It started at {formatting.number(levels.start)}."]
    for name in curves.roles.rates[:1]:
        rate = curves[name]
        if len(rate.values):
            then = float(np.interp(onset, rate.steps, rate.values))
            evidence.append(f"At step {onset}, {name} was {formatting.number(then)}.")
    advice = "Lower the learning rate, warm up for longer or clip gradients"
    if levels.best < levels.start and len(calm):
        advice += f", and resume from a checkpoint before step {onset}"
    return Finding(
        "divergence",
        "critical" if now > 10 * abs(levels.start) else "warning",
        f"{curves.loss_name} has risen from {formatting.number(levels.best)} to {formatting.number(now)} "
        f"since step {onset}, and is not coming back",
        f"{advice}. Check that gradients are zeroed at each step.",
        evidence=tuple(evidence),
        step=onset,
    )
