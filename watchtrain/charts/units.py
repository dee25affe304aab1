"""How the values of a chart are written, as figures and on its axis."""

import math
from collections.abc import Callable
from typing import NamedTuple

from watchtrain.common import formatting


class Unit(NamedTuple):
    figure: Callable[[float], str]
    multiples: tuple[tuple[float, str], ...]  # sizes and their suffixes, smallest first
    from_zero: bool = True

    def multiple(self, magnitude: float) -> tuple[float, str]:
        """The largest that is no larger than `magnitude`."""
        return next((pair for pair in reversed(self.multiples) if pair[0] <= magnitude), self.multiples[0])

    def exact(self, value: float) -> str:
        """Users' values in all the digits of a float32. Our own measurements are less precise."""
        if self is NUMBER and math.isfinite(value):
            return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:.7g}"
        if self is SECONDS and math.isfinite(value):
            size, suffix = self.multiple(value)
            return f"{value / size:.4g} {suffix}"
        return self.figure(value)


def _suffixed(suffix: str) -> Callable[[float], str]:
    return lambda value: f"{value:.0f}{suffix}" if math.isfinite(value) else formatting.UNKNOWN


def _rate(value: float) -> str:
    return f"{formatting.size(value)}/s" if math.isfinite(value) else formatting.UNKNOWN


def _cores(value: float) -> str:
    return f"{round(value, 2 if value < 1 else 1):g}" if math.isfinite(value) else formatting.UNKNOWN


_SIZES = tuple((1024.0**power, suffix) for power, suffix in enumerate(("B", "KiB", "MiB", "GiB", "TiB")))

NUMBER = Unit(formatting.number, ((1, ""), (1e3, "k"), (1e6, "M"), (1e9, "G")), from_zero=False)
SECONDS = Unit(formatting.duration, ((1e-6, "µs"), (1e-3, "ms"), (1, "s")))
BYTES = Unit(formatting.size, _SIZES)
BYTES_PER_SECOND = Unit(_rate, _SIZES)
SHARE = Unit(formatting.percent, ((0.01, "%"),))
CORES = Unit(_cores, ((1, ""),))
WATTS = Unit(_suffixed(" W"), ((1, "W"),))
CELSIUS = Unit(_suffixed(" °C"), ((1, "°C"),), from_zero=False)
