"""Plain-text tables and figures. `ls` uses these, so they must not import NumPy."""

import math
import time
from collections.abc import Iterator, Sequence

from watchtrain.common import formatting


def columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    rows = [[formatting.printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def progress(step: int, total_steps: int | None) -> str:
    return (
        f"{step:,}/{total_steps:,} ({min(100 * step // total_steps, 100)}%)" if total_steps else f"{step:,}"
    )


def clock(moment: float) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))
    except (OverflowError, OSError, ValueError):
        return formatting.UNKNOWN


def json_number(value: float | None) -> float | str | None:
    """JSON has no number for NaN or infinity. Python and JavaScript both read these spellings."""
    if value is None or math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
