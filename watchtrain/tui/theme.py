"""Colours for each kind of terminal, and stand-ins for the characters that a poor font lacks."""

import functools
from enum import IntEnum
from typing import Literal

from rich.cells import get_character_cell_size
from rich.color import Color as RichColor
from rich.segment import Segment
from rich.style import Style
from textual.filter import LineFilter
from textual.theme import Theme

from watchtrain.charts.raster import BRAILLE, DOT_BITS

Palette = Literal["dark", "light", "16", "none"]
Glyphs = Literal["braille", "blocks", "ascii"]

SERIES_COUNT = 8


class Color(IntEnum):
    """What a colour stands for. The series' colours, and then their pale ones, have the next numbers."""

    TEXT = 0
    STRONG = 1
    MUTED = 2
    FAINT = 3
    ACCENT = 4
    GOOD = 5
    WARNING = 6
    CRITICAL = 7


class Background(IntEnum):
    PLAIN = 0
    BAR = 1
    SELECTED = 2


_BOLD = (Color.STRONG, Color.ACCENT, Color.WARNING, Color.CRITICAL)

# Numbers in the 256-colour table, which look the same on every terminal and take few bytes to send.
_FOREGROUNDS = {
    "dark": (
        *(253, 253, 246, 239, 75, 114, 221, 203),
        *(75, 215, 114, 176, 80, 211, 186, 147),
        *(24, 94, 65, 96, 30, 95, 101, 60),
    ),
    "light": (
        *(235, 235, 242, 250, 26, 28, 130, 160),
        *(26, 166, 28, 127, 30, 161, 100, 62),
        *(153, 223, 151, 183, 152, 218, 187, 189),
    ),
}
_BACKGROUNDS = {"dark": (233, 235, 238), "light": (231, 255, 253)}

# With 16 colours the terminal keeps its own background, so these suit a dark and a light one.
_BASIC_SERIES = ("cyan", "yellow", "green", "magenta", "blue", "red", None, "bright_magenta")
_BASIC = (None, None, None, None, "cyan", "green", "yellow", "red", *_BASIC_SERIES, *_BASIC_SERIES)


def series_color(number: int) -> int:
    return len(Color) + number % SERIES_COUNT


def pale(color: int) -> int:
    """A series' colour for what lies behind its line."""
    return color + SERIES_COUNT if len(Color) <= color < len(Color) + SERIES_COUNT else color


@functools.cache
def rich_style(palette: Palette, color: int, background: int | None = None) -> Style:
    bold = color in _BOLD or None
    if palette in _FOREGROUNDS:
        behind = None if background is None else f"color({_BACKGROUNDS[palette][background]})"
        return Style(color=f"color({_FOREGROUNDS[palette][color]})", bgcolor=behind, bold=bold)
    if background == Background.SELECTED:
        return Style(bold=bold, reverse=True)
    dim = color == Color.FAINT or color >= len(Color) + SERIES_COUNT
    return Style(color=_BASIC[color] if palette == "16" else None, bold=bold, dim=dim or None)


def textual_theme(palette: Palette) -> Theme:
    """The same colours for Textual's widgets and the stylesheet."""
    if palette in _FOREGROUNDS:
        name = f"watchtrain-{palette}"
        colors = [RichColor.from_ansi(number).get_truecolor().hex for number in _FOREGROUNDS[palette]]
        plain, bar, selected = (RichColor.from_ansi(n).get_truecolor().hex for n in _BACKGROUNDS[palette])
        selected_style = "not reverse"
    else:
        name = "textual-ansi"  # Textual 6 keeps the terminal's own colours only under this name
        colors = [f"ansi_{color or 'default'}" for color in _BASIC]
        plain, bar, selected = ["ansi_default"] * 3
        selected_style = "reverse"
    return Theme(
        name,
        primary=colors[Color.ACCENT],
        accent=colors[Color.ACCENT],
        warning=colors[Color.WARNING],
        foreground=colors[Color.TEXT],
        background=plain,
        surface=plain,
        panel=bar,
        dark=palette != "light",
        variables={
            "muted": colors[Color.MUTED],
            "faint": colors[Color.FAINT],
            "selected": selected,
            "selected-style": selected_style,
            # Textual's own rules for the terminal's colours refer to these two.
            "ansi-background": "ansi_default",
            "ansi-foreground": "ansi_default",
        },
    )


_ASCII = {
    "+": "╭╮╰╯✓",
    "-": "─╌–—━",
    "|": "│",
    "#": "█◆┃▁▂▃▄▅▆▇",
    ".": "·…",
    "*": "●•",
    "=": "■═",
    "^": "↑",
    "!": "▲",
    "v": "↓▾",
    "<": "←",
    ">": "→▸↳",
    "x": "×✕",
    "o": "○°",
    "u": "µ",
    "@": "↻",
    '"': "“”",
}


class GlyphFilter(LineFilter):
    """Replaces braille with half blocks, or every character with an ASCII one."""

    def __init__(self, glyphs: Glyphs) -> None:
        super().__init__(enabled=glyphs != "braille")
        self._ascii = glyphs == "ascii"
        # For no dots, dots in the lower half, dots in the upper half, and dots in both.
        stand_ins = " .':" if self._ascii else " ▄▀█"
        lower = sum(sum(side[:2]) for side in DOT_BITS)
        self._table = {
            BRAILLE + bits: stand_ins[(1 if bits & lower else 0) + (2 if bits & ~lower else 0)]
            for bits in range(256)
        }
        if self._ascii:
            self._table |= {ord(fancy): plain for plain, group in _ASCII.items() for fancy in group}

    def apply(self, segments: list[Segment], background: object = None) -> list[Segment]:
        return [segment._replace(text=self._translate(segment.text)) for segment in segments]

    def _translate(self, text: str) -> str:
        text = text.translate(self._table)
        if self._ascii and not text.isascii():
            return "".join(c if c.isascii() else "?" * get_character_cell_size(c) for c in text)
        return text


GLYPH_FILTERS: dict[Glyphs, GlyphFilter] = {
    "braille": GlyphFilter("braille"),
    "blocks": GlyphFilter("blocks"),
    "ascii": GlyphFilter("ascii"),
}
