"""The colours of inks and papers, for each kind of terminal."""

import functools
from typing import Literal

from rich.style import Style

from watchtrain.charts.grid import INK_SHIFT, PAPER_SHIFT
from watchtrain.charts.inks import SERIES_COUNT, Ink, Paper

Palette = Literal["dark", "light", "16", "none"]

_PAPER_BIT = PAPER_SHIFT - INK_SHIFT
_BOLD = (Ink.STRONG, Ink.ACCENT, Ink.WARNING, Ink.CRITICAL)

# Numbers of the 256-colour table, which look the same on every terminal and take few bytes to send:
# the inks, the series, the series' pale inks, and the papers.
_TABLES = {
    "dark": (
        (253, 253, 246, 239, 75, 114, 221, 203),
        (75, 215, 114, 176, 80, 211, 186, 147),
        (24, 94, 65, 96, 30, 95, 101, 60),
        (233, 235, 238),
    ),
    "light": (
        (235, 235, 242, 250, 26, 28, 130, 160),
        (26, 166, 28, 127, 30, 161, 100, 62),
        (153, 223, 151, 183, 152, 218, 187, 189),
        (231, 255, 253),
    ),
}

# These keep the terminal's own background, so they suit a dark and a light one.
_BASIC_INKS = ("default", "default", "default", "default", "cyan", "green", "yellow", "red")
_BASIC_SERIES = ("cyan", "yellow", "green", "magenta", "blue", "red", "default", "bright_magenta")


@functools.cache
def style(palette: Palette, look: int) -> Style:
    """`look` is the part of a cell above its character."""
    paper, ink = divmod(look, 2**_PAPER_BIT)
    if palette in _TABLES:
        inks, series, pale, papers = _TABLES[palette]
        color = (*inks, *series, *pale)[ink]
        return Style(color=f"color({color})", bgcolor=f"color({papers[paper]})", bold=ink in _BOLD)
    chosen = paper == Paper.CHOSEN
    name = (*_BASIC_INKS, *_BASIC_SERIES, *_BASIC_SERIES)[ink]
    return Style(
        color=name if palette == "16" and not chosen else "default",
        bgcolor="default",
        bold=ink in _BOLD,
        dim=not chosen and (ink == Ink.FAINT or ink >= len(Ink) + SERIES_COUNT),
        reverse=chosen,
    )
