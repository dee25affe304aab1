"""The rectangle of character cells that charts are drawn on."""

import functools
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from rich.cells import get_character_cell_size

from watchtrain.charts.raster import COLOR_SHIFT, Cells
from watchtrain.common.formatting import printable
from watchtrain.tui.theme import Background, Color

Span = tuple[str, int]  # text and its colour

# A cell holds a code point, a colour and a background.
CHARACTER_MASK = 2**21 - 1
BACKGROUND_SHIFT = 30
BLANK = ord(" ")
SECOND_HALF = "\0"  # of a wide character


class Rect(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    @property
    def right(self) -> int:
        return self.x + self.width

    @property
    def bottom(self) -> int:
        return self.y + self.height

    def contains(self, x: int, y: int) -> bool:
        return self.x <= x < self.right and self.y <= y < self.bottom

    def inset(self, columns: int, rows: int = 0) -> "Rect":
        width = max(self.width - 2 * columns, 0)
        height = max(self.height - 2 * rows, 0)
        return Rect(self.x + columns, self.y + rows, width, height)

    def row(self, index: int) -> "Rect":
        return Rect(self.x, self.y + index, self.width, 1)

    def cut(self, rows: int) -> tuple["Rect", "Rect"]:
        """The upper `rows` rows, and the rest."""
        rows = max(min(rows, self.height), 0)
        return self._replace(height=rows), Rect(self.x, self.y + rows, self.width, self.height - rows)

    def columns(self, count: int) -> list["Rect"]:
        edges = [self.x + self.width * index // count for index in range(count + 1)]
        return [Rect(edges[i], self.y, edges[i + 1] - edges[i], self.height) for i in range(count)]


def cell_text(text: str) -> str:
    """Printable text with one character for each cell that it takes."""
    return text if text.isascii() and text.isprintable() else _cell_text(text)


@functools.lru_cache(maxsize=2048)
def _cell_text(text: str) -> str:
    sized = ((c, get_character_cell_size(c)) for c in unicodedata.normalize("NFC", printable(text)))
    return "".join(character + SECOND_HALF * (size - 1) for character, size in sized if size)


def width_of(spans: Iterable[Span]) -> int:
    return sum(len(cell_text(text)) for text, _ in spans)


def cell(character: str, color: int) -> int:
    return ord(character) | color << COLOR_SHIFT


def text_of(cells: Cells) -> str:
    """With one character for each cell."""
    return (cells & CHARACTER_MASK).astype("<u4").tobytes().decode("utf-32-le")


def styled_runs(cells: Cells) -> list[list[tuple[str, int, int]]]:
    """For each row, the text, colour and background of each stretch that has one style."""
    height, width = cells.shape
    flat = cells.ravel()
    # A plain space goes on in the colour before it, since each change of style costs some twenty bytes.
    goes_on = np.zeros(cells.shape, bool)
    goes_on[:, 1:] = (cells[:, 1:] == BLANK) & (cells[:, :-1] >> BACKGROUND_SHIFT == int(Background.PLAIN))
    places = np.flatnonzero(~goes_on)
    styles = flat[places] >> COLOR_SHIFT
    begins = places % max(width, 1) == 0
    begins[1:] |= styles[1:] != styles[:-1]
    starts = places[begins].tolist()
    text = text_of(flat)
    rows: list[list[tuple[str, int, int]]] = [[] for _ in range(height)]
    for start, end, style in zip(starts, [*starts[1:], len(flat)], styles[begins].tolist(), strict=False):
        background, color = divmod(style, 2 ** (BACKGROUND_SHIFT - COLOR_SHIFT))
        rows[start // width].append((text[start:end].replace(SECOND_HALF, ""), color, background))
    return rows


@functools.lru_cache(maxsize=2048)
def _cells(spans: tuple[Span, ...], width: int) -> Cells:
    pieces = [cell_text(text) for text, _ in spans]
    text = "".join(pieces)
    if len(text) > width:
        text = (text[: width - 2] + " " if text[width - 1] == SECOND_HALF else text[: width - 1]) + "…"
    colors = b"".join(bytes([color]) * len(piece) for piece, (_, color) in zip(pieces, spans, strict=True))
    cells = np.frombuffer(text.encode("utf-32-le"), np.uint32).copy()
    cells.view(np.uint8)[3::4] = np.frombuffer(colors, np.uint8, len(text))
    return cells


class Canvas:
    """Whatever falls outside is left out."""

    def __init__(self, width: int, height: int) -> None:
        self.cells: Cells = np.full((height, width), BLANK, np.uint32)
        self.area = Rect(0, 0, width, height)

    def __getitem__(self, area: Rect) -> Cells:
        return self.cells[max(area.y, 0) : max(area.bottom, 0), max(area.x, 0) : max(area.right, 0)]

    def write(self, x: int, y: int, spans: Iterable[Span], width: int | None = None) -> int:
        """Cuts what is too long, with an ellipsis. Returns the column after the text."""
        room = self.area.width - x if width is None else min(width, self.area.width - x)
        if room <= 0 or x < 0 or not 0 <= y < self.area.height:
            return x
        cells = _cells(tuple(spans), room)
        self.cells[y, x : x + len(cells)] = cells
        return x + len(cells)

    def write_lines(self, area: Rect, lines: Iterable[Iterable[Span]]) -> None:
        for y, spans in zip(range(area.y, area.bottom), lines, strict=False):
            self.write(area.x, y, spans, area.width)

    def write_right(self, area: Rect, spans: list[Span]) -> int:
        """Returns the column where the text starts."""
        x = max(area.right - width_of(spans), area.x)
        self.write(x, area.y, spans, area.right - x)
        return x

    def write_centred(self, area: Rect, lines: list[list[Span]]) -> None:
        top = area.y + max(area.height - len(lines), 0) // 2
        for y, spans in zip(range(top, area.bottom), lines, strict=False):
            x = area.x + max(area.width - width_of(spans), 0) // 2
            self.write(x, y, spans, area.right - x)

    def fill(self, area: Rect, character: str, color: int) -> None:
        self[area][:] = cell(character, color)

    def tint(self, area: Rect, background: Background) -> None:
        cells = self[area]
        cells &= np.uint32(2**BACKGROUND_SHIFT - 1)
        cells |= np.uint32(background << BACKGROUND_SHIFT)

    def paste(self, x: int, y: int, cells: Cells) -> None:
        target = self[Rect(x, y, cells.shape[1], cells.shape[0])]
        target[:] = cells[: target.shape[0], : target.shape[1]]

    def box(self, area: Rect, color: int = Color.FAINT) -> Rect:
        """Draws a border, and returns the area within it."""
        cells = self[area]
        if min(cells.shape) >= 2:
            cells[0] = cell("─", color)
            cells[-1] = cell("─", color)
            cells[:, 0] = cell("│", color)
            cells[:, -1] = cell("│", color)
            cells[0, 0], cells[0, -1], cells[-1, 0], cells[-1, -1] = (
                cell(corner, color) for corner in "╭╮╰╯"
            )
        return area.inset(1, 1)

    def lines(self) -> list[str]:
        return [text_of(row).replace(SECOND_HALF, "") for row in self.cells]
