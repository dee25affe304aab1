"""Statistics that several rules share. They use medians where they can, so that a few spikes do no harm."""

import math

import numpy as np

from watchtrain.model.table import Table
from watchtrain.records.rows import Floats

# For normal noise, the median of the absolute values is this many standard deviations.
_MEDIAN_DEVIATION = 0.6745
# A second difference weighs three values by 1, -2 and 1, so it has six times their variance.
_BEND_VARIANCE = 6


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
    return median(np.abs(bends)) / (_MEDIAN_DEVIATION * math.sqrt(_BEND_VARIANCE)) if len(bends) else 0.0


def fall(values: Floats) -> tuple[float, float]:
    """How far the last third's mean lies below the first third's, and the standard error of that."""
    third = max(len(values) // 3, 1)
    first = values[:third]
    last = values[-third:]
    return float(first.mean() - last.mean()), math.sqrt((first.var() + last.var()) / third)


def used_cores(usage: Table) -> float:
    """The mean of a trainer and its workers together, over rows of `tables.PROCESSES`."""
    return (usage.mean("cpu_cores") or 0.0) + (usage.mean("worker_cpu_cores") or 0.0)
