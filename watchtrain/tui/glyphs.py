"""Stand-ins for the characters that a poor font or terminal lacks."""

from typing import Literal

import numpy as np

from watchtrain.charts.grid import CHARACTER_MASK, Cells
from watchtrain.charts.raster import BRAILLE, DOT_BITS

Glyphs = Literal["braille", "blocks", "ascii"]

_ASCII = {
    "+": "╭╮╰╯✓",
    "-": "─╌–—━",
    "|": "│",
    "#": "█◆┃",
    "%": "▓",
    ":": "▒",
    ".": "░·…",
    "*": "●•",
    "=": "■═",
    "^": "↑",
    "!": "▲",
    "v": "↓",
    "<": "←",
    ">": "→▸↳",
    "x": "×✕",
    "o": "○°",
    "u": "µ",
    "@": "↻",
    " ": "\0",
}


def _dot_table(stand_ins: str) -> Cells:
    """`stand_ins` are for no dots, dots in the lower half, in the upper half, and in both."""
    lower = sum(sum(side[:2]) for side in DOT_BITS)
    halves = [bool(bits & lower) + 2 * bool(bits & ~lower) for bits in range(256)]
    return np.array([ord(stand_ins[half]) for half in halves], np.uint32)


_DOTS = {"blocks": _dot_table(" ▄▀█"), "ascii": _dot_table(" .':")}
_TO_ASCII = {ord(character): ord(plain) for plain, characters in _ASCII.items() for character in characters}


def restricted(cells: Cells, glyphs: Glyphs) -> Cells:
    if glyphs == "braille":
        return cells
    characters = cells & CHARACTER_MASK
    dotted = characters >> 8 == BRAILLE >> 8
    characters[dotted] = _DOTS[glyphs][characters[dotted] - BRAILLE]
    if glyphs == "ascii":
        foreign = (characters > 127) | (characters == 0)
        codes, index = np.unique(characters[foreign], return_inverse=True)
        characters[foreign] = np.array([_TO_ASCII.get(code, ord("?")) for code in codes.tolist()])[index]
    return np.asarray(characters | (cells >> 21 << 21), np.uint32)
