"""Tells steady growth in memory from warm-up, spikes, sawtooth use and a curve that levels off.

A window is cut into blocks, and only each block's lowest reading counts, so that nothing which is
freed again makes a trend. Windows of several lengths catch both a burst and a step for each epoch.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from watchtrain.records.rows import Floats

# The limits are judgements, checked against the made-up memory curves in tests/rules/hardware.
# Each window is this many times as long as the one before, and is cut into so many blocks.
_MIN_WINDOW_SECONDS = 15.0
_WINDOW_FACTOR = 3.0
_BLOCKS = 5
_EDGES = np.linspace(-1, 0, _BLOCKS, endpoint=False)
# Allocators take and return less than this without anything having leaked.
_MIN_RISE_BYTES = 32 * 2**20
# A forecast reaches this many times as far ahead as the growth has been watched.
_REACH = 50.0
# Growth that is expected may be forecast this much further, so that its finding does not flicker.
_EXPECTED_REACH_FACTOR = 1.5
# No window can fill the room from a spread of readings that is this many times smaller than it.
_MAX_ROOM_TO_SPREAD = 3 * _REACH
# The rate between any two blocks must lie within these multiples of the median rate.
_MIN_RATE_RATIO = 0.3
_MAX_RATE_RATIO = 2.6
# Growth still goes on if the last block has risen at this share of the rate.
_MIN_LATEST_RATE_SHARE = 0.75
# Where growth is expected, noise must not pass for levelling off: the rate must fall to this.
_CLEAR_SLOWING = 0.8


class Growth(NamedTuple):
    bytes_per_second: float
    window_seconds: float
    seconds_to_full: float


def steady_growth(
    times: Floats, used: Floats, since: float, full_bytes: float, horizon_seconds: float, *, expected: bool
) -> Growth | None:
    """The growth after `since`, if it reaches `full_bytes` within the horizon.

    Earlier readings only tell how high the use has been before. Growth is `expected` once it has
    been reported, or a leak is known, and then needs less proof.
    """
    if not len(times) or times[-1] - since < _MIN_WINDOW_SECONDS:
        return None
    room = max(full_bytes - float(used[-1]), 0.0)
    spread = float(np.ptp(used[times.searchsorted(since) :]))
    if spread < max(_MIN_RISE_BYTES, room / _MAX_ROOM_TO_SPREAD):  # the usual case, and so made quick
        return None
    for window in _windows(float(times[-1]) - max(since, float(times[0]))):
        starts = times.searchsorted(times[-1] + window * _EDGES)
        floors = np.minimum.reduceat(used, starts).tolist()
        rise = floors[-1] - floors[0]
        if rise < _MIN_RISE_BYTES or len(set(starts.tolist())) < _BLOCKS:
            continue
        rates = (np.diff(floors) / np.diff(times[starts])).tolist()
        median = sum(sorted(rates)[1:-1]) / (len(rates) - 2)
        # The first block may hold the end of the warm-up.
        if not (min(rates) > _MIN_RATE_RATIO * median and max(rates[1:]) < _MAX_RATE_RATIO * median):
            continue
        block = window / _BLOCKS
        if _levels_off(rates, block, full_bytes - floors[-1], expected):
            return None
        rate = sum(rates[1:]) / (len(rates) - 1)
        latest_rise = rate * (times[-1] - times[starts[-1]])
        goes_on = expected or used[-1] - floors[-1] > latest_rise * _MIN_LATEST_RATE_SHARE
        earlier = slice(starts[0])
        is_sawtooth = _highest_floor(times[earlier], used[earlier], block) > floors[-1] - rise / 2
        if not goes_on or is_sawtooth:
            continue
        recent = slice(starts[-1], None)
        # Where the recent peaks would lie by now.
        top = float((used[recent] + rate * (times[-1] - times[recent])).max())
        seconds = max(room - (top - float(used[-1])), 0.0) / rate
        if seconds <= min(horizon_seconds, window * _REACH) * (_EXPECTED_REACH_FACTOR if expected else 1):
            return Growth(rate, window, seconds)
    return None


def _windows(span_seconds: float) -> Iterator[float]:
    """The longest first."""
    if span_seconds >= _MIN_WINDOW_SECONDS:
        yield span_seconds
        for power in range(int(math.log(span_seconds / _MIN_WINDOW_SECONDS, _WINDOW_FACTOR)), -1, -1):
            yield _MIN_WINDOW_SECONDS * _WINDOW_FACTOR**power


def _levels_off(rates: list[float], block_seconds: float, room_bytes: float, expected: bool) -> bool:
    """Whether, if it slows as it has, all the growth to come fits."""
    slowing: float = math.sqrt(rates[-1] / rates[-3])
    if slowing >= (_CLEAR_SLOWING if expected else 1.0):
        return False
    return rates[-1] * block_seconds * slowing / (1 - slowing) < room_bytes


def _highest_floor(times: Floats, used: Floats, block_seconds: float) -> float:
    """The highest level that was held for a whole block: a spike is too short to count."""
    if len(times) < 2:
        return -math.inf
    blocks = (times[-1] - times) // block_seconds
    starts = np.flatnonzero(blocks[1:] != blocks[:-1]) + 1
    return float(np.minimum.reduceat(used, starts).max()) if len(starts) else float(used.min())
