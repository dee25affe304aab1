"""`divergence`: the training loss has left its best level and is not coming back.

The loss is smoothed into levels, and `_limit` says how high it may go, given what kind of training this is.
Above that it has diverged if it runs away, or if it stays there for longer than a spike would.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from watchtrain.common import formatting
from watchtrain.model.history import Curve
from watchtrain.records.findings import Finding
from watchtrain.records.rows import Floats
from watchtrain.rules.learning.curves import FALL_ERRORS, Curves, has_fallen
from watchtrain.rules.rule import Context
from watchtrain.rules.stats import block_medians, median, scatter

# The limits are judgements, checked against the made-up curves in tests/rules/learning.
_MIN_VALUES = 5
# In fewer steps, the noise between small batches can look like a rise.
_MIN_STEPS = 40
# A level is the median of a block: one of so many parts of the curve, up to a size that hides no rise.
_BLOCKS = 10
_MAX_BLOCK_VALUES = 16
_MIN_LATEST_VALUES = 3
# A loss within this share of its best level is not looked at further.
_MIN_RISE = 0.1
# A running sum's first values are multiples of its very first, within this share.
_ACCUMULATED_TOLERANCE = 0.2
# The start of the curve is so many blocks. The noise at its end is measured over so many values.
_EARLY_BLOCKS = 8
_NOISE_VALUES = 200
# A loss was ruined at once if all its early values lie above this multiple of the first, and none of them
# dips to this share of their median, as those of a very noisy loss would.
_RUINED_RATIO = 2
_NOISY_DIP = 0.1

# How high the loss may go. Noise is a share of the level.
_SMOOTH = 0.05
_NOISY = 0.3
# A loss has fallen if it lost this share of its start. One that may be a GAN's or a policy's must lose more.
_MIN_FALL = 0.2
_MIN_DOUBTFUL_FALL = 0.6
# Near zero, a loss swings by large factors that cost nothing. It must also lose this much of its progress.
_LOST_SHARE = 0.4
# Losing nearly all progress is always enough. It is needed where the learning rate has risen by this ratio.
_NEARLY_ALL = 0.9
_RATE_RISE_RATIO = 2
# Where its progress is no guide, it may reach its starting level times the threshold times one of these.
_UNEXPLAINED_FACTOR = 5.0
# A generator's cross-entropy grows some tenfold as its discriminator gets ahead; this stays well above that.
_RIVAL_FACTOR = 25.0
# A value function's loss is noisy, and grows with the returns.
_NOISY_FACTOR = 500.0
# Where the loss has no natural scale, only a numerical blow-up counts.
_UNSCALED_FACTOR = 5e5
# A policy's loss against a reference model begins at zero, to float32's precision, and creeps up from there.
_ZERO_LOSS = 1e-6
_NEAR_ZERO_LOSS = 0.01
# A loss creeps if it has risen from its first values on, and no level is this many times the one before.
_CREEP_VALUES = 200
_MAX_CREEP_RATIO = 1.25

# How long it must stay there. Spikes in long runs take longer to heal, so this is a share of the run,
# within the next two. A level that the run has never seen, by the ratio below, gets the smaller share.
_LASTING_SHARE = 0.1
_LASTING_SHARE_IF_NEW = 0.05
_MIN_LASTING_STEPS = 60
_MAX_LASTING_STEPS = 500
_NEW_LEVEL_RATIO = 1.25
# An ended run can wait no longer, so no more than this share of it is asked for.
_MAX_LASTING_SHARE_IF_ENDED = 1 / 6
# A return to an earlier level may be a GAN's swing, which needs longer to turn.
_SWING_STEPS = 400
# Where tasks or sorted data take turns, it must stay this many times as long as it has before.
_TIMES_EARLIER_SPELL = 2
# It is healing if its excess over the best level has shrunk to this share in that time.
_HEALING_SHARE = 0.9
# It runs away if it is this many times its start, and has doubled twice over three blocks of so many values.
_RUNAWAY_RATIO = 1000
_RUNAWAY_BLOCK_VALUES = 4

# At this many times its start, the weights are worse than new ones by far, and the finding is critical.
_CRITICAL_RATIO = 10
# Before the onset, the loss lay above its best level by no more than this share of the rise, nor by more
# than the second share of that level plus the first share of its progress.
_ONSET_SHARE = 0.1
_ONSET_SHARE_OF_BEST = 0.5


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
    now = median(loss.values[-max(levels.size, _MIN_LATEST_VALUES) :])
    if now - levels.best <= _MIN_RISE * abs(levels.best):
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
    size = min(max(len(loss.values) // _BLOCKS, 1), _MAX_BLOCK_VALUES)
    values = block_medians(loss.values, size)
    start = median(loss.values[:size])
    # A rate that is far too high ruins the loss within the first block: then its very first value
    # lies well below all that follow, which noise does not do.
    first = float(loss.values[0])
    later = loss.values[size : _EARLY_BLOCKS * (size + 1)]
    if 0 < first < later.min() / _RUINED_RATIO and later.min() > median(later) * _NOISY_DIP:
        start = first
    return _Levels(loss.steps[len(loss.values) % size :: size], values, size, start, int(values.argmin()))


def _limit(context: Context, curves: Curves, loss: Curve, levels: _Levels) -> float | None:
    """The level above which the loss counts as diverged."""
    ratio = context.thresholds.divergence_ratio
    start = levels.start
    best = levels.best
    early = np.abs(loss.values[: _EARLY_BLOCKS // 2 * levels.size])
    scale = max(abs(start), abs(best)) if best > 0 else max(abs(best), float(early.mean()))
    if not scale:
        return None
    if _has_no_scale(curves, loss, levels):
        return scale * ratio * _UNSCALED_FACTOR
    has_rivals = curves.moving_target and not _all_have_risen(curves, ratio)
    if best < 0:
        return scale * ratio * (_RIVAL_FACTOR if has_rivals else _UNEXPLAINED_FACTOR)
    recent = loss.values[-_NOISE_VALUES:]
    noise = scatter(recent) / (abs(median(recent)) or scale)
    if noise > _NOISY and not curves.supervised:
        return scale * ratio * _NOISY_FACTOR
    if has_rivals or (not curves.supervised and _creeps(loss, levels)):
        return scale * ratio * _RIVAL_FACTOR
    trusted = curves.supervised or noise < _SMOOTH
    min_fall = (_MIN_FALL if trusted else _MIN_DOUBTFUL_FALL) * start
    by_chance = FALL_ERRORS * scatter(levels.values[: levels.best_index + _EARLY_BLOCKS])
    if start - best < max(min_fall, by_chance):
        return scale * ratio * (1 if trusted else _UNEXPLAINED_FACTOR)
    all_lost = max(best + _NEARLY_ALL * (start - best), best * (math.sqrt(ratio) if trusted else ratio))
    if _rate_rose(curves, levels):
        return all_lost
    return min(max(best * ratio, best + _LOST_SHARE * (start - best)), all_lost)


def _creeps(loss: Curve, levels: _Levels) -> bool:
    """Whether it has risen slowly all along, as in reinforcement learning, where the returns grow.

    Training that goes wrong first falls or stays level, or else is ruined within a few steps.
    """
    is_gradual = (np.append(levels.start, levels.values[:-1]) * _MAX_CREEP_RATIO >= levels.values).all()
    first = loss.values[: min(len(loss.values) // 3, _CREEP_VALUES)]
    return bool(is_gradual) and has_fallen(-first)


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
    return bool(since[-1] > _RATE_RISE_RATIO * since.min())


def _runs_away(loss: Curve, levels: _Levels, limit: float) -> bool:
    """Far out and still multiplying, which no spike does for long."""
    count = 3 * _RUNAWAY_BLOCK_VALUES
    if len(loss.values) < count:
        return False
    first, second, third = block_medians(loss.values[-count:], _RUNAWAY_BLOCK_VALUES)
    return bool(
        third > 2 * second > 4 * first and first > limit and third > _RUNAWAY_RATIO * abs(levels.start)
    )


def _lasting_steps(context: Context, curves: Curves, loss: Curve, levels: _Levels) -> float:
    span = float(loss.steps[-1] - loss.steps[0])
    seen_before = levels.values[: levels.best_index + 1].max(initial=levels.start)
    is_new = levels.values[-1] > _NEW_LEVEL_RATIO * seen_before
    least: float = _MIN_LASTING_STEPS
    if curves.is_by_epoch(loss):
        least = 0
    elif not is_new and not curves.supervised:
        least = _SWING_STEPS
    if context.final:
        least = min(least, span * _MAX_LASTING_SHARE_IF_ENDED)
    wanted = max(span * (_LASTING_SHARE_IF_NEW if is_new else _LASTING_SHARE), least)
    return min(wanted, _MAX_LASTING_STEPS)


def _is_accumulated(loss: Curve) -> bool:
    """A running sum, or an average that starts at zero, begins 1, 2, 3, 4 times its first value."""
    first = (loss.values if loss.values[0] else loss.values[1:])[:_MIN_VALUES]
    expected = first[0] * np.arange(1, _MIN_VALUES + 1)
    return bool((np.abs(first - expected) < _ACCUMULATED_TOLERANCE * expected).all())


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
        if loss.steps[-1] - levels.steps[rises[-1] + 1] < _TIMES_EARLIER_SPELL * earlier.max():
            return False
    excess = quarters - levels.best
    chance = scatter(loss.values[-count:]) / math.sqrt(count / 4)
    healing = excess[-1] < _HEALING_SHARE * excess[0] - chance and (excess[-2:].max() < excess[:2].min())
    return not healing or quarters[-1] > _RUNAWAY_RATIO * abs(levels.start)


def _finding(curves: Curves, loss: Curve, levels: _Levels, now: float) -> Finding:
    # The onset is the first value after the last level that was still near the best.
    near = levels.best + min(
        _ONSET_SHARE * (now - levels.best),
        _ONSET_SHARE_OF_BEST * abs(levels.best) + _ONSET_SHARE * (levels.start - levels.best),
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
        "critical" if now > _CRITICAL_RATIO * abs(levels.start) else "warning",
        f"{curves.loss_name} has risen from {formatting.number(levels.best)} to {formatting.number(now)} "
        f"since step {onset}, and is not coming back",
        f"{advice}. Check that gradients are zeroed at each step.",
        evidence=tuple(evidence),
        step=onset,
    )
