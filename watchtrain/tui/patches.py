"""The escape sequences that turn one grid of cells into another, in few bytes."""

import functools
from collections.abc import Iterator

import numpy as np

from watchtrain.charts.buckets import Indices
from watchtrain.charts.grid import CHARACTER_MASK, INK_SHIFT, SECOND_HALF, Cells, text_of
from watchtrain.tui.palettes import Palette, style


def stretches(cells: Cells, places: Indices, width: int) -> Iterator[tuple[int, int, str]]:
    """Of the cells at `places` in a flat grid, each stretch of one look in one row: place, look, text."""
    looks = cells[places] >> INK_SHIFT
    breaks = (np.diff(places) != 1) | (looks[1:] != looks[:-1]) | (places[1:] % width == 0)
    starts = np.flatnonzero(np.append(True, breaks))
    text, bounds = text_of(cells[places]), [*starts.tolist(), len(places)]
    texts = (text[bounds[index] : bounds[index + 1]] for index in range(len(starts)))
    return zip(places[starts].tolist(), looks[starts].tolist(), texts, strict=True)


def patch(old: Cells, new: Cells, palette: Palette) -> str:
    """The grids have one shape. The terminal's pen is plain before and after."""
    width, cells = new.shape[1], new.ravel()
    changed = old.ravel() != cells
    if not changed.any():
        return ""
    halves = np.flatnonzero(cells & CHARACTER_MASK == 0)
    changed[halves] = changed[halves - 1] = changed[halves] | changed[halves - 1]
    pieces, at, pen = [], -1, None
    for place, look, text in stretches(cells, np.flatnonzero(changed), width):
        row, column = divmod(place, width)
        # After the last column, terminals differ on where the cursor is.
        if at // width != row or not at % width:
            pieces.append(f"\x1b[{row + 1};{column + 1}H")
        elif at != place:
            pieces.append(f"\x1b[{place - at}C")
        codes = _change(palette, pen, look, not text.strip(" "))
        if codes:
            pieces.append(codes)
            pen = look
        pieces.append(text)
        at = place + len(text)
    return "".join(pieces).replace(SECOND_HALF, "") + "\x1b[m"


@functools.cache
def _change(palette: Palette, pen: int | None, look: int, blank: bool) -> str:
    attributes, color, background = _codes(palette, look)
    had = ("", "", "") if pen is None else _codes(palette, pen)
    if blank and background == had[2] and ("7" in attributes) == ("7" in had[0]):
        return ""
    if had[0] not in ("", attributes):
        codes = ["22;27" if "7" in had[0] else "22", attributes]
    else:
        codes = [attributes * (attributes != had[0])]
    codes += [color * (color != had[1]), background * (background != had[2])]
    return f"\x1b[{';'.join(filter(None, codes))}m" if any(codes) else ""


def _codes(palette: Palette, look: int) -> tuple[str, str, str]:
    shown = style(palette, look)
    assert shown.color and shown.bgcolor
    attributes = [code for code, on in (("1", shown.bold), ("2", shown.dim), ("7", shown.reverse)) if on]
    color, background = shown.color.get_ansi_codes(), shown.bgcolor.get_ansi_codes(foreground=False)
    return ";".join(attributes), ";".join(color), ";".join(background)
