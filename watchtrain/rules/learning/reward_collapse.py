"""`reward-collapse`: an agent has lost most of the reward that it had learnt to earn, and stays down."""

import math
from collections.abc import Iterator

import numpy as np

from watchtrain.common import formatting
from watchtrain.records.findings import Finding
from watchtrain.records.rows import Floats
from watchtrain.rules.learning.curves import Curves
from watchtrain.rules.rule import Context
from watchtrain.rules.stats import scatter

# The limits are judgements, checked against the made-up curves in tests/rules/learning.

# A level is the mean of a block of values, since the median of a rare reward is zero. The curve is cut into
# about this many. Blocks stay small, since an agent that fails at once floods the curve with short episodes.
_BLOCKS = 12
_MAX_BLOCK_VALUES = 25
_MIN_VALUES = 12
# The agent has learnt if its best two blocks lie above its start by so many standard errors, and by this
# share of the reward's size.
_GAIN_ERRORS = 5
_MIN_GAIN = 0.2
# It has collapsed below the first share of that gain, and recovered above the second.
_COLLAPSED = 0.3
_RECOVERED = 0.6
# Rewards dip and come back all the time. A collapse lasts so many blocks and this share of the steps, and
# this many times as long as any dip before it.
_LASTING_BLOCKS = 3
_LASTING_SHARE = 0.1
_TIMES_EARLIER_DIP = 2


def reward_collapse(context: Context) -> Iterator[Finding]:
    curves = Curves(context.ranks)
    if not curves.roles.rewards:
        return
    name = curves.roles.rewards[0]
    all_steps, _, values = curves[name]
    if len(values) < _MIN_VALUES:
        return
    size = min(len(values) // _BLOCKS, _MAX_BLOCK_VALUES)
    blocks = values[len(values) % size :].reshape(-1, size)
    steps = all_steps[len(values) % size :: size]
    levels = blocks.mean(1)
    peak = int((levels[:-1] + levels[1:]).argmax())
    best = float(levels[peak : peak + 2].mean())
    start = float(levels[:2].mean())
    if best - start <= max(_GAIN_ERRORS * _error(blocks, peak), _MIN_GAIN * max(abs(best), abs(start))):
        return
    shares = (levels - start) / (best - start)
    is_down = shares < (_RECOVERED if context.is_firing("reward-collapse") else _COLLAPSED)
    onset = int(np.flatnonzero(~is_down)[-1]) + 1
    if onset == len(levels):
        return
    if context.is_firing("reward-collapse") or _has_lasted(steps, float(all_steps[-1]), shares, onset):
        now = float(levels[-_LASTING_BLOCKS:].mean())
        best_step = int(steps[peak + 1])
        yield Finding(
            "reward-collapse",
            "warning",
            f"{name} has fallen from {formatting.number(best)} to {formatting.number(now)} "
            f"since step {int(steps[onset])}",
            f"Resume from a checkpoint near step {best_step} with smaller updates: a lower learning rate, "
            "fewer epochs on each rollout, or a limit on the KL divergence. Check whether the policy's "
            "entropy fell to zero or the value loss blew up.",
            evidence=(f"It started at {formatting.number(start)}, and was best near step {best_step}.",),
            step=int(steps[onset]),
        )


def _error(blocks: Floats, peak: int) -> float:
    """The standard error of the gain, by the noise at the start and at the peak, or else throughout."""
    first = blocks[:2]
    best = blocks[peak : peak + 2]
    variance = max(float(first.var(ddof=1) + best.var(ddof=1)), 2 * scatter(blocks.ravel()) ** 2)
    return math.sqrt(variance / first.size)


def _has_lasted(steps: Floats, last_step: float, shares: Floats, onset: int) -> bool:
    ups = np.flatnonzero(shares[:onset] >= _COLLAPSED)
    dips = steps[ups[1:]] - steps[ups[:-1] + 1]
    needed = max(_LASTING_SHARE * (last_step - steps[0]), _TIMES_EARLIER_DIP * dips.max(initial=0.0))
    return len(shares) - onset >= _LASTING_BLOCKS and bool(last_step - steps[onset] >= needed)
