"""The one widget: it shows a grid of cells."""

import numpy as np
from rich.segment import Segment
from textual.driver import Driver
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from watchtrain.charts.grid import SECOND_HALF, Cells, Grid
from watchtrain.tui.palettes import Palette, style
from watchtrain.tui.patches import patch, stretches


class Canvas(Widget):
    """Textual would send a whole row for one changed digit, which a slow link cannot afford many times a
    second. So Textual paints the canvas when it is new or resized, and changes go out cell by cell.
    """

    DEFAULT_CSS = "Canvas { width: 100%; height: 100%; }"
    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self.driver: Driver | None = None  # without one, Textual paints every change
        self._cells = Grid(0, 0).cells
        self._palette: Palette = "none"

    def show(self, cells: Cells, palette: Palette) -> int:
        """Returns the bytes that were sent as changes."""
        old, same_palette = self._cells, palette == self._palette
        self._cells, self._palette = cells, palette
        if old.shape != cells.shape or not same_palette or self.driver is None:
            self.refresh()
        elif changes := patch(old, cells, palette):
            self.driver.write(changes)
            return len(changes.encode())
        return 0

    def render_lines(self, crop: Region) -> list[Strip]:
        return [self.render_line(y).crop_extend(crop.x, crop.right, None) for y in crop.line_range]

    def render_line(self, y: int) -> Strip:
        height, width = self._cells.shape
        if y >= height or not width:
            return Strip([])
        found = stretches(self._cells[y], np.arange(width), width)
        segments = [
            Segment(text.replace(SECOND_HALF, ""), style(self._palette, look)) for _, look, text in found
        ]
        return Strip(segments, width)
