"""`not-learning`, because the learning rate is zero and stays there."""

import math

import numpy as np

from watchtrain.common import formatting
from watchtrain.model.history import Curve
from watchtrain.records.findings import Finding
from watchtrain.records.observations import OptimizerBuilt
from watchtrain.records.rows import Floats
from watchtrain.rules.learning.curves import Curves, has_fallen, select
from watchtrain.rules.rule import Context

# The limits are judgements, checked against the made-up curves in tests/rules/learning.
# A decaying rate takes long to underflow, but an update this small no longer changes a float32 weight.
_ZERO_RATE = 1e-12
# A schedule may end at zero a little before the run does, so the rate must stay there for all of these.
_MIN_ZERO_VALUES = 3
_MIN_STEPS = 100
_MIN_SHARE_OF_RUN = 0.1
# A schedule that is stepped once an epoch may rest at zero for its first epoch or its last.
_EPOCHS_AT_ZERO = 1.2
_ASSUMED_WARM_UP_STEPS = 500  # where the length of an epoch is unknown
# How long a schedule holds a value is the longest of its latest few, since averaging old rows puts a
# short mixed value between two real ones.
_HELD_VALUES = 3
# Rates that differ by less than this share are one value that was averaged, or stored as a float32.
_AVERAGING_ERROR = 1e-9
_FLOAT32_ERROR = 1e-4
# A rounded rate rests on its lowest value for a while, where a linear decay passes it at once.
_MIN_ROUNDED_REPEATS = 3


def zero_rate(context: Context, curves: Curves, loss: Curve, rates: list[Curve]) -> Finding | None:
    if not rates or any(rate.values[-1] > _ZERO_RATE for rate in rates):
        return None
    rate = rates[0]
    moving = [one.steps[one.values > _ZERO_RATE] for one in rates]
    last_moving = max((steps[-1] for steps in moving if len(steps)), default=-math.inf)
    before = select(rate, rate.steps <= last_moving)
    zeros = rate.steps[rate.steps > last_moving]
    if len(zeros) < _MIN_ZERO_VALUES:
        return None
    lasted = zeros[-1] - zeros[0] + 1
    if lasted < max(_steps_needed(context, curves, loss, before), _MIN_SHARE_OF_RUN * zeros[-1]):
        return None
    if _is_rounded(rate.values) or has_fallen(loss.values[loss.steps.searchsorted(zeros[0]) :]):
        return None
    step = int(zeros[0])
    if last_moving == -math.inf:
        message = f"The learning rate has been zero for all {formatting.counted(lasted, 'step')}"
        advice = "Check the optimizer's lr, and call scheduler.step(): a warm-up stays at zero without it."
    else:
        message = f"The learning rate has been zero since step {step}, so the weights no longer change"
        advice = (
            "The schedule ran out early: give it the real number of updates, "
            "and check whether it should be stepped for each batch or for each epoch."
        )
    evidence = (f"A rate of {_ZERO_RATE:g} or less counts as zero.",) if rate.values[-1] else ()
    built = context.ranks[0].fact(OptimizerBuilt)
    where = built.where if built else None
    return Finding("not-learning", "warning", message, advice, where, evidence, step=step)


def _steps_needed(context: Context, curves: Curves, loss: Curve, before: Curve) -> float:
    """For how long a healthy schedule may stay at zero. `before` is the rate until it got there."""
    if curves.is_by_epoch(loss):
        return 0.0
    epoch = curves.epoch_steps
    if len(before.values):
        held = _steps_between_changes(before)
        return max(_EPOCHS_AT_ZERO * (min(held, epoch) if held and epoch else held or epoch), _MIN_STEPS)
    if context.final:
        return _MIN_STEPS
    return _EPOCHS_AT_ZERO * epoch + _MIN_STEPS if epoch else _ASSUMED_WARM_UP_STEPS


def _steps_between_changes(rate: Curve) -> float:
    """For how long the schedule has lately held each value; 0 if it has had only one."""
    changes = np.flatnonzero(~np.isclose(rate.values[1:], rate.values[:-1], rtol=_AVERAGING_ERROR, atol=0))
    if not len(changes):
        return 0.0
    ends = np.concatenate([rate.steps[:1], rate.steps[changes], rate.steps[-1:]])
    return float(np.diff(ends)[-_HELD_VALUES:].max())


def _is_rounded(rates: Floats) -> bool:
    """A rate that was logged with few decimals reaches zero by a staircase: 3, 2, 1, 0."""
    levels, counts = np.unique(rates[rates > 0], return_counts=True)
    if len(levels) < 2 or levels[0] <= _ZERO_RATE:
        return False
    return counts[0] >= _MIN_ROUNDED_REPEATS and math.isclose(
        levels[1], 2 * levels[0], rel_tol=_FLOAT32_ERROR
    )
