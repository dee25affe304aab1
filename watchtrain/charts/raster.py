"""Lines and bands as braille dots."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from watchtrain.charts.buckets import Indices
from watchtrain.charts.scales import DOTS_ACROSS, DOTS_DOWN
from watchtrain.records.rows import Floats

# A cell has its character's code point in the low bits, and the number of its colour above them.
Cells = NDArray[np.uint32]
COLOR_SHIFT = 24

BRAILLE = 0x2800
DOT_BITS = ((0x40, 0x04, 0x02, 0x01), (0x80, 0x20, 0x10, 0x08))  # left and right, from the bottom up

_CELLS_PER_TURN = 3

# For each side of a cell, the bits of its lowest 0 to 4 dots.
_LOWEST = np.array([np.cumsum([0, *side]) for side in DOT_BITS], np.uint32)


class Strokes(NamedTuple):
    """In each of `columns`, the dots from `bottoms` to `tops`."""

    columns: Indices
    bottoms: Floats
    tops: Floats


def joined(columns: Indices, bottoms: Floats, tops: Floats, gaps: Indices) -> Strokes:
    """Fills the columns between the given ones, except where one of `gaps` lies between them."""
    if len(columns) < 2:
        return Strokes(columns, bottoms, tops)
    every = np.arange(columns[0], columns[-1] + 1)
    linked = gaps.searchsorted(columns[1:]) == gaps.searchsorted(columns[:-1], "right")
    onward = np.repeat(linked, columns[1:] - columns[:-1])  # whether each column is joined to the next
    lows = np.interp(every, columns, bottoms)
    highs = np.interp(every, columns, tops)
    # Neighbours that do not overlap meet halfway.
    meeting = (np.maximum(lows[:-1], lows[1:]) + np.minimum(highs[:-1], highs[1:])) / 2
    meeting[~onward] = np.nan
    for side in (slice(None, -1), slice(1, None)):
        lows[side] = np.fmin(lows[side], meeting + 0.49)
        highs[side] = np.fmax(highs[side], meeting - 0.49)
    drawn = np.append(onward, True)
    drawn[columns - columns[0]] = True
    return Strokes(every[drawn], lows[drawn], highs[drawn])


def knots(columns: Indices, heights: Floats) -> Strokes:
    """Four dots for each sample."""
    return Strokes(
        np.stack([columns, columns ^ 1], 1).ravel(), heights.repeat(2) - 0.5, heights.repeat(2) + 0.5
    )


def dots(strokes: Strokes, rows: int, width: int) -> Cells:
    """The braille bits of each cell."""
    bounds = np.zeros((2, width * DOTS_ACROSS), np.intp)
    bounds[0, strokes.columns] = np.rint(strokes.bottoms)
    bounds[1, strokes.columns] = np.rint(strokes.tops) + 1
    bottoms, tops = np.minimum(np.maximum(bounds, 0), rows * DOTS_DOWN)
    left, right = (
        below[tops[side::DOTS_ACROSS]] & ~below[bottoms[side::DOTS_ACROSS]]
        for side, below in enumerate(_dots_below(rows))
    )
    return np.asarray((left | right).T)


@functools.lru_cache(maxsize=16)
def _dots_below(rows: int) -> Cells:
    """For each side of a cell and each height in dots, the bits below that height in a column of cells."""
    floors = np.arange(rows - 1, -1, -1) * DOTS_DOWN
    return _LOWEST[:, (np.arange(rows * DOTS_DOWN + 1)[:, None] - floors).clip(0, DOTS_DOWN)]


def paint(cells: Cells, layers: Sequence[tuple[Strokes, int]]) -> None:
    """Strokes, each with its colour, in place of what the cells held.

    A cell has one colour. Where strokes meet, all keep their dots, and take turns to give the colour,
    so that a line which runs along another does not hide it.
    """
    if not layers:
        return
    if len(layers) == 1:  # as most are, and then a third of the work is enough
        strokes, color = layers[0]
        bits = dots(strokes, *cells.shape)
        np.copyto(cells, bits | np.uint32(color << COLOR_SHIFT | BRAILLE), where=bits > 0)
        return
    together = np.zeros(cells.shape, np.uint32)
    colors = together.copy()
    met = np.zeros(cells.shape, np.intp)
    turns = np.arange(cells.shape[1]) // _CELLS_PER_TURN
    for strokes, color in layers:
        bits = dots(strokes, *cells.shape)
        met += bits > 0
        colors[(bits > 0) & (turns % met.clip(1) == 0)] = color << COLOR_SHIFT
        together |= bits
    np.copyto(cells, together | colors | np.uint32(BRAILLE), where=together > 0)
