"""From values to rows and columns, with ticks at round numbers."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from watchtrain.charts.units import NUMBER, Unit
from watchtrain.records.rows import Floats

DOTS_ACROSS = 2
DOTS_DOWN = 4

_ROUND = (1, 2, 2.5, 4, 5)
_ROUND_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)
_DAY_SECONDS = 86400
_SMALLEST = 1e-290
_X_TICK_COLUMNS = 8


class Scale(NamedTuple):
    """`low` lies in the bottom row and `high` in the top row. On a log scale they are exponents."""

    low: float
    high: float
    rows: int
    log: bool
    ticks: tuple[tuple[int, str], ...]  # rows from the bottom, and their labels

    def dots(self, values: Floats) -> Floats:
        """Heights in dots from the bottom. What lies far outside is brought nearer."""
        with np.errstate(over="ignore"):
            placed = np.log10(np.maximum(values, _SMALLEST)) if self.log else values
            shares = ((placed - self.low) / (self.high - self.low)).clip(-1e3, 1e3)
        return np.asarray(shares * max(self.rows - 1, 0.5) * DOTS_DOWN + 1)

    def suits(self, low: float, high: float) -> bool:
        """Whether the values fit and fill enough. A scale that holds still is calmer than the best one."""
        bottom, top = self.dots(np.array([low, high]))
        return bool(
            bottom > -0.5 and 0.55 * self.rows * DOTS_DOWN < top - bottom and top < self.rows * 4 - 0.5
        )


def round_sizes(least: float, mantissas: tuple[float, ...] = _ROUND) -> Iterator[float]:
    """Round numbers from `least` upward."""
    for exponent in range(math.floor(math.log10(least)), 308):
        yield from (size for m in mantissas if (size := m * 10.0**exponent) >= least * (1 - 1e-9))


def linear_scale(low: float, high: float, rows: int, unit: Unit) -> Scale:
    """The tightest scale on which round ticks lie a whole number of rows apart."""
    magnitude = max(abs(low), abs(high))
    if high - low <= max(magnitude * 1e-9, _SMALLEST):
        margin = magnitude / 10 if magnitude > _SMALLEST else 1.0
        low = low - margin * (low != 0)
        high = high + margin
    size, suffix = _multiple(unit, max(abs(low), abs(high)))
    low = low / size
    high = high / size
    gaps = max(rows - 1, 1)
    choices = []
    for apart in range(min(max(gaps // 6, 2), gaps), min(4 + gaps // 8, gaps) + 1):
        for tick in round_sizes((high - low) / (gaps + 0.5) * apart):
            first = math.floor(low / (tick / apart) + 0.25)
            if (first + gaps + 0.5) * tick / apart >= high:
                missing = max((3 if rows >= 8 else 2) - len(range(-first % apart, rows, apart)), 0)
                odd = f"{tick:.1e}"[:3] in ("2.5", "4.0")
                choices.append((missing, float(f"{tick / apart:.12g}"), odd, -apart, first, tick))
                break
    _, row_size, _, minus_apart, first, tick = min(choices)
    ticked = [row for row in range(rows) if (first + row) % minus_apart == 0]
    labels = _labels([(first + row) // -minus_apart * tick for row in ticked], tick, suffix)
    ticks = tuple(zip(ticked, labels, strict=True))
    return Scale(first * row_size * size, (first + gaps) * row_size * size, rows, False, ticks)


def log_scale(low: float, high: float, rows: int, unit: Unit) -> Scale:
    """Both bounds are above zero."""
    bottom = math.log10(max(low, _SMALLEST))
    top = math.log10(max(high, _SMALLEST))
    margin = (top - bottom) / 50 if top - bottom > 1e-9 else 0.5
    scale = Scale(bottom - margin, top + margin, rows, True, ())
    decades = range(math.floor(scale.low), math.ceil(scale.high) + 1)
    room = max(rows // 2, 2)
    if top - bottom < 0.7:
        tick = next(round_sizes((10**scale.high - 10**scale.low) / room, (1, 2, 5)))
        values = [tick * (math.ceil(10**scale.low / tick) + index) for index in range(room + 1)]
    elif 3 * (top - bottom) <= room:
        values = [mantissa * 10.0**decade for decade in decades for mantissa in (1, 2, 5)]
    else:
        values = [10.0**decade for decade in decades if decade % math.ceil((top - bottom) / room) == 0]
    placed = np.rint((scale.dots(np.array(values)) - 1) / DOTS_DOWN).astype(int).tolist()
    ticks = {
        row: _log_label(value, unit) for row, value in zip(placed, values, strict=True) if 0 <= row < rows
    }
    return scale._replace(ticks=tuple(ticks.items()))


def step_ticks(start: float, end: float, columns: int) -> list[tuple[float, str]]:
    spacing = max(_X_TICK_COLUMNS, len(f"{end:,.0f}") + 4 if end - start < end / 20 else 0)
    tick = next(round_sizes(max((end - start) * spacing / columns, 1), (1, 2, 5)))
    labels = []
    for value in _multiples_within(tick, start, end):
        size, suffix = NUMBER.multiple(min(value, tick * 10))
        labels.append((value, f"{value / size:,.12g}{suffix}"))
    return labels


def time_ticks(start: float, end: float, columns: int) -> list[tuple[float, str]]:
    least = max((end - start) * _X_TICK_COLUMNS / columns, 1e-3)
    if least < 1:
        tick = next(round_sizes(least * 1.5, (1, 2, 5)))
    elif least <= _ROUND_SECONDS[-1]:
        tick = next(size for size in _ROUND_SECONDS if size >= least)
    else:
        tick = next(round_sizes(max(least / _DAY_SECONDS, 1), (1, 2, 5))) * _DAY_SECONDS
    return [(value, clock(value)) for value in _multiples_within(tick, start, end)]


def clock(seconds: float) -> str:
    """Time since the start, such as `1h30m`."""
    rest = round(abs(seconds), 3)
    parts = []
    for size, suffix in ((_DAY_SECONDS, "d"), (3600, "h"), (60, "m")):
        count, rest = divmod(rest, size)
        parts += [f"{count:.0f}{suffix}"] if count else []
    return ("-" if seconds < 0 else "") + "".join(parts) + (f"{rest:.5g}s" if rest or not parts else "")


def _multiples_within(tick: float, start: float, end: float) -> list[float]:
    return [
        tick * index for index in range(math.ceil(start / tick - 1e-9), math.floor(end / tick + 1e-9) + 1)
    ]


def _multiple(unit: Unit, magnitude: float) -> tuple[float, str]:
    if unit is NUMBER and not 1e4 <= magnitude < 1e12:
        return 1.0, ""
    return unit.multiple(magnitude)


def _labels(values: list[float], tick: float, suffix: str) -> list[str]:
    mantissa, exponent = f"{tick:.1e}".split("e")
    last_digit = int(exponent) - (not mantissa.endswith("0"))
    magnitude = max([tick, *map(abs, values)])
    if 2e-3 <= magnitude < 1e6:
        return [f"{value:.{max(-last_digit, 0)}f}{suffix}" if value else "0" for value in values]
    digits = max(math.floor(math.log10(magnitude)) - last_digit, 0)
    return [_short_exponent(f"{value:.{digits}e}") + suffix if value else "0" for value in values]


def _log_label(value: float, unit: Unit) -> str:
    size, suffix = _multiple(unit, value)
    text = f"{value / size:.9g}" if 1e-3 <= value / size < 1e6 else f"{value / size:.3e}"
    return _short_exponent(text) + suffix


def _short_exponent(text: str) -> str:
    mantissa, _, exponent = text.partition("e")
    return f"{float(mantissa):.9g}e{int(exponent)}" if exponent else text
