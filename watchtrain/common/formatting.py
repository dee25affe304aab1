"""Figures and users' text as people read them. None is shown as unknown, never as zero."""

import math
import re
from collections.abc import Iterable

UNKNOWN = "–"

# Control characters, line separators, bidirectional overrides and unpaired surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line that a terminal shows and does not obey."""
    return _UNPRINTABLE.sub(lambda match: ascii(match.group())[1:-1], text)


def duration(seconds: float | None) -> str:
    if seconds is None or not math.isfinite(seconds):
        return UNKNOWN
    for limit, scale, unit in ((0.9995e-3, 1e6, "µs"), (0.9995, 1e3, "ms"), (99.5, 1, "s")):
        if abs(seconds) < limit:
            return f"{_short(seconds * scale)} {unit}" if seconds else "0 s"
    minutes = round(seconds / 60)
    if minutes < 100:
        return f"{minutes} min"
    if minutes < 48 * 60:
        return f"{minutes // 60} h {minutes % 60:02} min"
    days, hours = divmod(round(minutes / 60), 24)
    return f"{days} d {hours} h"


def size(size_bytes: float | None) -> str:
    """In powers of 1,024, as nvidia-smi, torch and schedulers count."""
    if size_bytes is None or not math.isfinite(size_bytes):
        return UNKNOWN
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(size_bytes) < 999.5:
            return f"{_short(size_bytes)} {unit}"
        size_bytes /= 1024
    return f"{_short(size_bytes)} TiB"


def percent(share: float | None) -> str:
    return UNKNOWN if share is None or not math.isfinite(share) else f"{share:.0%}"


def number(value: float | None) -> str:
    """A metric's value, to four digits."""
    if value is None:
        return UNKNOWN
    if math.isnan(value):
        return "NaN"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:.4g}"


def counted(count: float, noun: str, plural: str | None = None) -> str:
    return f"{count:,.0f} {noun if round(count) == 1 else plural or noun + 's'}"


def ranks(numbers: Iterable[int]) -> str:
    """Such as `rank 3` or `ranks 0-2, 4-1023`."""
    runs: list[list[int]] = []
    for rank in sorted(numbers):
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    listed = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs[:6])
    return f"{'rank' if listed.isdigit() else 'ranks'} {listed}{', …' if len(runs) > 6 else ''}"


def _short(value: float) -> str:
    return f"{value:.1f}".removesuffix(".0") if abs(value) < 9.95 else f"{value:.0f}"
