"""A run's wall time by what it went to."""

from typing import NamedTuple

from watchtrain.charts.inks import Ink, series_ink
from watchtrain.common import formatting
from watchtrain.model import timing
from watchtrain.report.time_split import LABELS
from watchtrain.tui.prose import Line
from watchtrain.tui.shown import ShownRun

_INKS = {
    "data_wait": series_ink(1),
    "compute": series_ink(0),
    "steps": series_ink(0),
    "validation": series_ink(2),
    "checkpoint": series_ink(3),
    "other": Ink.MUTED,
}


class Part(NamedTuple):
    name: str
    ink: int
    share: float
    seconds: float


def parts(shown: ShownRun, period: tuple[float, float]) -> list[Part]:
    """Without what was not measured; none if nothing was."""
    measured = timing.measured_seconds(shown.lead, *period)
    total = sum(measured.values())
    return [Part(LABELS[name], _INKS[name], seconds / total, seconds) for name, seconds in measured.items()]


def split_line(shown: ShownRun, period: tuple[float, float], width: int, label: str = "time") -> Line:
    """Each part's bar has its name beside it, so that it reads without colour."""
    listed = [part for part in parts(shown, period) if part.share >= 0.005]
    names = [f" {part.name} {formatting.percent(part.share)}  " for part in listed]
    room = min(width - len(label) - sum(map(len, names)) - len(listed), 80)
    line: Line = [(f"{label}  ", Ink.MUTED)] if listed else []
    for part, name in zip(listed, names, strict=True):
        line += [("■" * max(round(part.share * room), 1), part.ink), (name, Ink.TEXT)]
    return [*line[:-1], *[(line[-1][0].rstrip(), Ink.TEXT) for _ in line[-1:]]]
